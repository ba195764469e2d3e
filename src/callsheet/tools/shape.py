"""The one set of checks, for a tool's arguments and for typed answers.

Text is read (`jsonrepair.py`), fitted to the schema (`checks/coerce.py`), validated, and built into
a value. A valid call of a typed tool skips the fitting, and so runs no loop in Python.
"""

import copy
import logging
import re
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

import jiter
from msgspec import Struct

from callsheet.errors import ToolError, UsageError
from callsheet.jsonrepair import Unreadable, read, write
from callsheet.jsontext import Json, encode
from callsheet.subschemas import nodes
from callsheet.tools.checks.coerce import Fitting, Path, canonical, gaps, quote_decimals
from callsheet.tools.checks.schema import compile_schema, load
from callsheet.tools.checks.schema_walk import DECIMAL, Outline
from callsheet.tools.checks.wording import (
    MAX_FAULTS,
    clip,
    explain,
    is_quick_to_explain,
    sketch,
    tell,
)

if TYPE_CHECKING:
    from callsheet.tools.checks.plain import PlainBuilder
    from callsheet.tools.checks.typed import Builder

log = logging.getLogger("callsheet")

# A number that a float may change, or that has a shorter spelling: it is long, has an exponent, or
# has a fraction that ends in 0. A match inside a string only costs time.
_DELICATE = re.compile(r"[0-9](?:[0-9.]{15}|[eE]|\.[0-9]*+(?<=0))")


class Invalid(Struct, frozen=True):
    """Why a text was refused and what to send instead, in words for the model."""

    message: str


class Parsed(Struct, frozen=True):
    """A text that passed. `json` is the very same text unless there are repairs."""

    json: str
    value: Any
    repairs: tuple[str, ...] = ()


class Shape:
    """What a value must look like. Make one with `Shape.of`."""

    def __init__(
        self,
        schema: Json,
        builder: "Builder | PlainBuilder | None" = None,
        strict: bool = False,
        **options: Any,
    ) -> None:
        """`options` are for the validator of a schema that has no builder."""
        self._builder = builder
        self._strict = strict
        self._validator = compile_schema(schema, **builder.options if builder else options)
        self._root = Outline(schema).place([schema])
        self._has_decimals = builder is not None and DECIMAL in write(schema)
        self.schema = _unmarked(copy.deepcopy(schema)) if self._has_decimals else schema

    @staticmethod
    def of(kind: Any, *, strict: bool = False) -> "Shape":
        """The shape of a Python type, or of a raw JSON Schema.

        With `strict`, null for an optional key that can't be null means that it was left out.
        """
        try:
            if isinstance(kind, dict):
                return Shape(load(kind), strict=strict)
            try:
                hash(kind)
            except TypeError:
                return _of_type.__wrapped__(kind, "", strict)
            # The cache's key has the repr too. Unions are equal in any order, but pydantic heeds
            # the order.
            return _of_type(kind, repr(kind), strict)
        except UsageError as error:
            name = "This schema" if isinstance(kind, dict) else clip(repr(kind), 100)
            raise UsageError(f"{name} can't be used: {error}") from error.__cause__

    @cached_property
    def stored(self) -> Json:
        """The schema for a later check that won't have the Python type.

        A Decimal must be a number in it, since only the type can refuse text that is no number.
        """
        if not self._has_decimals:
            return self.schema
        schema = copy.deepcopy(self._root.outline.root)
        for node in [node for node in nodes(schema) if "anyOf" in node]:
            node["anyOf"] = [
                one for one in node["anyOf"] if DECIMAL not in one or one["type"] != "string"
            ]
        return _unmarked(schema)

    @property
    def has_validators(self) -> bool:
        """Whether its type checks more than `stored` says."""
        return getattr(self._builder, "has_validators", False)

    def validated(self, parsed: Parsed) -> str:
        """The JSON of a value as its validators left it, or as given if JSON can't say that."""
        try:
            return cast("Builder", self._builder).as_json(parsed.value)
        except ValueError:
            return parsed.json

    def pinned(self, parsed: Parsed) -> str:
        """A text that builds the same value again, or nothing if `parsed.json` does.

        A default such as `uuid4` would otherwise be made anew at each reading.
        """
        if not getattr(self._builder, "has_factories", False):
            return ""
        from callsheet.tools.checks.factories import with_made_values

        text = write(with_made_values(read(parsed.json)[1], parsed.value))
        return text if isinstance(self.check(text), Parsed) else ""

    @property
    def keys(self) -> list[str]:
        """The top-level keys that the schema names."""
        return list(self._root.whole.properties)

    def check(self, text: str) -> Parsed | Invalid:
        """Give the text's one valid reading, or say why there is none."""
        try:
            text, value, repairs = read(text)
            if self._builder and not self._is_delicate(text) and self._validator.is_valid(value):
                return self._build(text, text, repairs)
            return self._fit(text, value, repairs)
        except Unreadable as error:
            return Invalid(f"The JSON is unreadable: {error}. {self._advice}")
        except RecursionError:
            return Invalid(f"The JSON is nested too deeply. {self._advice}")

    def _is_delicate(self, text: str) -> bool:
        return self._has_decimals or _DELICATE.search(text) is not None

    def _fit(self, text: str, value: Any, repairs: tuple[str, ...]) -> Parsed | Invalid:
        fitting = Fitting(typed=self._builder is not None, strict=self._strict)
        value = fitting.fit(value, self._root)
        if fitting.faults or not self._validator.is_valid(value):
            if is_quick_to_explain(self._root.outline.root, value):
                others = list(islice(explain(self._validator.iter_errors(value)), MAX_FAULTS + 1))
            else:
                others = fitting.misfits
            return self._refuse(fitting.faults + others or [((), "does not fit the schema")])
        if fitting.repairs:
            text, repairs = write(value), tuple(dict.fromkeys((*repairs, *fitting.repairs)))
        exact = write(quote_decimals(value, self._root)) if self._has_decimals else text
        return self._build(text, exact, repairs)

    def _build(self, text: str, exact: str, repairs: tuple[str, ...]) -> Parsed | Invalid:
        if self._builder is None:
            try:
                return Parsed(text, jiter.from_json(exact.encode()), repairs)
            except ValueError:
                raise RecursionError from None
        try:
            value, faults = self._builder.build(exact)
        except ToolError as error:
            return Invalid(clip(str(error), 2000))
        except Exception as error:  # From a user's validator; its text may hold secrets.
            log.exception("A validator raised while a model's JSON was checked.")
            return self._refuse([((), f"could not be checked ({type(error).__name__})")])
        return self._refuse(faults) if faults else Parsed(text, value, repairs)

    def _refuse(self, faults: Iterable[tuple[Path, str]]) -> Invalid:
        return Invalid(f"{tell(faults)} {self._advice}")

    @cached_property
    def _advice(self) -> str:
        return f"Send {sketch(self._root)}."

    def shown(self, parsed: Parsed) -> str:
        """One spelling for all texts that mean the same, with the defaults filled in."""
        value = read(text := parsed.json)[1]
        if self._has_defaults and self._fill(value, lambda: True):
            if not self._passes(value):
                # Some default is no valid argument, like the None of `limit: int = None`.
                value = read(text)[1]
                self._fill(value, lambda: self._passes(value))
            text = write(value)
        if self._has_spellings or self._is_delicate(text):
            value = canonical(value, self._root, typed=self._builder is not None)
        return write(value, sort=True)

    @cached_property
    def _has_spellings(self) -> bool:
        return re.search(rb'"format"|"uniqueItems"', encode(self.schema)) is not None

    @cached_property
    def _has_defaults(self) -> bool:
        return b'"default"' in encode(self.schema)

    def _fill(self, value: Any, passes: Callable[[], bool]) -> bool:
        """Fill the gaps whose defaults pass, trying each default once. Say if there were any."""
        verdicts: dict[tuple[str, int], bool] = {}
        for holder, key, default in gaps(value, self._root):
            holder[key] = read(write(default))[1]
            if (key, id(default)) not in verdicts:
                verdicts[key, id(default)] = passes()
            if not verdicts[key, id(default)]:
                del holder[key]
        return bool(verdicts)

    def _passes(self, value: Any) -> bool:
        checked = self.check(write(value))
        return isinstance(checked, Parsed) and not checked.repairs


@lru_cache(maxsize=512)
def _of_type(kind: Any, spelling: str, strict: bool) -> Shape:
    from callsheet.tools.checks.typed import Builder

    builder = Builder(kind)
    return Shape(builder.schema, builder, strict)


def _unmarked(schema: Json) -> Json:
    for node in nodes(schema):
        node.pop(DECIMAL, None)
    return schema
