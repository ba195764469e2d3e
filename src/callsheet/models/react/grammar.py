"""The forms of a ReAct turn in GBNF, which is llama.cpp's notation for grammars.

A grammar holds the model to the form and ends the turn after its action, so no result is invented.
It leaves the tool's name and the arguments free. A small model makes up a tool when none fits the
question, and that call is refused. If it had to name a real tool, a wrong call would run.
"""

import re

from callsheet.jsontext import Json

_PARTS = r"""
thought ::= "Thought: " [^\n]+ "\n"+
action ::= "Action: " [A-Za-z0-9_-]+ "\nAction Input: {" [^\n]* "}" "\n"?
answer ::= "Final Answer:" .+
"""
ACTION_OR_ANSWER = "root ::= thought? (action | answer)" + _PARTS
ACTION = "root ::= thought? action" + _PARTS


def action_or_answer(output: Json | None) -> str:
    """An answer that should be an object has to open with the object's first required key.

    Left to itself, a small model answers in prose, or copies the schema.
    """
    if output is None or (output and output.get("type") != "object"):
        return ACTION_OR_ANSWER
    key = next(iter(output.get("required", ())), "")
    opening = rf"{{\"{key}\":" if re.fullmatch(r"[\w-]+", key) else "{"
    return f'root ::= thought? (action | "Final Answer: {opening}" .+){_PARTS}'
