"""A docstring's description and parameters: Google, NumPy or Sphinx, in English or Chinese."""

import inspect
import re

import docstring_parser

_HEADINGS = {
    "Args": "参数|参数说明|参数列表|输入参数|入参|參數|Keyword Args|Keyword Arguments",
    "Returns": "返回|返回值|返回结果|输出|出参|回傳",
    "Raises": "异常|抛出|抛出异常|異常",
}
_STYLES = {
    docstring_parser.Style.GOOGLE: r"^(Args|Arguments|Parameters|Params):\s*$",
    docstring_parser.Style.NUMPYDOC: r"^Parameters\n-{3,}",
    docstring_parser.Style.REST: r"^:param\s",
}


def read_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    """Give the text without its section on parameters, and what that section says of each."""
    original = inspect.cleandoc(docstring or "")
    text = _in_english(original) if "\n" in original or ":" in original else original
    style = next((s for s, mark in _STYLES.items() if re.search(mark, text, re.M)), None)
    if style is None:
        return original, {}
    try:
        # The parser strips the first line, and so would lose a heading there.
        parsed = docstring_parser.parse("\n" + text, style)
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


def _loose_text(text: str, style: docstring_parser.Style) -> list[str]:
    """What follows a Google section under no heading that the parser knows, and it would drop."""
    if style is not docstring_parser.Style.GOOGLE:
        return []
    known = "|".join(section.title for section in docstring_parser.google.DEFAULT_SECTIONS)
    blocks = re.split(r"\n(?=\S)", text)
    titled = [bool(re.match(rf"({known}):[ \t]*\n", block)) for block in blocks]
    first = titled.index(True) if True in titled else len(blocks)
    loose = (block for block, has in zip(blocks[first:], titled[first:], strict=True) if not has)
    return ["\n".join(loose).strip()]


def _in_english(text: str) -> str:
    """Respell headings and entries for the parser, and leave the prose as it is."""
    for english, others in _HEADINGS.items():
        text = re.sub(
            rf"^(?:{english}|{others})[ \t]*[:：][ \t]*$", f"{english}:", text, flags=re.M
        )
    text = re.sub(r"^参数(?=\n-{3,})", "Parameters", text, flags=re.M)
    text = re.sub(r"^(:param [^:：\n]+)：", r"\1: ", text, flags=re.M)
    if text.startswith("Args:\n") and not text.startswith("Args:\n "):
        text = text.replace("\n", "\n    ")  # On the first line, it lost its entries' indent.
    return re.sub(r"^Args:\n(?:[ \t].*\n?|\n)+", _plain_entries, text, flags=re.M)


def _plain_entries(section: re.Match[str]) -> str:
    entry = r"^([ \t]+)(?:[-*] )?(\w+)[ \t]*(?:[(（][^\n:：]*[)）])?[ \t]*[:：][ \t]*"
    indent = re.search(r"^[ \t]+", section[0], re.M)
    depth = indent[0] if indent else ""
    return re.sub(
        entry, lambda m: f"{m[1]}{m[2]}: " if m[1] == depth else m[0], section[0], flags=re.M
    )
