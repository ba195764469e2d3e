"""The code that runs in the sandbox ahead of a script, and defines the tools that it names.

A call can reach callsheet in two ways. In general it takes two exchanges with the worker: one for
the call, and one that shows what else the script awaits with it. A script that awaits each call by
itself needs only one, which `NOW` makes.
"""

import builtins
import keyword
import re
from collections.abc import Mapping

from callsheet.run.scripts.signatures import Function

PRELUDE_FILE = "<python-input-0>"  # as a traceback names it
PREFIX = "_callsheet_"  # of every name that is made up here
# These are callsheet's functions. `PLAN` notes a write, `ASK` asks for a planned one, and `NOW`
# makes a call and gives its result.
PLAN, ASK, NOW = f"{PREFIX}plan", f"{PREFIX}ask", f"{PREFIX}now"
UNAWAITED = f"{PREFIX}unawaited"  # by tool: how many calls were made and have not reached `NOW`
CONCURRENT = frozenset({"gather", "create_task", "wait"})  # all that Monty's asyncio has for that

# Monty has no exception classes of one's own, so `ToolError` is another name for a built-in one.
_ALWAYS = f"""\
import asyncio, json
ToolError = RuntimeError
{UNAWAITED} = {{}}
"""
_AWAITED_ALONE = f"""
async def {PREFIX}call(name, args, kwargs):
    {UNAWAITED}[name] -= 1
    return {NOW}(name, *args, **kwargs)
def {PREFIX}count(name, args, kwargs):
    {UNAWAITED}[name] = {UNAWAITED}.get(name, 0) + 1
    return {PREFIX}call(name, args, kwargs)
"""
# Monty asks for every call that has been written out as soon as the script awaits any one. So a
# write is a real coroutine in the script: calling it only plans it, and awaiting it asks for it.
_AWAITED_WRITE = f"""
async def {PREFIX}write(number): return await {ASK}(number)
"""


def prelude_for(code: str, functions: Mapping[str, Function]) -> str:
    words = re.findall(r"\w+", code)
    mentions = [word for word in words if word in functions]
    awaited = [name for name in re.findall(r"\bawait +(\w+)\(", code) if name in functions]
    names = sorted(set(mentions))
    # This is a guess from the text, so both ways must be right for any script.
    if awaited == mentions and CONCURRENT.isdisjoint(words):
        shared = _AWAITED_ALONE
        bodies = {name: f"{PREFIX}count({name!r}, args, kwargs)" for name in names}
    else:
        shared = _AWAITED_WRITE
        writes = (name for name in names if not functions[name].tool.read_only)
        bodies = {name: f"{PREFIX}write({PLAN}({name!r}, *args, **kwargs))" for name in writes}
    tools = (f"def {name}(*args, **kwargs): return {body}\n" for name, body in bodies.items())
    return _ALWAYS + _shadowable(code) + shared + "".join(tools)


def _shadowable(code: str) -> str:
    """Code that makes a global of each built-in name that the script uses for a loop's variable.

    Monty 1.7 reads the built-in `id` in `[f(id) for id in ids]`, unless `id` is a global.
    """
    targets = re.findall(r"\bfor\b([\w\s,()\[\]*]{1,200}?)\bin\b", code)
    names = set(re.findall(r"\w+", " ".join(targets))).intersection(dir(builtins))
    names -= set(keyword.kwlist)
    return "".join(f"\ntry: {name} = {name}\nexcept NameError: pass" for name in sorted(names))
