"""A docstring's description and parameters: Google, NumPy or Sphinx, in English or Chinese.

Only what is said of the parameters is taken out. The rest stays as it was written, which the
libraries for this don't allow: they rebuild the sections that they know, and drop the others.
"""

import inspect
import re

_HEADING = re.compile(
    r"""\s*[#*【 ]*
    (?:(?:keyword\ |other\ )?(?:args|arguments|parameters|params)|attributes
      |(?:输入|函数)?参数(?:说明|列表)?|入参|參數)
    [*】]*\s*(?:[:：]\**\s*(?P<first>.*))?""",
    re.VERBOSE | re.IGNORECASE,
)
_OTHER_HEADING = re.compile(
    r"\s*(?:returns?|raises|examples?|notes?|返回值?|返回结果|输出|异常|示例|注意)\s*[:：]", re.I
)
_UNDERLINE = re.compile(r"\s*[-=]{3,}\s*")
_NAMES = r"(?P<names>\w+(?:[,，] ?\w+)*)"
_GOOGLE = re.compile(
    rf"\s*(?:[-*•] |\d+[.、] ?)?[`*]*{_NAMES}[`*]*\s*"
    r"(?:[(（].*?[)）]\s*)?(?:[:：]|--? )(?P<text>.*)"
)
_NUMPY = rf"\s*\**{_NAMES}\s*(?:[:：].*)?"
_SPHINX = (
    r"\s*[:@](?:(?P<type>type)|param|parameter|arg)\s(?:[^:：]*\s)?"
    r"(?P<names>\w+)\s*[:：](?P<text>.*)"
)

Entries = dict[str, str]


def read_docstring(docstring: str | None) -> tuple[str, Entries]:
    """Give the text without its entries for parameters, and what those say of each."""
    lines = inspect.cleandoc(docstring or "").splitlines()
    prose: list[str] = []
    entries: Entries = {}
    while lines:
        if lines[0].lstrip().startswith((":", "@")) and (field := re.fullmatch(_SPHINX, lines[0])):
            _take_entry(lines, field, {} if field["type"] else entries)
        elif not _take_section(lines, entries):
            prose.append(lines.pop(0).rstrip())
    return re.sub(r"\n{3,}", "\n\n", "\n".join(prose)).strip(), entries


def _take_section(lines: list[str], entries: Entries) -> bool:
    """If the lines begin with a section on parameters, take it off them."""
    heading = _HEADING.fullmatch(lines[0])
    if not heading:
        return False
    underlined = _is_underlined(lines)
    form = re.compile(_NUMPY) if underlined else _GOOGLE
    rest = lines[2:] if underlined else lines[1:]
    # An entry on the heading's own line counts as indented like the entries below it.
    if heading["first"]:
        rest.insert(0, " " * _indent(rest[0] if rest else "") + heading["first"])
    level = None
    while (start := next((n for n, line in enumerate(rest) if line.strip()), None)) is not None:
        line = rest[start]
        entry = form.fullmatch(line)
        if not entry or _OTHER_HEADING.match(line) or _is_underlined(rest[start:]):
            break
        if level is not None:
            # Entries that are not indented end at a blank line, as nothing else would end them.
            flush = level <= _indent(lines[0]) and not underlined
            if _indent(line) < level or (flush and start):
                break
        level = _indent(line)
        del rest[:start]
        _take_entry(rest, entry, entries)
    if level is not None:
        lines[:] = rest
    return level is not None


def _take_entry(lines: list[str], entry: re.Match[str], entries: Entries) -> None:
    """Take the first line, and those indented under it."""
    level = _indent(lines.pop(0))
    said = [entry.groupdict().get("text") or ""]
    while _indent(next((line for line in lines if line.strip()), "")) > level:
        said.append(lines.pop(0))
    if text := "\n".join(line.strip() for line in said).strip():
        entries.update(dict.fromkeys(re.findall(r"\w+", entry["names"]), text))


def _is_underlined(lines: list[str]) -> bool:
    return len(lines) > 1 and _UNDERLINE.fullmatch(lines[1]) is not None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
