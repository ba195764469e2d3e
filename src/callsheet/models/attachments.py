"""What a model is given for a file, and how a large one is sent without being copied.

A text file becomes text, and a picture an image, so those work with every protocol. That leaves
the protocols only PDFs. Any other file, or a PDF for a vendor that takes none, becomes a note.
"""

import base64
import logging
import os
import re
from collections.abc import AsyncIterator, Iterable, Sequence

from msgspec.structs import replace

from callsheet.files import IMAGE_TYPES, PDF, File
from callsheet.messages import Image, Message, Reply, Request, with_texts

CHUNK_BYTES = 3 * 2**16  # a multiple of 3, so that the chunks' base64 can simply be joined
log = logging.getLogger("callsheet")


def as_taken(messages: Iterable[Message], takes_pdf: bool) -> list[Message]:
    """The messages with no file left in them but the PDFs that the model takes."""
    return [_as_taken(message, takes_pdf) if message.files else message for message in messages]


def _as_taken(message: Message, takes_pdf: bool) -> Message:
    if isinstance(message, Reply):
        return message
    message = with_texts(message)
    lines, images, pdfs = [message.text], list(message.images), []
    for file in message.files:
        if file.media_type == PDF and takes_pdf:
            pdfs.append(file)
        elif file.media_type in IMAGE_TYPES:
            lines.append(f'[The file "{file.name}" is attached as an image.]')
            images.append(Image(file.data_url))
        else:
            log.info("The model can't read %r, so it gets a note in its place.", file)
            lines.append(file.note)
    text = "\n".join(filter(None, lines))
    return replace(message, text=text, images=tuple(images), files=tuple(pdfs))


class Splice:
    """A request whose files are encoded only as it is sent.

    The protocol is given `request`, in which each file's data is a few random bytes. Wherever their
    base64 turns up in the body, the file's own is sent in its place. Those bytes depend only on the
    run and on the file's place, so that its message need not be written again in each round.
    """

    def __init__(self, request: Request) -> None:
        self._files: dict[bytes, File] = {}  # by the base64 of what stands in for their data
        self._mark: bytes = request.memo.setdefault("splice", os.urandom(18))
        messages = [
            replace(m, files=tuple(map(self._stand_in, m.files))) if m.files else m
            for m in request.messages
        ]
        self.request = replace(request, messages=messages)

    def _stand_in(self, file: File) -> File:
        stand_in = replace(file, data=self._mark + len(self._files).to_bytes(3))
        self._files[stand_in.base64.encode()] = file
        return stand_in

    def into(self, body: bytes) -> "SplicedBody":
        parts = re.split(b"(%s)" % b"|".join(map(re.escape, self._files)), body)
        return SplicedBody([self._files.get(part, part) for part in parts])


class SplicedBody:
    """A request's body, which can be sent more than once. A file in it stands for its base64."""

    def __init__(self, parts: Sequence[bytes | File]) -> None:
        self._parts = parts

    def __len__(self) -> int:
        return sum((p.size + 2) // 3 * 4 if isinstance(p, File) else len(p) for p in self._parts)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for part in self._parts:
            if isinstance(part, File):
                for start in range(0, part.size, CHUNK_BYTES):
                    yield base64.b64encode(part.data[start : start + CHUNK_BYTES])
            else:
                yield part
