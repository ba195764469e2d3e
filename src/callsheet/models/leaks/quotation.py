"""Tells whether a place in prose is inside a quotation or code, where markup is only shown."""

import re

_QUOTE_SIGN = re.compile(
    r"""\\["\\]|(?P<fence>(?:```++|~~~++)[^`~\n]*+\n)|`++|(?P<blank>\n[ \t\r]*+(?=\n))
    |(?P<block>^[ ]{0,3}>|(?<=\n\n)(?:[ ]{4}|\t))|</?(?:code|pre|blockquote)>
    |["“”「」『』‘’]|'\Z""",
    re.VERBOSE | re.MULTILINE,
)
_QUOTES = {'"': '"', "“": "”", "「": "」", "『": "』", "‘": "’", "'": "\n"}


class Quotation:
    """Follows prose, and knows whether it has stopped inside a quotation or code."""

    def __init__(self) -> None:
        # the sign that would end the quotation, or a newline if a blank line would
        self.closer = ""
        self.fences = 0
        # A quotation with markup in it is no stray quote, so a blank line doesn't end it.
        self.has_markup = False

    def read(self, text: str, start: int, end: int) -> None:
        for match in _QUOTE_SIGN.finditer(text, start, end):
            sign, kind = match[0], match.lastgroup
            if self.fences:
                if kind == "fence" and sign.startswith(self.closer):
                    # Some formats have a fence of their own, which must not end the outer one.
                    self.fences += self.has_markup if sign.strip().strip("`~") else -1
                    self.closer = self.closer if self.fences else ""
            elif self.closer:
                stray = self.closer == "\n" or not (self.has_markup or self.closer[0] == "<")
                if sign.strip() == self.closer or (kind == "blank" and stray):
                    self.closer = ""
            else:
                self._open(sign, kind, text[match.start() - 1 : match.start()])
            # Inside quoted JSON, a `"` closes and opens the quotation again and again.
            if not self.closer and sign != '"':
                self.has_markup = False

    def _open(self, sign: str, kind: str | None, before: str) -> None:
        self.has_markup &= sign == '"'
        if kind == "fence":
            self.closer, self.fences = sign[0] * (len(sign) - len(sign.lstrip(sign[0]))), 1
        elif kind == "block":
            self.closer = "\n"
        elif sign[0] == "`":
            self.closer = sign
        elif sign[0] == "<" and sign[1] != "/":
            self.closer = "</" + sign[1:]
        elif self.has_markup or not (sign == '"' and before.isdigit()):  # 5" is inches
            self.closer = _QUOTES.get(sign, "")
