"""From a Python type to a JSON Schema and a builder of values, both pydantic's."""

import dataclasses
import re
import sys
import types
import typing
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jsonschema_rs
import typing_extensions
from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, NoDefault
from pydantic_core import SchemaError, ValidationError

from callsheet.errors import UsageError
from callsheet.jsontext import Json
from callsheet.subschemas import nodes
from callsheet.tools.checks.coerce import Path
from callsheet.tools.checks.schema import with_plain_root
from callsheet.tools.checks.schema_walk import DECIMAL
from callsheet.tools.functions import local_names


def _like(pattern: str) -> typing.Callable[[str], bool]:
    return lambda text: re.match(pattern, text) is not None


# pydantic judges these itself, and may accept a time with no offset. The formats only keep it
# from reading "2026" as seconds since 1970, or a bare date as midnight.
_VALIDATOR_OPTIONS: dict[str, Any] = {
    "formats": {
        "date-time": _like(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d"),
        "time": _like(r"\d\d:\d\d"),
        "duration": _like(r"[-+]?P"),
        "uri": _like(""),
        "email": _like(r"[^@]+@"),
    },
    # As in pydantic, \w matches Chinese.
    "pattern_options": jsonschema_rs.FancyRegexOptions(syntax="engine"),
}


_EMPTY_FACTORIES = (list, dict, set, frozenset, tuple, str, int)


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: Any) -> Json:
        number, *_ = super().decimal_schema(schema)["anyOf"]
        return {"anyOf": [number | {DECIMAL: True}, {"type": "string", DECIMAL: True}]}

    def get_default_value(self, schema: Any) -> Any:
        """Also give the default of a factory that can only ever make one value."""
        factory = schema.get("default_factory")
        if factory is None or schema.get("default_factory_takes_data"):
            return super().get_default_value(schema)
        if factory in _EMPTY_FACTORIES:
            return factory()
        if isinstance(factory, types.FunctionType):
            return NoDefault if factory.__code__.co_names or factory.__closure__ else factory()
        is_model = isinstance(factory, type) and issubclass(factory, BaseModel)
        return {} if is_model or dataclasses.is_dataclass(factory) else NoDefault


class Builder:
    """Makes values of a type from JSON that has passed `schema`.

    That schema is what refuses `true` for 1. pydantic's strict mode would add nothing, and refuses
    every date, enum and tuple that comes after a `mode="before"` validator.
    """

    options = _VALIDATOR_OPTIONS

    def __init__(self, kind: Any) -> None:
        try:
            names: dict[str, Any] = {}
            _prepare(kind, names, set())
            adapter = TypeAdapter(kind)
            adapter.rebuild(_types_namespace=names)  # It does nothing if no name was missing.
            schema = adapter.json_schema(schema_generator=_Generator)
        except (PydanticUserError, PydanticUndefinedAnnotation, SchemaError, TypeError) as error:
            cause = re.split(r"\. Set `|\n\n", str(error))[0].rstrip(".")
            raise UsageError(
                f"{cause}. Use JSON's types, dates, Decimal, enums, dataclasses, TypedDict or "
                "pydantic models."
            ) from error
        self._validate, self._adapter = adapter.validator.validate_json, adapter
        for node in nodes(schema):
            _close(node)
        self.schema = with_plain_root(schema)

    def build(self, text: str) -> tuple[Any, list[tuple[Path, str]]]:
        try:
            return self._validate(text), []
        except ValidationError as error:
            found = error.errors(include_url=False, include_input=False, include_context=False)
            return None, [(fault["loc"], f"is wrong: {fault['msg']}") for fault in found]

    def as_json(self, value: Any) -> str:
        """A built value as JSON, with the keys that it was given."""
        options: Any = {"by_alias": True, "exclude_unset": True, "round_trip": True}
        return self._adapter.dump_json(value, warnings=False, **options).decode()

    @cached_property
    def has_validators(self) -> bool:
        """Whether the type checks more than its JSON Schema says."""
        return any(map(_is_validator, _core_nodes(self._adapter.core_schema)))

    @cached_property
    def has_factories(self) -> bool:
        """Whether a default may differ each time that a value is built."""
        factories = (node.get("default_factory") for node in _core_nodes(self._adapter.core_schema))
        return any(callable(one) and one not in _EMPTY_FACTORIES for one in factories)


def _core_nodes(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        if isinstance(schema.get("type"), str):
            yield schema
            schema = {k: v for k, v in schema.items() if k not in ("serialization", "default")}
        schema = list(schema.values())
    for inner in schema if isinstance(schema, list | tuple) else ():
        yield from _core_nodes(inner)


def _is_validator(node: dict[str, Any]) -> bool:
    """pydantic's own functions don't count, since they stand behind a `format` or a bound."""
    if node["type"].startswith("function-") and isinstance(node.get("function"), dict):
        function = node["function"]["function"]
        module = getattr(getattr(function, "func", function), "__module__", None)
        return not str(module).startswith("pydantic")
    return any(node.get(key) for key in ("post_init", "custom_init", "tz_constraint", "now_op"))


def _close(schema: Json) -> None:
    """Tell the model and the validator that no other keys are taken. Titles only cost tokens."""
    schema.pop("title", None)
    if schema.get("writeOnly"):
        # A secret's default is shown as stars, which a model would send back.
        schema.pop("default", None)
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    if "discriminator" in schema and "oneOf" in schema:
        del schema["discriminator"]
        schema["anyOf"] = schema.pop("oneOf")


def _prepare(kind: Any, names: dict[str, Any], seen: set[int]) -> None:
    """Gather the local `names` that the classes within a type may refer to.

    Before Python 3.12, pydantic refuses `typing.TypedDict`. So each such class is also given a twin
    from `typing_extensions`, which pydantic takes.
    """
    for argument in typing.get_args(kind):
        _prepare(argument, names, seen)
    kind = typing.get_origin(kind) or kind
    if not isinstance(kind, type) or id(kind) in seen:
        return
    seen.add(id(kind))
    if not (issubclass(kind, dict | tuple) or dataclasses.is_dataclass(kind)):
        return
    local = local_names(kind) if "<locals>" in kind.__qualname__ else {}
    names |= local
    try:
        hints = typing.get_type_hints(
            kind, localns=local | {kind.__name__: kind}, include_extras=True
        )
    except NameError:
        return  # pydantic looks further, and names what is missing.
    is_refused = sys.version_info < (3, 12) and typing.is_typeddict(kind)
    if is_refused and not hasattr(kind, "__get_pydantic_core_schema__"):
        _attach_twin(kind, hints)
    for hint in hints.values():
        _prepare(hint, names, seen)


def _attach_twin(kind: Any, hints: dict[str, Any]) -> None:
    generic: Any = typing.Generic
    parameters = getattr(kind, "__parameters__", ())
    bases = (typing_extensions.TypedDict, *([generic[parameters]] if parameters else []))
    kept = {name: value for name, value in vars(kind).items() if name.startswith("__pydantic")}
    body = {"__annotations__": hints, "__doc__": kind.__doc__, "__module__": kind.__module__}
    twin: Any = types.new_class(kind.__name__, bases, exec_body=lambda ns: ns.update(body | kept))
    twin.__required_keys__ = kind.__required_keys__

    def core_schema(source: Any, handler: Any) -> Any:
        arguments = typing.get_args(source)
        return handler.generate_schema(twin[arguments] if arguments else twin)

    kind.__get_pydantic_core_schema__ = staticmethod(core_schema)
