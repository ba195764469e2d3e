"""Finds the names that a module imports only under `if TYPE_CHECKING:`.

Linters move there whatever is used only in annotations, such as the class that a tool returns.
"""

import ast
import inspect
import sys
from contextlib import suppress
from functools import cache
from typing import Any


@cache
def imported_for_typing(module_name: str, name: str) -> dict[str, Any]:
    """Make that one import, and give the name with its value. It is empty if that fails."""
    with suppress(Exception):
        module = sys.modules[module_name]
        names = {"__package__": module.__package__}
        guarded = _guarded(ast.parse(inspect.getsource(module)))
        imports = ast.Module([one for one in guarded if _keep(one, name)], [])
        exec(compile(imports, module_name, "exec"), names)
        return {name: names[name]}
    return {}


def _guarded(module: ast.Module) -> list[ast.Import | ast.ImportFrom]:
    blocks = (one for one in module.body if isinstance(one, ast.If))
    return [
        statement
        for block in blocks
        if ast.unparse(block.test).endswith("TYPE_CHECKING")
        for statement in block.body
        if isinstance(statement, ast.Import | ast.ImportFrom)
    ]


def _keep(statement: ast.Import | ast.ImportFrom, name: str) -> bool:
    """Take every other name out of an import, and say whether anything is left of it."""
    statement.names = [
        one for one in statement.names if (one.asname or one.name.partition(".")[0]) == name
    ]
    return bool(statement.names)
