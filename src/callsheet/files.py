"""A file in a question or a result. Its bytes are held once, and never as base64."""

import base64
import binascii
import hashlib
import io
import mimetypes
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from callsheet.errors import UsageError
from callsheet.jsontext import Json

MAX_FILE_BYTES = 50 * 2**20  # No provider takes a larger one inside a request.
NAME_CHARS = 255
PDF = "application/pdf"
UNKNOWN_TYPE = "application/octet-stream"
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # what models take
_CHUNK_CHARS = 2**18
_BYTES_A_PAGE = 50_000  # a guess, for a PDF whose pages can't be counted, as when it is encrypted
_STREAM_BYTES, _STREAMS = 2**17, 200  # how much of a PDF is unpacked to count its pages
_TEXT_TYPE = r"text/|application/(.+\+)?(json|xml|yaml)\b"
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_MEDIA_TYPE = r"([\w.+-]{1,100}/[\w.+-]{1,100})(?:\s*;.*?charset=\"?([\w.:-]{1,40}).*|\s*;.*)?"


class File(Struct, frozen=True, omit_defaults=True, dict=True, weakref=True):
    """Make one with `from_file` or `from_bytes`. A model reads text, PDFs and images."""

    name: str
    media_type: str  # with a charset, if it was given one
    size: int
    digest: str  # the SHA-256 of `data`, in hex
    data: bytes = b""  # A stored step leaves it out, since the journal keeps it apart.

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str | None = None, name: str = "") -> Self:
        """With no media type, the name's ending decides."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise UsageError(f"A file's data must be bytes, not {type(data).__name__}.")
        if not isinstance(name, str) or not isinstance(media_type, str | None):
            raise UsageError("A file's name and media type must be text.")
        data, name = bytes(data), _plain_name(name)
        _check_size(name or "The file", len(data))
        media_type = _media_type(media_type, name, data)
        name = name or f"file{mimetypes.guess_extension(media_type.partition(';')[0]) or ''}"
        return cls(name, media_type, len(data), hashlib.sha256(data).hexdigest(), data)

    @classmethod
    def from_file(cls, path: str | PathLike[str], media_type: str | None = None) -> Self:
        """Read a file from disk. With no media type, the name's ending decides."""
        path = Path(path)
        try:
            _check_size(path.name, path.stat().st_size)
            with path.open("rb") as file:  # A pipe has no size, so the reading is bounded too.
                data = file.read() if path.is_file() else file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise UsageError(f"The file {path} can't be read: {error.strerror}.") from None
        return cls.from_bytes(data, media_type, path.name)

    @classmethod
    def from_base64(cls, text: str, media_type: str | None = None, name: str = "") -> Self:
        """`text` may be a `data:` URL, whose media type then counts unless one is given."""
        if "\n" in text:  # The `base64` command wraps its lines.
            text = text.replace("\r", "").replace("\n", "")
        start, data = 0, io.BytesIO()
        if head := re.match(r"data:([^,]{0,200}?);base64,", text):
            start, media_type = head.end(), media_type or head[1]
        try:
            for at in range(start, len(text), _CHUNK_CHARS):  # in pieces, to copy none of it whole
                data.write(binascii.a2b_base64(text[at : at + _CHUNK_CHARS], strict_mode=True))
        except ValueError:
            raise UsageError(f"The data of the file {name!r:.100} is not base64.") from None
        return cls.from_bytes(data.getvalue(), media_type, name)

    @property
    def base64(self) -> str:
        """Its data in base64."""
        return base64.b64encode(self.data).decode()

    @property
    def data_url(self) -> str:
        """Its data as a `data:` URL."""
        return f"data:{self.media_type};base64,{self.base64}"

    @cached_property
    def text(self) -> str | None:
        """The content, if it is text. That is UTF-8, unless a BOM or the media type says not."""
        from callsheet.charsets import decode, is_text

        charset = self.media_type.partition(";charset=")[2]
        if self.media_type in (PDF, *IMAGE_TYPES) or not is_text(decode(self.data[:4000], charset)):
            return None
        return decode(self.data, charset).replace("\r\n", "\n")

    @cached_property
    def pages(self) -> int:
        """About how many pages a model is shown. It is 1 for anything but a PDF."""
        if self.media_type != PDF:
            return 1
        found = sum(len(re.findall(rb"/Type\s*/Page\b", part)) for part in _pdf_objects(self.data))
        return found or self.size // _BYTES_A_PAGE + 1

    @cached_property
    def is_garbled(self) -> bool:
        """Whether it is text that can't all be decoded, like a CSV that Excel saved as GBK."""
        if self.text is None:
            return re.match(_TEXT_TYPE, self.media_type) is not None
        return "\ufffd" in self.text and "\ufffd".encode() not in self.data

    @property
    def note(self) -> str:
        """What a model that can't read the file is told."""
        about = f'"{self.name}" ({self.media_type}, {self.size:,} bytes)'
        about += ", whose text must be saved again as UTF-8" * self.is_garbled
        return f"[Here was the file {about}. You can't read its content, so do not guess at it.]"

    def without_data(self) -> Self:
        return replace(self, data=b"")

    def as_dict(self) -> Json:
        """Everything but the data."""
        return {name: getattr(self, name) for name in ("name", "media_type", "size", "digest")}

    def __repr__(self) -> str:
        return f"<File {self.name!r}: {self.media_type}, {self.size:,} bytes>"


def _pdf_objects(data: bytes) -> Iterator[bytes]:
    """A PDF itself, and then the objects that it keeps compressed, as most since PDF 1.5 do."""
    yield data
    for head in islice(re.finditer(rb"/ObjStm.{0,300}?stream\r?\n", data, re.DOTALL), _STREAMS):
        with suppress(zlib.error):
            packed = data[head.end() : head.end() + _STREAM_BYTES]
            yield zlib.decompressobj().decompress(packed, _STREAM_BYTES)


def _check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UsageError(f"{name} is too large: a file may have up to {MAX_FILE_BYTES >> 20} MB.")


def _plain_name(name: str) -> str:
    """One line with no folder in it, so that it is safe to show, and to save a file under."""
    last = re.split(r"[/\\]", name)[-1][-NAME_CHARS:]
    plain = "".join(c if c.isprintable() else " " for c in last).strip()
    return plain if plain.strip(".") else ""


def _media_type(given: str | None, name: str, data: bytes) -> str:
    """Lower case, with no parameter but the charset of a text."""
    if not given or given == UNKNOWN_TYPE:
        guessed, compression = mimetypes.guess_type(name)
        given = PDF if data.startswith(b"%PDF-") else (not compression and guessed) or UNKNOWN_TYPE
    if not (found := re.fullmatch(_MEDIA_TYPE, given.strip().lower()[:500], re.ASCII)):
        raise UsageError(f"{given!r:.60} is not a media type such as {PDF}.")
    kind, charset = found.groups()
    if kind in IMAGE_TYPES:  # Pictures are often saved under a wrong ending, which Claude refuses.
        kind = next((one for one, start in _SIGNATURES.items() if re.match(start, data)), kind)
    return f"{kind};charset={charset}" if charset and kind not in (PDF, *IMAGE_TYPES) else kind
