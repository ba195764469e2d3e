"""Imports a user's file or module, and finds the agent, the tools or a type in it."""

import inspect
import sys
from contextlib import redirect_stdout
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from callsheet.agent import Agent
from callsheet.cli.terminal import explain
from callsheet.errors import UsageError
from callsheet.tools.source import Source
from callsheet.tools.tool import Tool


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
    """Whether the value is a tool of this module. An imported one must be in `__all__`."""
    if not isinstance(value, Tool):
        return isinstance(value, Source)
    home = sys.modules.get(getattr(value.fn, "__module__", ""), module)
    imported = home is not module and any(value is other for other in vars(home).values())
    return not imported or name in getattr(module, "__all__", ())


def _is_public_function(module: ModuleType, name: str, value: Any) -> bool:
    public = name in getattr(module, "__all__", [name]) and name != "main" and name[0] != "_"
    defined_here = callable(value) and getattr(value, "__module__", None) == module.__name__
    return public and defined_here and inspect.isfunction(inspect.unwrap(value))


def output_type(target: str) -> Any:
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
    """Import a file under its own name, unless another module has that, as for `json.py`."""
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
