"""From a command line to an `Agent`: the one in the user's file, with the flags applied."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from callsheet.agent import Agent
from callsheet.cli.modules import agent_in, output_type
from callsheet.cli.sources import sources_of
from callsheet.errors import UsageError
from callsheet.journal.home import JOURNAL
from callsheet.models.model import Model
from callsheet.models.own_price import Price
from callsheet.tools.toolbox import Toolbox

NO_MODEL = (
    "There is no model. Pass --model or set CALLSHEET_MODEL: `local` needs no key; or "
    "deepseek:deepseek-flash, qwen:qwen3.7-plus, kimi:NAME, glm:NAME, openai:NAME, anthropic:NAME, "
    "gemini:NAME, ollama:NAME, or openai-chat:NAME with --base-url."
)


def load_agent(args: Namespace, *, needs_model: bool = True) -> Agent[Any]:
    agent = load_tools(args)
    runner = agent.runner
    limits = {"rounds": args.rounds, "run_seconds": args.timeout, "tool_seconds": args.tool_timeout}
    limits["cost"] = args.max_cost
    changes = {
        "model": _model(args, runner.model),
        "limits": replace(runner.limits, **{k: v for k, v in limits.items() if v is not None}),
        "journal": args.journal,
        "instructions": args.instructions,
        "code": args.code,
        "output": args.output and output_type(args.output),
    }
    if needs_model and not changes["model"]:
        raise UsageError(NO_MODEL)
    if args.guard not in (None, "on", "off"):  # The parser doesn't check a variable's value.
        raise UsageError(f"CALLSHEET_GUARD may be on or off, not {args.guard!r:.60}.")
    agent = agent.replace(guard=args.guard == "on") if args.guard else agent
    return agent.replace(**{name: value for name, value in changes.items() if value})


def load_tools(args: Namespace) -> Agent[Any]:
    sources = sources_of(args.sources)
    if not args.file and not sources:
        raise UsageError("Name a FILE.py with the tools, or give --mcp or --openapi.")
    may_be_empty = bool(sources or getattr(args, "output", None))
    agent = agent_in(args.file, may_be_empty=may_be_empty) if args.file else Agent()
    if not sources:
        return agent
    own = agent.runner.toolbox
    return agent.replace(toolbox=Toolbox([*own.tools.values(), *own.sources, *sources]))


def journalled(agent: Agent[Any], args: Namespace) -> Agent[Any]:
    """The agent with a journal that exists. A command that reads or decides never makes one."""
    if agent.runner.journal and not args.journal:
        return agent
    where = args.journal or str(JOURNAL)
    agent = agent.replace(journal=where)
    if "://" not in where and not Path(where).expanduser().exists():
        raise UsageError(f"There is no journal at {where}. Pass --journal, or --file FILE.py.")
    return agent


def _price(text: str) -> Price:
    try:
        amounts = [float(amount) for amount in text.split(",")]
    except ValueError:
        amounts = []
    if len(amounts) not in (2, 3):
        raise UsageError(f"--price takes IN,OUT or IN,OUT,CACHED, as in 0.4,1.6: not {text!r:.60}.")
    return Price(**dict(zip(("input", "output", "cached"), amounts, strict=False)))


def _model(args: Namespace, own: Model | None) -> Model | None:
    if name := args.model or (not own and os.environ.get("CALLSHEET_MODEL")):
        options = {"reasoning": args.reasoning, "price": args.price and _price(args.price)}
        return Model(name, base_url=args.base_url, calling=args.calling or "auto", **options)
    for flag in ("base-url", "calling", "reasoning", "price"):
        value = getattr(args, flag.replace("-", "_"))
        if own and value and value != os.environ.get(f"CALLSHEET_{flag.upper().replace('-', '_')}"):
            raise UsageError(f"The agent has its own model, so --{flag} needs --model too.")
    return own
