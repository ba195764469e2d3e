"""From a command line to an `Agent`: imports the user's file, and applies the flags."""

import inspect
import os
import sys
from argparse import Namespace
from collections import defaultdict
from contextlib import redirect_stdout
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from callsheet.agent import Agent
from callsheet.cli.terminal import explain
from callsheet.errors import UsageError
from callsheet.models.model import Model
from callsheet.tools.source import Source
from callsheet.tools.tool import Tool
from callsheet.tools.toolbox import Toolbox

SOURCES = ("--mcp", "--openapi")
NO_MODEL = (
    "There is no model. Pass --model or set CALLSHEET_MODEL: `local` needs no key; or "
    "deepseek:deepseek-chat, qwen:qwen-plus, kimi:NAME, glm:NAME, openai:NAME, anthropic:NAME, "
    "gemini:NAME, ollama:NAME, or openai-chat:NAME with --base-url."
)


def load_agent(args: Namespace, *, needs_model: bool = True) -> Agent[Any]:
    agent = load_tools(args)
    runner = agent.runner
    limits = {"rounds": args.rounds, "run_seconds": args.timeout, "tool_seconds": args.tool_timeout}
    changes = {
        "model": _model(args, runner.model),
        "limits": replace(runner.limits, **{k: v for k, v in limits.items() if v is not None}),
        "journal": args.journal,
        "instructions": args.instructions,
        "output": args.output and _output_type(args.output),
    }
    if needs_model and not changes["model"]:
        raise UsageError(NO_MODEL)
    return agent.replace(**{name: value for name, value in changes.items() if value})


def load_tools(args: Namespace) -> Agent[Any]:
    sources = _sources(args.sources)
    if not args.file and not sources:
        raise UsageError("Name a FILE.py with the tools, or give --mcp or --openapi.")
    may_be_empty = bool(sources or getattr(args, "output", None))
    agent = agent_in(args.file, may_be_empty=may_be_empty) if args.file else Agent()
    if not sources:
        return agent
    own = agent.runner.toolbox
    return agent.replace(toolbox=Toolbox([*own.tools.values(), *own.sources, *sources]))


def agent_in(target: str, *, may_be_empty: bool = False) -> Agent[Any]:
    """The file's `Agent`, else its marked tools, else the public functions that it defines."""
    module, name = _find(target)
    if name:
        found = _attribute(module, name)
        if isinstance(found, Agent):
            return found
        return Agent(tools=found if isinstance(found, list | tuple) else [found])
    values = {id(value): (key, value) for key, value in vars(module).items()}.values()
    agents = {key: value for key, value in values if isinstance(value, Agent)}
    if len(agents) > 1:
        raise UsageError(f"{target} has several agents. Pick one: {target}:{'|'.join(agents)}")
    if agents:
        return next(iter(agents.values()))
    tools = [value for key, value in values if _is_marked(module, key, value)] or [
        value for key, value in values if _is_public_function(module, key, value)
    ]
    if not tools and not may_be_empty:
        raise UsageError(
            f"{target} has no Agent, and defines no @tool and no public function. "
            "To use imported ones, write Agent(tools=[...]) in it."
        )
    return Agent(tools=tools)


def _is_marked(module: ModuleType, name: str, value: Any) -> bool:
    """A tool that another module marked was only imported, unless `__all__` names it."""
    if not isinstance(value, Tool):
        return isinstance(value, Source)
    home = sys.modules.get(getattr(value.fn, "__module__", ""), module)
    imported = home is not module and any(value is other for other in vars(home).values())
    return not imported or name in getattr(module, "__all__", ())


def _is_public_function(module: ModuleType, name: str, value: Any) -> bool:
    public = name in getattr(module, "__all__", [name]) and name != "main" and name[0] != "_"
    defined_here = callable(value) and getattr(value, "__module__", None) == module.__name__
    return public and defined_here and inspect.isfunction(inspect.unwrap(value))


def _model(args: Namespace, own: Model | None) -> Model | None:
    if name := args.model or (not own and os.environ.get("CALLSHEET_MODEL")):
        return Model(name, base_url=args.base_url, calling=args.calling or "auto")
    for flag, value in (("base-url", args.base_url), ("calling", args.calling)):
        if own and value and value != os.environ.get(f"CALLSHEET_{flag.upper().replace('-', '_')}"):
            raise UsageError(f"The agent has its own model, so --{flag} needs --model too.")
    return own


def _sources(flags: list[tuple[str, str]]) -> list[Source]:
    """An option belongs to the source before it, so that no server gets another's key."""
    named = [pair for pair in flags if pair[0] in SOURCES]
    if len(named) == 1:
        flags = sorted(flags, key=lambda pair: pair[0] not in SOURCES)
    groups: list[defaultdict[str, list[str]]] = []
    for flag, value in flags:
        if flag in SOURCES:
            groups.append(defaultdict(list))
        elif not groups:
            raise UsageError(f"Put {flag} after the --mcp or --openapi that it is for.")
        groups[-1][flag].append(value)
    return [_source(group) for group in groups]


def _source(given: defaultdict[str, list[str]]) -> Source:
    if not all(":" in header for header in given["--header"]):
        raise UsageError("Write a header as --header 'Name: value'.")
    pairs = (header.split(":", 1) for header in given["--header"])
    options: dict[str, Any] = {
        "headers": {name.strip(): value.strip() for name, value in pairs} or None,
        "include": given["--include"] or None,
    }
    if given["--openapi"]:
        from callsheet.tools.openapi import openapi

        return openapi(given["--openapi"][0], base_url=[None, *given["--api-url"]][-1], **options)
    if given["--api-url"]:
        raise UsageError("Put --api-url after the --openapi that it is for.")
    from callsheet.tools.mcp import mcp

    return mcp(given["--mcp"][0], **options)


def _output_type(target: str) -> Any:
    if target == "dict":
        return dict
    module, name = _find(target) if ":" in target else (None, "")
    if not module or not name:
        raise UsageError(f"--output takes module:Type, FILE.py:Type or dict, not {target!r}.")
    return _attribute(module, name)


def _attribute(module: ModuleType, name: str) -> Any:
    if not hasattr(module, name):
        raise UsageError(f"{module.__file__} has nothing named {name!r}.")
    return getattr(module, name)


def _find(target: str) -> tuple[ModuleType, str]:
    """The module that a target names, and the name after its colon."""
    place, _, name = target.rpartition(":")
    if not place or not name.isidentifier():
        place, name = target, ""
    path = Path(place)
    is_file = path.suffix == ".py" or path.is_file()
    if is_file and not path.is_file():
        raise UsageError(f"There is no file {place}.")
    if not is_file and not all(part.isidentifier() for part in place.split(".")):
        raise UsageError(f"{place!r:.80} is neither a Python file nor a module's name.")
    for folder in (Path.cwd(), *([path.resolve().parent] if is_file else [])):
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
    try:
        with redirect_stdout(sys.stderr):  # What the file prints is no part of our output.
            return _import_file(path.resolve()) if is_file else import_module(place), name
    except (Exception, SystemExit) as error:
        raise UsageError(f"{place} can't be loaded: {explain(error)}") from None


def _import_file(path: Path) -> ModuleType:
    """Under its own name, unless another module has that, as for a file called `json.py`."""
    name = path.stem if path.stem.isidentifier() else "_tools"
    spec = None if name == "__main__" else find_spec(name)
    if spec and spec.origin == str(path):
        return import_module(name)
    name = f"_callsheet_{name}"
    if getattr(sys.modules.get(name), "__file__", None) != str(path):
        loader = SourceFileLoader(name, str(path))
        spec = spec_from_loader(name, loader)
        assert spec
        loader.exec_module(sys.modules.setdefault(name, module_from_spec(spec)))
    return sys.modules[name]
