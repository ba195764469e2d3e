"""Steps and names as the bytes that a database keeps (docs/journal-format.md).

Bytes, because the text types of both databases refuse lone surrogates, and Postgres's NUL too.
"""

import hashlib
import json
from functools import cache
from typing import Any, cast, get_args, overload

import msgspec

from callsheet.digests import key_of
from callsheet.errors import JournalError
from callsheet.files import File
from callsheet.jsontext import encode
from callsheet.messages import Declaration, Declarations
from callsheet.owner import Owner
from callsheet.steps import VERSION, Opened, Step, with_files

KINDS = tuple(kind.__struct_config__.tag for kind in get_args(Step))
DECLARED = "(see declarations)"


@cache
def _decoder() -> msgspec.json.Decoder[Step]:
    """It takes a millisecond to make, and a run that only writes never needs it."""
    return msgspec.json.Decoder(Step)


@overload
def encode_name(name: str) -> bytes: ...
@overload
def encode_name(name: str | None) -> bytes | None: ...
def encode_name(name: str | None) -> bytes | None:
    return None if name is None else name.encode(errors="surrogatepass")


@overload
def decode_name(name: bytes) -> str: ...
@overload
def decode_name(name: bytes | None) -> str | None: ...
def decode_name(name: bytes | None) -> str | None:
    return None if name is None else name.decode(errors="surrogatepass")


def encode_owner(owner: Owner) -> bytes | None:
    """The column `caller`. It holds the tenant too, so no query or index by caller can omit that.

    The byte between the two is in no UTF-8 text, so no id alone can be mistaken for such a pair.
    """
    if owner.id is None or owner.tenant is None:
        return encode_name(owner.id)
    return encode_name(owner.tenant) + b"\xff" + encode_name(owner.id)


def decode_owner(stored: bytes | None) -> Owner:
    if stored is None:
        return Owner(None)
    tenant, _, id = stored.rpartition(b"\xff")
    return Owner(decode_name(id), decode_name(tenant) or None)


def encode_thread(name: str | None, user: str | None) -> bytes | None:
    """The column `thread`. Each end user has their own names, so it begins with a mark of theirs.

    That mark's first byte is in no UTF-8 text, so no name alone can be mistaken for such a pair.
    """
    if name is None or not user:
        return encode_name(name)
    return b"\xff" + key_of(user).encode() + b"\xff" + encode_name(name)


def decode_thread(stored: bytes) -> str:
    return decode_name(stored.rpartition(b"\xff")[2])


def lock_number(run: str) -> int:
    """The run's lock, the same in every process: from 1 to 2**62."""
    return (int.from_bytes(hashlib.blake2b(encode_name(run), digest_size=8).digest()) >> 2) + 1


def encode_step(step: Step) -> bytes:
    """A step as JSON. Its declarations and files are stored apart, so only their digests stay."""
    return encode_without_files(with_files(step, File.without_data))


def encode_without_files(step: Step) -> bytes:
    """As `encode_step`, for a step that is known to hold no file's data."""
    if type(step) is Opened:
        digest_only = Declarations((), step.declarations.digest)
        if tools := step.client_tools:
            tools = tuple(_bare(tool, step.declarations) for tool in tools)
        return encode(msgspec.structs.replace(step, declarations=digest_only, client_tools=tools))
    return encode(step)


def _bare(tool: Declaration, declared: Declarations) -> Declaration:
    """Only the name of a client's tool, if it is declared. Chat UIs resend theirs each turn."""
    return Declaration(tool.name, DECLARED, {}) if declared.by_name.get(tool.name) == tool else tool


def declare(opened: Opened, declared: Declarations) -> None:
    """Put back into a stored step what `encode_step` left to its declarations."""
    opened.declarations = declared
    opened.client_tools = tuple(
        declared.by_name.get(tool.name, tool) if tool.description == DECLARED else tool
        for tool in opened.client_tools
    )


def decode(body: bytes, shape: Any) -> Any:
    """The reverse of `jsontext.encode`."""
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.DecodeError:  # A lone surrogate's escape, which only the standard library reads.
        return msgspec.convert(json.loads(body), shape)


def decode_step(body: bytes) -> Step:
    try:
        step: Step = _decoder().decode(body)
        if step.v <= VERSION:
            return step
    except ValueError:
        pass
    try:
        fields = json.loads(body)
        if fields["v"] > VERSION or fields["kind"] not in KINDS:
            raise JournalError(
                f"Step {fields['n']} of run {fields['run']!r} was written by a newer callsheet"
                f" (version {fields['v']}, kind {fields['kind']!r}). Upgrade callsheet to read it."
            )
        return cast(Step, msgspec.convert(fields, Step))
    except (ValueError, LookupError, TypeError) as error:
        raise JournalError(
            f"A step in the journal is damaged ({error}). Restore the journal from a backup."
        ) from error
