"""The code that runs in the sandbox ahead of a script, and defines the tools that it names.

Monty would make a call as soon as the script awaits any other. So each tool is a real coroutine in
the script, which reaches callsheet only when it is itself awaited.

In general a call then takes two exchanges with the worker: one for the call, and one that shows
what else the script awaits with it. A script that awaits each call by itself needs only one.
"""

import builtins
import keyword
import re
from collections.abc import Mapping

from callsheet.run.scripts.signatures import Function

PRELUDE_FILE = "<python-input-0>"  # as a traceback names it
PREFIX = "_callsheet_"  # of every name that is made up here
# These two are callsheet's. `ASK` gives a future of a call's result, and `NOW` the result itself.
ASK, NOW = f"{PREFIX}ask", f"{PREFIX}now"
UNAWAITED = f"{PREFIX}unawaited"  # by tool: how many of its calls have not been awaited
CONCURRENT = frozenset({"gather", "create_task", "wait"})  # all that Monty's asyncio has for that
NOT_AWAITED = "An argument holds a coroutine that was not awaited."

# Monty has no exception classes of one's own, so `ToolError` is another name for a built-in one.
# It sends an object that is no data as its `repr`, which only the sandbox can tell from text.
_SHARED = f"""
import asyncio, json
ToolError = RuntimeError
{UNAWAITED} = {{}}
{PREFIX}scalars = {{
    "NoneType", "bool", "int", "float", "str", "bytes",
    "Decimal", "date", "datetime", "time", "timedelta", "PosixPath",
}}

# The defaults keep the built-ins at hand, since a script may use their names for its own variables.
def {PREFIX}data(value, type=type, isinstance=isinstance, dict=dict, tuple=tuple, iter=iter,
                 sorted=sorted, Exception=Exception):
    kind = type(value).__name__
    if kind in {PREFIX}scalars or isinstance(value, Exception):
        return value
    if isinstance(value, dict):
        return {{
            key if isinstance(key, tuple) else {PREFIX}data(key): {PREFIX}data(item)
            for key, item in value.items()
        }}
    if kind in ("coroutine", "Task"):
        raise TypeError({NOT_AWAITED!r})
    try:
        items = iter(value)
    except TypeError:
        raise TypeError("A tool takes only JSON values: no function, class or object.")
    items = [{PREFIX}data(item) for item in items]
    try:
        return sorted(items) if kind in ("set", "frozenset") else items
    except TypeError:
        return items

def {PREFIX}call(name, args, kwargs, type=type):
    for value in [*args, *kwargs.values()]:
        if type(value).__name__ not in {PREFIX}scalars:
            args, kwargs = {PREFIX}data(args), {PREFIX}data(kwargs)
            break
    {UNAWAITED}[name] = {UNAWAITED}.get(name, 0) + 1
    return {PREFIX}awaited(name, args, kwargs)
"""
_AWAITED = """
async def {prefix}awaited(name, args, kwargs):
    {unawaited}[name] -= 1
    return {asking}(name, args, kwargs)
"""


def prelude_for(code: str, functions: Mapping[str, Function]) -> str:
    words = re.findall(r"\w+", code)
    mentions = [word for word in words if word in functions]
    awaited = [name for name in re.findall(r"\bawait +(\w+)\(", code) if name in functions]
    # This is a guess from the text, so both ways must be right for any script.
    one_by_one = awaited == mentions and CONCURRENT.isdisjoint(words)
    asking = NOW if one_by_one else f"await {ASK}"
    awaiting = _AWAITED.format(prefix=PREFIX, unawaited=UNAWAITED, asking=asking)
    tools = (
        f"def {name}(*args, **kwargs): return {PREFIX}call({name!r}, args, kwargs)\n"
        for name in sorted(set(mentions))
    )
    return _SHARED + awaiting + "".join(tools) + _shadowable(code)


def _shadowable(code: str) -> str:
    """Code that makes a global of each built-in name that the script uses for a loop's variable.

    Monty 1.7 reads the built-in `id` in `[f(id) for id in ids]`, unless `id` is a global.
    """
    targets = re.findall(r"\bfor\b([\w\s,()\[\]*]{1,200}?)\bin\b", code)
    names = set(re.findall(r"\w+", " ".join(targets))).intersection(dir(builtins))
    names -= set(keyword.kwlist)
    return "".join(f"\ntry: {name} = {name}\nexcept NameError: pass" for name in sorted(names))
