"""`keys`: the service's named callers."""

from argparse import Namespace

from callsheet.cli.terminal import line, note
from callsheet.server import keys


def add(args: Namespace) -> int:
    scopes = [scope.strip() for given in args.scope for scope in given.split(",")]
    is_first = not keys.keys_file(args.keys).exists()
    options = {"tenant": args.tenant, "budget": args.budget}
    print(keys.add_key(args.name, scopes, args.rate, args.keys, **options))
    note(f"Only its hash is kept, in {keys.keys_file(args.keys)}, so it is not shown again.")
    if is_first and keys.OWN_KEY_FILE.exists():
        note(
            "From its next start, `serve` no longer takes the key that it made itself. To keep "
            f"that one too, set CALLSHEET_API_KEY to what {keys.OWN_KEY_FILE} holds."
        )
    return 0


def remove(args: Namespace) -> int:
    keys.remove_key(args.name, args.keys, tenant=args.tenant)
    return 0


def budget(args: Namespace) -> int:
    keys.set_budget(args.name, args.dollars, args.keys, tenant=args.tenant)
    return 0


def list_keys(args: Namespace) -> int:
    found = keys.list_keys(args.keys)
    for key in found:
        rate = f"; {key.rate:g} runs a minute" if key.rate else ""
        rate += f"; ${key.budget:g} a month" if key.budget else ""
        tenant = f" (tenant {key.tenant})" if key.tenant else ""
        print(line(f"{key.name}{tenant}: {', '.join(key.scopes) or 'no scopes'}{rate}"))
    if not found:
        note(f"{keys.keys_file(args.keys)} has no keys. `callsheet keys add NAME` makes one.")
    return 0
