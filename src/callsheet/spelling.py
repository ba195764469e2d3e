"""How the guard reads text: when two values are equal, what a link is, and where a word ends.

The guard lists what is allowed. So a spelling that is in doubt counts as another value, and its
call waits. Each pattern takes linear time, since a stranger may have written the text.
"""

import re
import string
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise

# Thai, Japanese, Chinese and Korean put no space between a word and an address next to it.
_ANY_UNSPACED = re.compile(
    "[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]"
)
# Before the other patterns read a text, each such character is replaced by this one. Giving each
# pattern the whole ranges would make it slow to compile.
_UNSPACED = "一"
# Whatever else is outside ASCII is part of a word, if it is neither space nor common punctuation.
# That keeps an accent or a character of no width from dividing an address in two.
_PUNCTUATION = "“”‘’«»„…–—、。〈〉《》「」『』【】！（），：；？"
_LETTER = rf"(?:[a-zA-Z0-9_]|[^\x00-\x7f\s{_UNSPACED}{_PUNCTUATION}])"
_IN_HOST = rf"(?:{_LETTER}|[.-])"
_IN_WORD = rf"(?:{_LETTER}|[@+%~-]|[./]++(?={_LETTER}|[@+%~-]))"
_IN_MAILBOX = rf"(?:{_LETTER}|[.+%~'’&=#$*!^|/-])"

_SCHEME = re.compile(r"\Ahttps?://")
_LINK_START = re.compile(
    rf"(?<![a-z])[a-z]++:[/\\]{{2,}}+(?=\S)"
    rf"|(?<![a-z])(?:https?|mailto):[/\\]?+(?={_LETTER})"
    rf"|(?<![^\s\"'(<=])//(?={_IN_HOST}*?\.{_LETTER})"
    rf"|(?<!{_IN_HOST})(?P<host>{_IN_HOST}++)(?P<path>(?::\d++)?+(?:/|[?#](?={_LETTER})))?",
    re.IGNORECASE,
)
_SIGN_OF_A_LINK = re.compile(r"[/:?#]|www\.", re.IGNORECASE)
_TOP_LEVEL = re.compile(r"[^\W\d_]{2,}|xn--[\w-]+")
_UNSPACED_END = rf"{_UNSPACED}{{2,6}}(?::\d+)?(?:/|[?#](?={_LETTER}))"
_LONGEST_LABEL = 63
_IP_ADDRESS = re.compile(r"(?:\d{1,3}\.){3}\d{1,3}")
_LONGEST_AUTHORITY = 1024
_AUTHORITY = re.compile(rf"[^\s/?#]{{0,{_LONGEST_AUTHORITY}}}")
_UP_TO_A_CLOSER = re.compile(rf"(?:[^\s\"'`<>()\[\]{_PUNCTUATION}]|\([^\s\"<>()]*+\))*+")
_MORE_HOST = re.compile(r"[.。．｡][a-zA-Z0-9]")
_TOKEN = re.compile(
    rf"(?P<word>(?<![{_UNSPACED}])[{_UNSPACED}]++@(?=[a-zA-Z0-9]){_IN_WORD}++"
    rf"|(?<!{_IN_MAILBOX})(?!['’*]){_IN_MAILBOX}++@{_IN_WORD}++"
    rf"|{_IN_WORD}++|[{_UNSPACED}])|[./]++|.",
    re.DOTALL,
)
_SCRIPTS = re.compile(rf"[{_UNSPACED}]|[^{_UNSPACED}]+")
_IS_WORD = re.compile(r"\w")


def folded(text: str) -> str:
    """The text with ASCII in lower case. `str.lower` would also make a k of the Kelvin sign."""
    return text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


def plain(value: str) -> str:
    """The spelling by which values are compared."""
    return _SCHEME.sub("", folded(value.strip(string.whitespace)))


def links_in(text: str) -> Iterator[str]:
    return (text[start:end] for start, end in _links(_masked(text)))


def _masked(text: str) -> str:
    return text if text.isascii() else _ANY_UNSPACED.sub(_UNSPACED, text)


def _links(text: str) -> Iterator[tuple[int, int]]:
    if not _SIGN_OF_A_LINK.search(text):
        return
    at = earliest = 0
    while found := _LINK_START.search(text, at):
        at = found.end()
        if (host := found["host"]) is None:
            start, authority = found.start(), at
        elif _is_host(name := host.lstrip(".-"), has_path=bool(found["path"])):
            start = authority = found.end("host") - len(name)
        elif (unspaced := _unspaced_host(text, found, earliest)) is not None:
            start = authority = unspaced
        else:
            at = _after_word(text, found)
            continue
        at = earliest = max(_end_of_link(text, authority), authority + 1)
        yield start, start + len(text[start:at].rstrip(".,;:!?*"))


def _unspaced_host(text: str, found: re.Match[str], earliest: int) -> int | None:
    """Where a link begins whose host has a label in an unspaced script, next to the found word.

    Nothing shows where such a label begins, so the link takes in the words before it.
    """
    word, (start, end) = found["host"], found.span("host")
    is_followed = text.startswith(_UNSPACED, end)
    if is_followed and word.lower().lstrip(".-") == "www.":
        return end - len("www.")
    if is_followed and word.endswith("."):  # as in evil.中国/x, but not in a list's 1.输入/输出
        if not (end > 1 and text[end - 2].isalpha() and re.compile(_UNSPACED_END).match(text, end)):
            return None
    else:  # as in 恶意.com/x
        is_top_level = word.startswith(".") and _TOP_LEVEL.fullmatch(word[1:].removesuffix("."))
        if not (found["path"] and is_top_level and text.endswith(_UNSPACED, 0, start)):
            return None
    before = text[max(start - _LONGEST_LABEL, earliest) : start]
    return start - (len(before) - len(before.rstrip(_UNSPACED)))


def _after_word(text: str, found: re.Match[str]) -> int:
    """Where to look on after a word that is no host. A scheme may end it, as in `see-https://`."""
    end = found.end("host")
    scheme = end - len(found["host"]) + len(found["host"].rstrip(string.ascii_letters))
    return scheme if text.startswith(":", end) and scheme > found.start() else end


def _is_host(name: str, *, has_path: bool) -> bool:
    if name[:4].lower() == "www.":
        return len(name) > len("www.")
    before, _, last = name.removesuffix(".").rpartition(".")
    return has_path and bool(before and (_TOP_LEVEL.fullmatch(last) or _IP_ADDRESS.fullmatch(name)))


def _end_of_link(text: str, authority: int) -> int:
    """Where a link ends.

    A quote or a bracket ends a link, unless it would hide the real host from the guard, as in
    `https://good.example'@evil.example`.
    """
    closer = _end(_UP_TO_A_CLOSER, text, authority)
    path = _end(_AUTHORITY, text, authority)
    if closer >= path:
        return closer
    rest = text[closer:path]
    is_endless = path - authority == _LONGEST_AUTHORITY
    if is_endless or "@" in rest or _MORE_HOST.search(re.split("[<>]", rest, maxsplit=1)[0]):
        return _end(_UP_TO_A_CLOSER, text, path)
    return closer


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def tokens_of(text: str) -> list[str]:
    """The text as links, addresses, words, single Chinese characters, and the signs between."""
    text, at = folded(text), 0
    masked = _masked(text)
    tokens: list[str] = []

    def take(pattern: re.Pattern[str], start: int, end: int) -> None:
        tokens.extend(text[one.start() : one.end()] for one in pattern.finditer(masked, start, end))

    for start, end in _links(masked):
        if text[start - 1 : start] == "@":  # This is the end of an address, like ann@www.example.
            continue
        take(_TOKEN, at, start)
        take(_SCRIPTS, end - len(plain(text[start:end])), end)
        at = end
    take(_TOKEN, at, len(text))
    return tokens


def phrases_of(text: str) -> list[str]:
    """Each word, and each pair of neighbours. An index of these finds where a value may stand."""
    words = list(filter(_IS_WORD.search, tokens_of(text)))
    return [phrase for pair in pairwise(["", *words]) for phrase in (" ".join(pair), f" {pair[1]}")]


def telling_phrases(value: str) -> list[str]:
    """The phrases that any text has if the value stands in it: its pairs, or its one word."""
    phrases = phrases_of(value)
    return phrases[2::2] or phrases[:1]


def addresses_in(text: str) -> Iterator[str]:
    """The links and e-mail addresses within a text."""
    yield from links_in(text)
    if "@" in text:
        yield from (token for token in tokens_of(text) if "@" in token[1:])


class Words:
    """The texts that a user wrote.

    A value is `in` them only if it stands there whole, and not as a part of a longer word, address
    or link.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self._tokens = [token for text in texts for token in (*tokens_of(text), "")]
        self._known = set(self._tokens)

    @cached_property
    def _joined(self) -> str:
        return _joined(self._tokens)

    def __contains__(self, value: str) -> bool:
        tokens = tokens_of(value.strip(string.whitespace))
        if not self._known.issuperset(tokens) or not any(map(_IS_WORD.search, tokens)):
            return False
        return len(tokens) == 1 or _joined(tokens) in self._joined


def _joined(tokens: list[str]) -> str:
    """One token a line. A line break, which is a token of its own, is written as two spaces."""
    return "\n".join(["", *("  " if token == "\n" else token for token in tokens), ""])
