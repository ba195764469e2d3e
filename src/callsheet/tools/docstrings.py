"""A docstring's description and parameters: Google, NumPy or Sphinx, in English or Chinese."""

import inspect
import re
import textwrap

_HEADINGS = {
    "Args": "参数|参数说明|参数列表|输入参数|入参|參數|Keyword Args|Keyword Arguments",
    "Returns": "返回|返回值|返回结果|输出|出参|回傳",
    "Raises": "异常|抛出|抛出异常|異常",
}
_STYLES = {
    "GOOGLE": r"^(Args|Arguments|Parameters|Params):\s*$",
    "NUMPYDOC": r"^Parameters\n-{3,}",
    "REST": r"^:param\s",
}


def read_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    """Give the text without its section on parameters, and what that section says of each."""
    original = inspect.cleandoc(docstring or "")
    if not re.search("[:：]|---", original):
        return original, {}
    text = _in_english(original)
    style = next((s for s, mark in _STYLES.items() if re.search(mark, text, re.M)), None)
    if style is None:
        return original, {}
    import docstring_parser

    try:
        # The parser strips the first line, and so would lose a heading there.
        parsed = docstring_parser.parse("\n" + text, docstring_parser.DocstringStyle[style])
    except docstring_parser.ParseError:
        return original, {}
    if not parsed.params:
        return original, {}
    sections = [(parsed.description or "").strip()]
    for section in parsed.meta:  # What it returns, and any notes, help a model to choose.
        if section.description and not isinstance(section, docstring_parser.DocstringParam):
            sections.append(f"{' '.join(section.args[:1]).capitalize()}: {section.description}")
    described = {
        name.strip(): param.description
        for param in parsed.params
        for name in param.arg_name.split(",")
        if param.description
    }
    return "\n\n".join(filter(None, [*sections, *_loose_text(text, style)])), described


def _loose_text(text: str, style: str) -> list[str]:
    """What follows a Google section under no heading that the parser knows, and it would drop."""
    from docstring_parser.google import DEFAULT_SECTIONS

    if style != "GOOGLE":
        return []
    known = "|".join(section.title for section in DEFAULT_SECTIONS)
    blocks = re.split(r"\n(?=\S)", text)
    titled = [bool(re.match(rf"({known}):[ \t]*\n", block)) for block in blocks]
    first = titled.index(True) if True in titled else len(blocks)
    loose = (block for block, has in zip(blocks[first:], titled[first:], strict=True) if not has)
    return ["\n".join(loose).strip()]


def _in_english(text: str) -> str:
    """Respell headings and entries for the parser, and leave the prose as it is."""
    # A first entry on the heading's line.
    text = re.sub(
        rf"^(?:Args|{_HEADINGS['Args']})[:：] *(?=\w+ *[(（:：])", "Args:\n", text, flags=re.M
    )
    for english, others in _HEADINGS.items():
        text = re.sub(
            rf"^(?:{english}|{others})[ \t]*[:：][ \t]*$", f"{english}:", text, flags=re.M
        )
    text = re.sub(r"^参数(?=\n-{3,})", "Parameters", text, flags=re.M)
    text = re.sub(r"^(:param [^:：\n]+)：", r"\1: ", text, flags=re.M)
    # Entries that are not indented, up to a blank line or the next heading.
    flush = r"(?<=^Args:\n)(?=\S)(?:(?!\w+:$|Returns:|返回).+\n?)+"
    text = re.sub(flush, lambda entries: textwrap.indent(entries[0], "    "), text, flags=re.M)
    return re.sub(r"^Args:\n(?:[ \t].*\n?|\n)+", _plain_entries, text, flags=re.M)


def _plain_entries(section: re.Match[str]) -> str:
    entry = r"^([ \t]+)(?:[-*] )?(\w+)[ \t]*(?:[(（][^\n:：]*[)）])?[ \t]*[:：][ \t]*"
    indent = re.search(r"^[ \t]+", section[0], re.M)
    depth = indent[0] if indent else ""
    return re.sub(
        entry, lambda m: f"{m[1]}{m[2]}: " if m[1] == depth else m[0], section[0], flags=re.M
    )
