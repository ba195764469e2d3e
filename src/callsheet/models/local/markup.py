"""Keeps a model's control tokens out of the text that it is shown.

llama.cpp tokenises the rendered template as one string, so `<|im_start|>` in a web page would open
a real turn. A zero-width space after the first character makes it ordinary text.
"""

import re
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from callsheet.errors import ModelError

_SPACE = "\u200b"
_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4


class Markup:
    def __init__(self, tokens: Iterable[str]) -> None:
        tokens = [token for token in tokens if len(token) > 1]
        self._whole = re.compile(_ahead(tokens) + ".", re.DOTALL)
        self._split = re.compile(f"(?<={_any_first(tokens)}){_SPACE}")

    def defuse(self, value: Any) -> Any:
        """The JSON value, with no control token in any of its strings."""
        match value:
            case str():
                return self._whole.sub(rf"\g<0>{_SPACE}", value)
            case list():
                return [self.defuse(item) for item in value]
            case dict():
                return {self.defuse(key): self.defuse(item) for key, item in value.items()}
        return value

    def restore(self, text: str) -> str:
        """Take our spaces out of what the model copied, even if it copied only a token's start."""
        return self._split.sub("", text)


def _ahead(tokens: list[str]) -> str:
    """A pattern for the place before any of the tokens.

    It is a lookahead, since tokens can overlap. It tests the first character first, since there can
    be thousands of tokens.
    """
    return f"(?={_any_first(tokens)})(?={'|'.join(map(re.escape, tokens))})"


def _any_first(tokens: list[str]) -> str:
    """A pattern for the first character of any of the tokens."""
    firsts = re.escape("".join({token[0] for token in tokens}))
    return f"[{firsts}]" if firsts else "(?!)"


def special_tokens(path: Path) -> list[str]:
    """The tokens that llama.cpp would match in a prompt, from the GGUF's own vocabulary."""
    found: dict[bytes, Any] = {}
    try:
        # gguf.GGUFReader takes many seconds over a vocabulary, and this is part of every start.
        with path.open("rb") as file:
            magic, _, _, count = struct.unpack("<4sIQQ", file.read(24))
            if magic != b"GGUF":
                raise ValueError(magic)
            for _ in range(count):
                key = _read(file, _STRING)
                found[key] = _read(file, _read(file, 4))
        vocabulary = zip(
            found[b"tokenizer.ggml.tokens"], found[b"tokenizer.ggml.token_type"], strict=True
        )
    except (struct.error, LookupError, ValueError, MemoryError, OverflowError) as error:
        raise ModelError(f"{path} is not a whole GGUF file of a language model.") from error
    # llama.cpp also promotes tokens such as <|im_end|> that a converter left as normal.
    tokens = [
        text.decode(errors="replace")
        for text, kind in vocabulary
        if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED) or (text[:2], text[-2:]) == (b"<|", b"|>")
    ]
    return [token for token in tokens if token.replace("▁", " ").strip()]  # not Gemma's indents


def _read(file: BinaryIO, kind: int) -> Any:
    if kind == _STRING:
        return file.read(*struct.unpack("<Q", file.read(8)))
    if kind == _ARRAY:
        kind, count = struct.unpack("<IQ", file.read(12))
        return [_read(file, kind) for _ in range(count)]
    layout = "<" + _NUMBERS[kind]
    return struct.unpack(layout, file.read(struct.calcsize(layout)))[0]
