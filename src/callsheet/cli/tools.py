"""`tools`: what the model will see."""

from argparse import Namespace

from callsheet.cli.loading import load_tools
from callsheet.cli.session import Session
from callsheet.cli.terminal import line, note, print_json, safe
from callsheet.context import Caller
from callsheet.jsontext import Json, encode
from callsheet.messages import Declaration
from callsheet.run import lacks_targets
from callsheet.tools.tool import Tool

EVERYONE = Caller("cli", ["*"])


def show(args: Namespace) -> int:
    with Session(load_tools(args)) as session:
        runner = session.agent.runner
        toolbox = session.run(runner.toolbox.for_caller(EVERYONE, runner.deps))
        each = toolbox.unfolded
    pairs = zip(each.declarations(EVERYONE).tools, each.visible(EVERYONE), strict=True)
    entries = [_entry(*pair, runner.guard) for pair in pairs]
    if toolbox.declarations(EVERYONE).digest != each.declarations(EVERYONE).digest:
        note(f"These {len(entries)} tools are many, so the model will find them by searching.")
    if args.json:
        print_json(entries)
        return 0
    for entry in entries:
        marks = ["read" if entry["read_only"] else "write"]
        marks += [mark for mark in ("approval", "idempotent") if entry[mark]]
        marks += [f"scope {entry['scope']}"] if entry["scope"] else []
        print(line(f"{entry['name']} ({', '.join([*marks, *_labels(entry)])})", 400))
        if entry["description"]:
            print("  " + safe(entry["description"]).replace("\n", "\n  "))
        schema = entry["parameters"]
        for name, one in schema.get("properties", {}).items():
            print("    " + line(_parameter(name, one, name in schema.get("required", ()))))
        for name, one in schema.get("$defs", {}).items():
            print("    " + line(f"where {name} is {encode(one).decode()}", 400))
        print()
    waiting = ", ".join(entry["name"] for entry in entries if entry["always_waits"])
    if waiting and (runner.guard or toolbox.has_untrusted):
        note(f"After untrusted text these always wait, since they have no targets: {waiting}.")
    return 0


def _labels(entry: Json) -> list[str]:
    labels, targets, vouches = (
        ["untrusted"] * entry["untrusted"],
        entry["targets"],
        entry["vouches"],
    )
    if targets is not None:
        labels.append(f"targets {' '.join(targets) or 'nobody'}")
    elif entry["always_waits"]:
        labels.append("no targets")
    if vouches:
        labels.append(f"vouches {'all' if vouches is True else ' '.join(vouches)}")
    return labels


def _entry(declared: Declaration, tool: Tool, guard: bool | None) -> Json:
    return {
        "name": declared.name,
        "description": declared.description,
        "parameters": declared.parameters,
        "read_only": tool.read_only,
        "idempotent": tool.idempotent,
        "approval": bool(tool.approval),
        "scope": tool.scope,
        "untrusted": tool.untrusted,
        "targets": tool.targets,
        "vouches": tool.vouches,
        "always_waits": lacks_targets(tool, guard),
    }


def _parameter(name: str, schema: Json | bool, required: bool) -> str:
    rest = dict(schema) if isinstance(schema, dict) else {}
    kind, description = rest.pop("type", ""), rest.pop("description", "")
    details = f"{kind} {encode(rest).decode() if rest else '':.400}".strip() or "any"
    return f"{name}{'' if required else '?'}: {details}" + (description and f" - {description}")
