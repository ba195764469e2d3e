"""Who holds which key: the single key, and a file of named ones that keeps only their hashes.

A key is 256 random bits, so a plain SHA-256 is as safe as a slow hash, and a look-up by it leaks
nothing through timing.
"""

import hashlib
import math
import os
import re
import secrets
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from callsheet.context import Caller
from callsheet.errors import UsageError
from callsheet.journal.home import HOME, make_folder
from callsheet.journal.lockfile import LockFile
from callsheet.limits import MOST_DOLLARS
from callsheet.owner import Owner
from callsheet.steps import Opened

if TYPE_CHECKING:
    from starlette.requests import Request

KEYS_FILE = HOME / "keys.json"
OWN_KEY_FILE = HOME / "key"
LOCK_SECONDS = 30
OWNER = Caller("owner", "*")  # Whoever holds the single key.
Where = str | os.PathLike[str] | None


class Key(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    scopes: tuple[str, ...] = ()
    rate: Annotated[float, Meta(gt=0)] | None = None  # runs a minute
    tenant: str | None = None
    budget: Annotated[float, Meta(gt=0, le=MOST_DOLLARS)] | None = None  # US dollars a month

    def __post_init__(self) -> None:
        for word in (self.name, *self.scopes, self.tenant):
            if word is not None and not re.fullmatch(r"\S(.*\S)?", word):
                raise ValueError(f"{word!r:.60} is empty, has a line break or has spaces around it")

    @property
    def owner(self) -> Owner:
        return Owner(self.name, self.tenant)

    @property
    def caller(self) -> Caller:
        return Caller(self.name, self.scopes, tenant=self.tenant, budget=self.budget, keyed=True)


def keys_file(path: Where = None) -> Path:
    return Path(path or os.environ.get("CALLSHEET_KEYS") or KEYS_FILE).expanduser()


def list_keys(path: Where = None) -> list[Key]:
    file = keys_file(path)
    try:
        return msgspec.json.decode(file.read_text("utf-8-sig").strip() or "[]", type=list[Key])
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise UsageError(
            f"The keys in {file} can't be read: {error}. `callsheet keys add` writes that file."
        ) from None


def add_key(
    name: str,
    scopes: Iterable[str] = (),
    rate: float | None = None,
    path: Where = None,
    *,
    tenant: str | None = None,
    budget: float | None = None,
) -> str:
    """Make a key for the caller with that name. This is the only time that it can be seen."""
    caller = Caller(name, scopes, tenant=tenant, budget=budget)
    scopes = tuple(sorted(caller.scopes))
    for word in (name, *scopes, *([tenant] if tenant else [])):
        if not 0 < len(word) <= 200 or not word.isprintable() or word != word.strip():
            raise UsageError(
                f"A name, scope or tenant is 1 to 200 visible characters, not {word!r:.60}."
            )
    if caller.owner == OWNER.owner:
        raise UsageError(f"The name {name!r} belongs to the single key. Choose another.")
    if rate is not None and not 0 < rate < math.inf:
        raise UsageError(f"A rate is a number of runs a minute above 0, not {rate}.")
    secret = _new_secret()
    with _editing(keys_file(path)) as keys:
        if any(key.owner == caller.owner for key in keys):
            raise UsageError(f"{name!r} has a key already. Remove it first, to replace it.")
        keys.append(Key(name, _hash(secret.encode()), scopes, rate, tenant, caller.budget))
    return secret


def remove_key(name: str, path: Where = None, *, tenant: str | None = None) -> None:
    file, owner = _find(name, tenant, path)
    with _editing(file) as keys:
        keys[:] = [key for key in keys if key.owner != owner]


def set_budget(
    name: str, budget: float | None, path: Where = None, *, tenant: str | None = None
) -> None:
    """Change a key's budget, or with None lift it. The key itself stays as it is."""
    budget = Caller(name, budget=budget).budget
    file, owner = _find(name, tenant, path)
    with _editing(file) as keys:
        keys[:] = [replace(key, budget=budget) if key.owner == owner else key for key in keys]


def _find(name: str, tenant: str | None, path: Where) -> tuple[Path, Owner]:
    file, owner = keys_file(path), Owner(name, tenant)
    namesakes = [key.owner for key in list_keys(file) if key.name == name]
    if owner not in namesakes:
        where = f" in the tenant {tenant!r:.60}" if tenant else " with no tenant" * bool(namesakes)
        advice = " `callsheet keys list` shows what to give as --tenant." * bool(namesakes)
        raise UsageError(f"{file} has no key named {name!r:.60}{where}.{advice}")
    return file, owner


def own_key() -> str:
    """The key of a server that was given none. It is made once, and kept."""
    return kept_secret(OWN_KEY_FILE, _new_secret)


def kept_secret(file: Path, make: Callable[[], str]) -> str:
    """The secret in the file. If it is missing, the first process to get the lock makes it."""
    with _locked(file):
        if not file.exists() or not file.read_bytes().strip():
            _write(file, f"{make()}\n".encode())
        return file.read_text("utf-8-sig").strip()


class Keys:
    """An `auth` for `create_app`. It reads the file again whenever that changes."""

    def __init__(self, path: Where = None, single: str | None = None) -> None:
        self.file = keys_file(path).absolute()
        if (path or os.environ.get("CALLSHEET_KEYS")) and not self.file.exists():
            raise UsageError(f"There is no {self.file}. `callsheet keys add NAME` makes it.")
        single = (single or os.environ.get("CALLSHEET_API_KEY", "")).strip()
        self._single = _hash(single.encode()) if single else None
        self._version: tuple[int, ...] | None = None
        self._callers: dict[str, Caller] = {}
        self._by_owner: dict[Owner, Key] = {}
        self._changed: dict[Owner, float] = {}  # when each key was last seen to change or go
        self._refresh()

    @property
    def configured(self) -> bool:
        return bool(self._single or self._version)

    async def __call__(self, request: "Request") -> Caller | None:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        digest = _hash(secret.strip().encode("latin-1"))
        if digest == self._single:
            return OWNER
        self._refresh()
        return self._callers.get(digest)

    def rate(self, caller: Caller) -> float | None:
        key = self._by_owner.get(caller.owner)
        return key.rate if key else None

    def budget_of(self, opened: Opened) -> float | None:
        self._refresh()
        key = self._by_owner.get(opened.owner)
        return key.budget if key else opened.budget

    def revoked(self, opened: Opened) -> str | None:
        """Why the run may not go on, if its named key has been removed or has lost a scope."""
        if not opened.keyed:
            return None
        self._refresh()
        if not (key := self._by_owner.get(opened.owner)):
            return f"The key of its caller, {opened.caller!r}, has been removed."
        lost = [scope for scope in opened.scopes if not key.caller.has(scope)]
        return f"Its caller, {key.name!r}, no longer has the scope {lost[0]!r}." if lost else None

    def changed_within(self, seconds: float) -> set[Owner]:
        """The callers whose keys this process has lately seen change or go."""
        self._refresh()
        since = time.monotonic() - seconds
        return {owner for owner, at in self._changed.items() if at > since}

    def _refresh(self) -> None:
        """Read the file if it has changed.

        A broken file raises for every request. Going on with the old keys would keep a revoked one
        working.
        """
        version = None
        with suppress(FileNotFoundError, NotADirectoryError):
            status = self.file.stat()
            version = status.st_ino, status.st_mtime_ns, status.st_size
        if version != self._version:
            keys = list_keys(self.file)
            self._callers = {key.sha256: key.caller for key in keys}
            gone = set(self._by_owner.values()).difference(keys)
            self._changed |= {key.owner: time.monotonic() for key in gone}
            self._by_owner = {key.owner: key for key in keys}
            self._version = version


def _new_secret() -> str:
    return f"cs-{secrets.token_urlsafe(32)}"


def _hash(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()


@contextmanager
def _editing(file: Path) -> Iterator[list[Key]]:
    with _locked(file):
        keys = list_keys(file)
        yield keys
        _write(file, msgspec.json.format(msgspec.json.encode(keys)) + b"\n")


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    try:
        make_folder(file.parent)
        lock = LockFile.at(f"{file}.lock")
        lock.wait_for(0, LOCK_SECONDS)
        try:
            yield
        finally:
            lock.release(0)
    except OSError as error:
        raise UsageError(f"{file} can't be written: {error.strerror or error}.") from None


def _write(file: Path, content: bytes) -> None:
    """Replace the file whole, readable by its owner alone."""
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(file.resolve())
