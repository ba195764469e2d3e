"""The forms of a ReAct turn in GBNF, which is llama.cpp's notation for grammars.

A grammar holds the model to the form and ends the turn after its action, so no result is invented.
It leaves the tool's name and the arguments free. A small model makes up a tool when none fits the
question, and that call is refused. If it had to name a real tool, a wrong call would run.
"""

_PARTS = r"""
thought ::= "Thought: " [^\n]+ "\n"+
action ::= "Action: " [A-Za-z0-9_-]+ "\nAction Input: {" [^\n]* "}" "\n"?
answer ::= "Final Answer:" .+
"""
ACTION_OR_ANSWER = "root ::= thought? (action | answer)" + _PARTS
ACTION = "root ::= thought? action" + _PARTS
