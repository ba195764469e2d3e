"""An agent's tools together with a few more that only one run has."""

from collections.abc import Iterable

from callsheet.context import Caller
from callsheet.tools.menu import Entry, Menu
from callsheet.tools.names import wire_names
from callsheet.tools.tool import Tool
from callsheet.tools.toolbox import Toolbox


class Extended(Toolbox):
    """An open toolbox and some added tools, which are declared however large the toolbox is."""

    def __init__(self, base: Toolbox, added: Iterable[Tool]) -> None:
        super().__init__(added)
        self._base = base
        wires = wire_names(self.tools, taken=taken_names(base))
        self._added = [Entry(self.tools[name], wire) for name, wire in wires.items()]
        self._extended: dict[Menu, Menu] = {}

    def _menu(self, caller: Caller | None) -> Menu:
        menu = self._base._menu(caller)
        if menu not in self._extended:
            self._extended[menu] = menu.extended(self._added)
        return self._extended[menu]

    @property
    def has_untrusted(self) -> bool:
        return super().has_untrusted or self._base.has_untrusted

    def is_client(self, name: str) -> bool:
        return self._base.is_client(name)


def taken_names(toolbox: Toolbox) -> set[str]:
    """Every name under which a model could call a tool of this toolbox."""
    own = {*toolbox._catalogue.named, *(toolbox._catalogue.fixed or ())}
    return own | taken_names(toolbox._base) if isinstance(toolbox, Extended) else own


def free_name(toolbox: Toolbox, name: str) -> str:
    """A name for one of callsheet's own tools. A user's tool keeps the name if it has it."""
    taken = taken_names(toolbox)
    while name in taken:
        name += "_"
    return name
