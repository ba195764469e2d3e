"""`Model(reasoning=)` in each vendor's own words.

Which words a model takes depends on its generation, and a deployment's name doesn't say. So a level
becomes several ways to ask, best first, and the next is tried if the server refuses one by name.
"Off" ends in the least that the model allows, and last in asking nothing.
"""

import re
from collections.abc import Callable
from typing import Literal

from callsheet.errors import UsageError
from callsheet.jsontext import Json
from callsheet.models.vendors import Vendor

Reasoning = Literal["off", "low", "medium", "high"]
LEVELS = ("off", "low", "medium", "high")
BUDGETS = {"low": 2048, "medium": 6144, "high": 12288}  # for models that take a number of tokens
LEAST_CLAUDE_BUDGET = 1024
_CLAUDE_BEFORE_4_6 = r"claude-(3|[a-z]+-4(?![-.][6-9]\b))"


def ways_to_ask(
    vendor: Vendor, model: str, level: str | None, max_tokens: int | None
) -> tuple[Json, ...]:
    """Each way is the fields to lay over a request's body."""
    if level is None:
        return ()
    if level not in LEVELS:
        raise UsageError(f"Model: reasoning must be one of {', '.join(LEVELS)}, not {level!r}.")
    if vendor.protocol == "anthropic":
        ways = _claude(model, level, max_tokens)
    elif vendor.protocol == "gemini":
        ways = _gemini(model, level)
    elif vendor.protocol == "openai-responses":
        ways = _nested_effort(level)
    else:
        ways = _CHAT[vendor.reasoning](level)
    return (*ways, {}) if level == "off" else tuple(ways)


def _efforts(level: str) -> list[str]:
    return ["none", "minimal", "low"] if level == "off" else [level]


def _nested_effort(level: str) -> list[Json]:
    return [{"reasoning": {"effort": effort}} for effort in _efforts(level)]


def _effort(level: str) -> list[Json]:
    # Mistral's models know only "none" and "high", and Groq's Qwen only "none" and "default".
    coarser = [] if level == "off" else [e for e in ("high", "default") if e != level]
    return [{"reasoning_effort": effort} for effort in _efforts(level) + coarser]


def _switch(level: str) -> list[Json]:
    """The ways to ask DeepSeek, Kimi and GLM to reason.

    Older models have only the switch, and Kimi K3 only the effort.
    """
    if level == "off":
        return [{"thinking": {"type": "disabled"}}, {"reasoning_effort": "low"}]
    on = {"thinking": {"type": "enabled"}}
    effort = {"reasoning_effort": "low" if level == "low" else "high"}  # They have no "medium".
    return [on | effort, on, dict(effort)]


def _qwen(level: str) -> list[Json]:
    if level == "off":
        return [{"enable_thinking": False}]
    return [{"enable_thinking": True, "thinking_budget": BUDGETS[level]}, {"enable_thinking": True}]


def _template(level: str) -> list[Json]:
    """vLLM and llama.cpp hand these to the model's chat template, which reads those it knows."""
    on = level != "off"
    settings = {"enable_thinking": on, "thinking": on, "reasoning_effort": level if on else "low"}
    return [{"chat_template_kwargs": settings}]


_CHAT: dict[str, Callable[[str], list[Json]]] = {
    "effort": _effort,
    "nested": _nested_effort,
    "switch": _switch,
    "qwen": _qwen,
    "template": _template,
}


def _claude(model: str, level: str, max_tokens: int | None) -> list[Json]:
    from callsheet.models.protocols.anthropic import MAX_TOKENS

    if level == "off":  # Sonnet 5.5 calls it "between_tools", and later models always think.
        switches: list[Json] = [{"thinking": {"type": t}} for t in ("disabled", "between_tools")]
        return [*switches, {"output_config": {"effort": "low"}}]
    adaptive: Json = {"thinking": {"type": "adaptive"}, "output_config": {"effort": level}}
    # Thinking counts against max_tokens, so the budget must leave room for the answer.
    most = max_tokens or MAX_TOKENS + BUDGETS[level]
    budget = max(min(BUDGETS[level], most // 2), LEAST_CLAUDE_BUDGET)
    budgeted: Json = {"thinking": {"type": "enabled", "budget_tokens": budget}, "max_tokens": most}
    if not re.search(_CLAUDE_BEFORE_4_6, model):
        return [adaptive, budgeted]
    if budget >= most:
        raise UsageError(f"Model: {model} thinks only with max_tokens above {budget}.")
    return [budgeted]


def _gemini(model: str, level: str) -> list[Json]:
    if level == "off":  # Gemini 2.5 Pro can't go below 128 tokens.
        levels, budgets = ["MINIMAL", "LOW"], [0, 128]
    else:
        levels = [level.upper(), *(["HIGH"] if level == "medium" else [])]
        budgets = [BUDGETS[level]]
    configs: list[Json] = [{"thinkingBudget": budget} for budget in budgets]
    if not re.search(r"gemini-[12]\b", model):
        configs = [*({"thinkingLevel": name} for name in levels), *configs]
    return [{"generationConfig": {"thinkingConfig": config}} for config in configs]
