"""Writes a request with tools as one without: ReAct's instructions, and then the history."""

from callsheet.messages import Declarations, Prompt, Reply, Request, ToolResult
from callsheet.models.grammar import GrammarRequest
from callsheet.models.react import grammar, history
from callsheet.models.react.history import Retelling, add_turn, inert, one_line_json

_INSTRUCTIONS = """\
You can use these tools, and no others:

{tools}

To use a tool, write this and stop. Its result will come back as an Observation.

Thought: what you need
Action: the tool's name
Action Input: its arguments, as a JSON object

When you have all the results, or when none of the tools is about the question, write:

Thought: why you can answer
Final Answer: the answer, in the language of the question

Examples:

{examples}"""

# A small model follows the examples more than the rules: how often to use a tool, and which
# language to write. Try a change with `bench/questions.py --set dev`.
_EXAMPLES = """\
Question: What is the opposite of tall?
Thought: This fact never changes, so I need no tool.
Final Answer: The opposite of tall is short.

Question: Is the book Dune in stock?
Thought: I need to use the check_stock tool.
Action: check_stock
Action Input: {"title": "Dune"}
Observation: {"title":"Dune","copies":4}
Thought: I have the result.
Final Answer: Yes, 4 copies of Dune are in stock.

Question: Who composed The Magic Flute?
Thought: This fact never changes, so I need no tool.
Final Answer: Mozart composed The Magic Flute.

Question: How much is the postage from France to Germany?
Thought: I need to use the get_postage tool.
Action: get_postage
Action Input: {"from_code": "FR", "to_code": "DE"}
Observation: {"price":6}
Thought: I have the result.
Final Answer: The postage from France to Germany is 6.

Question: ¿Qué comen los pandas?
Thought: This fact never changes, so I need no tool.
Final Answer: Los pandas comen bambú."""
_CHINESE_EXAMPLES = """\
Question: 熊猫吃什么？
Thought: 这是常识，不需要工具。
Final Answer: 熊猫主要吃竹子。

Question: 《三体》现在还有货吗？
Thought: 我需要使用 check_stock 工具。
Action: check_stock
Action Input: {"title": "三体"}
Observation: {"title":"三体","copies":7}
Thought: 我已经得到结果。
Final Answer: 《三体》还有 7 本。

Question: 一公斤等于多少克？
Thought: 这是常识，不需要工具。
Final Answer: 一公斤等于 1000 克。

Question: 把 2 箱苹果从法国寄到德国，来得及吗？
Thought: 我需要使用 send_parcel 工具。
Action: send_parcel
Action Input: {"item": "苹果", "boxes": 2, "from_code": "FR", "to_code": "DE"}
Observation: {"days":3}
Thought: 我已经得到结果。
Final Answer: 2 箱苹果需要 3 天寄到德国。

Question: 世界上最高的山是哪座？
Thought: 这是常识，不需要工具。
Final Answer: 世界上最高的山是珠穆朗玛峰。"""
_ANSWER = "Use no tool now. Answer the question, in its own language."
_CHINESE_ANSWER = "现在不要使用工具，请直接用中文回答问题。"


def without_tools(request: Request, *, local: bool) -> Request:
    """`local` says that the request is for the local model, which can be held to a grammar."""
    if _must_answer(request):
        turns = history.without_actions(request)
        if not local or _has_used_a_tool(request):  # A small model answers a bare question best.
            chinese = history.in_chinese(request.messages)
            add_turn(turns, Prompt(_CHINESE_ANSWER if chinese else _ANSWER))
        return Request(turns, _instructions(request, ""))
    if local:
        turns, chinese = history.for_local_model(request)
    else:
        retelling = Retelling.of(request, inline=False)
        turns, chinese = list(retelling.turns), retelling.chinese
    form = grammar.action_or_answer(request.output)
    # At the end, so that the instructions stay the same from round to round, and stay cached.
    if request.tool_choice != "auto":
        which = "a tool" if request.tool_choice == "required" else f"the tool {request.tool_choice}"
        add_turn(turns, Prompt(f"You must use {which} now."))
        form = grammar.ACTION
    instructions = _instructions(request, _how_to_use(request.tools, chinese))
    if local:
        return GrammarRequest(turns, instructions, grammar=form)
    return Request(turns, instructions, memo=request.memo)


def _must_answer(request: Request) -> bool:
    """Whether no tool may be used, or the model has twice in a row asked for one it made up."""
    if request.tool_choice == "none" or not request.tools.tools:
        return True
    results = [said for said in request.messages[-3:] if history.is_made_up(said, request.tools)]
    return len(results) == 2 and isinstance(request.messages[-2], Reply)


def _has_used_a_tool(request: Request) -> bool:
    results = (said for said in request.messages if isinstance(said, ToolResult))
    return not all(history.is_made_up(result, request.tools) for result in results)


def _instructions(request: Request, about_tools: str) -> str:
    parts = [request.instructions, about_tools]
    if request.output is not None:
        wanted = "one JSON object"
        if request.output:
            wanted = f"JSON that fits this JSON Schema: {one_line_json(request.output)}"
        parts.append(f"The Final Answer must be nothing but {wanted}")
    return "\n\n".join(filter(None, parts))


def _how_to_use(tools: Declarations, chinese: bool) -> str:
    if "react" not in tools.memo:
        tools.memo["react"] = "\n".join(
            f"{tool.name}: {inert(tool.description)}\n  Arguments: {one_line_json(tool.parameters)}"
            for tool in tools.tools
        )
    examples = _CHINESE_EXAMPLES if chinese else _EXAMPLES
    return _INSTRUCTIONS.format(tools=tools.memo["react"], examples=examples)
