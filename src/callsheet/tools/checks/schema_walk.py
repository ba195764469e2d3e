"""What a schema says about one place in a value, seen through `$ref`, `allOf` and unions.

The validator alone decides what is valid. A `Place` answers what the validator can't: which keys
are known, which kinds of value could stand here, and what the defaults are. Where several branches
may apply, it allows what any of them allows.
"""

from functools import cached_property
from typing import Any

from callsheet.jsontext import Json
from callsheet.subschemas import KINDS, UNIONS, children, listed, listed_values
from callsheet.tools.checks.schema import compile_schema, resolve

DECIMAL = "x-decimal"  # marks the branches of a Decimal, and is never declared
_EVERY_KIND = frozenset(KINDS.values())
_ANYTHING: Json = {}
_CONDITIONAL = {"if", "then", "else", "dependentSchemas", "dependencies"}


class Outline:
    """A whole schema. It caches what is worked out about each subschema, by that one's `id()`."""

    def __init__(self, root: Json) -> None:
        self.root = root
        self._kinds: dict[int, frozenset[str]] = {}
        self._places: dict[tuple[int, ...], Place] = {}
        self._patterns: dict[str, Any] = {}

    def place(self, schemas: list[Any]) -> "Place":
        unique = {
            id(s): s for s in (_ANYTHING if s is True else s for s in schemas) if s is not False
        }
        key = tuple(unique)
        if (place := self._places.get(key)) is None:
            place = self._places[key] = Place(self, list(unique.values()))
        return place

    def together(self, schema: Json) -> list[Json]:
        """The schemas that hold whenever this one does."""
        found = [*schema.get("allOf", ())]
        if "$ref" in schema:
            found.append(resolve(self.root, schema["$ref"]))
        return [inner for inner in found if isinstance(inner, dict)]

    def kinds(self, schema: Json) -> frozenset[str]:
        """The kinds of JSON value that the schema might accept. A number may be an integer."""
        if (kinds := self._kinds.get(id(schema))) is None:
            kinds = _EVERY_KIND
            if named := schema.get("type"):
                kinds = frozenset(listed(named))
            kinds = _with_integers(kinds)
            if values := listed_values(schema):
                kinds &= _with_integers(frozenset(KINDS[type(value)] for value in values))
            for inner in self.together(schema):
                kinds &= self.kinds(inner)
            for union in _unions(schema):
                kinds &= frozenset().union(*map(self.kinds, union))
            self._kinds[id(schema)] = kinds
        return kinds

    def matches(self, pattern: str, key: str) -> bool:
        # Not `re`, which a caller's pattern could keep busy for ever.
        if pattern not in self._patterns:
            self._patterns[pattern] = compile_schema({"pattern": pattern})
        return bool(self._patterns[pattern].is_valid(key))


class Place:
    """One place in a value, with the schemas that may apply there."""

    def __init__(self, outline: Outline, schemas: list[Json]) -> None:
        self.outline = outline
        self.schemas = schemas
        self.kinds: frozenset[str] = frozenset().union(*map(outline.kinds, schemas))

    @cached_property
    def whole(self) -> "Layout":
        return Layout(self, None)

    def layout(self, value: Json | list[Any]) -> "Layout":
        """The keys or items of this object or array, by the branches that it could match."""
        return Layout(self, value) if self.whole.branches else self.whole

    @cached_property
    def types(self) -> set[str]:
        """The types that branches name. The two branches of a Decimal count as "decimal"."""
        named = ("decimal" if DECIMAL in part else part.get("type") for part in self.whole.parts)
        return {name for name in named if isinstance(name, str)}


class Layout:
    """The keys or items of a place."""

    def __init__(self, place: Place, value: Json | list[Any] | None) -> None:
        self._outline = place.outline
        self._value = value
        self._seen: dict[int, bool] = {}
        self._children: dict[str | int, Place] = {}
        self.parts: list[Json] = []
        self.branches = len(place.schemas) > 1
        self._listed = self._gather_any(place.schemas)
        self._value = None

    def _gather_any(self, union: list[Json]) -> bool:
        if self._value is not None:
            kind = KINDS[type(self._value)]
            union = [branch for branch in union if kind in self._outline.kinds(branch)]
            if len(union) > 1 and isinstance(self._value, dict):
                union = [branch for branch in union if self._may_be(branch, self._value)] or union
        lists_keys = [self._gather(branch) for branch in union]
        return bool(lists_keys) and all(lists_keys)

    def _gather(self, schema: Json) -> bool:
        """Collect the parts of a schema, and say whether it lists its keys."""
        if id(schema) not in self._seen:
            self.parts.append(schema)
            lists_keys = [self._gather(inner) for inner in self._outline.together(schema)]
            for union in _unions(schema):
                self.branches = True
                lists_keys.append(self._gather_any(union))
            self._seen[id(schema)] = "properties" in schema or any(lists_keys)
        return self._seen[id(schema)]

    def _may_be(self, schema: Json, value: Json) -> bool:
        """Whether the value could match a branch, going by its keys and its tag."""
        properties = schema.get("properties", {})
        if any(key not in value for key in schema.get("required", ())):
            return False
        closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
        for key, item in value.items():
            if closed and key not in properties:
                return False
            tags = listed_values(properties[key]) if isinstance(properties.get(key), dict) else None
            if tags and type(item) is str and type(tags[0]) is str and item not in tags:
                return False
        return all(self._may_be(inner, value) for inner in self._outline.together(schema))

    @cached_property
    def properties(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for part in self.parts:
            for key, schema in part.get("properties", {}).items():
                found.setdefault(key, []).append(schema)
        return found

    @cached_property
    def required(self) -> set[str]:
        return {key for part in self.parts for key in part.get("required", ())}

    @cached_property
    def defaults(self) -> Json:
        """The defaults that every branch agrees on."""
        found = {}
        for key, schemas in self.properties.items():
            parts = self._outline.place(schemas).whole.parts
            given = [s["default"] for s in schemas if isinstance(s, dict) and "default" in s]
            given = given or [part["default"] for part in parts if "default" in part]
            if given and given.count(given[0]) == len(given):
                found[key] = given[0]
        return found

    def member(self, key: str) -> Place | None:
        """The place of a key's value, or None if the key is unknown."""
        if key in self._children:
            return self._children[key]
        schemas = [*self.properties.get(key, ())]
        for part in self.parts:
            patterns = part.get("patternProperties", {})
            schemas += [patterns[p] for p in patterns if self._outline.matches(p, key)]
        schemas = schemas or self._extra(key)
        if not self._listed and (self.properties or not schemas):
            schemas.append(_ANYTHING)  # Some branch takes any object.
        if not schemas:
            return None
        place = self._outline.place(schemas)
        # Only declared keys are cached. A model can invent others without limit.
        if key in self.properties:
            self._children[key] = place
        return place

    def _extra(self, key: str) -> list[Any]:
        conditional = [inner for part in self.parts for inner in children(part, _CONDITIONAL)]
        named = self._outline.place(conditional).whole
        if key in named.properties:
            return [*named.properties[key]]
        keywords = ("additionalProperties", "unevaluatedProperties")
        extra = [
            part[k] for part in self.parts for k in keywords if part.get(k, False) is not False
        ]
        return extra or ([_ANYTHING] if key in self.required or key in named.required else [])

    def item(self, index: int) -> Place:
        index = min(index, self._prefix)
        if index not in self._children:
            schemas = []
            for part in self.parts:
                if index < len(part.get("prefixItems", ())):
                    schemas.append(part["prefixItems"][index])
                elif "items" in part:
                    schemas.append(part["items"])
                elif self.branches and part.get("type") == "array":
                    schemas.append(_ANYTHING)
            self._children[index] = self._outline.place(schemas or [_ANYTHING])
        return self._children[index]

    @cached_property
    def _prefix(self) -> int:
        return max((len(part.get("prefixItems", ())) for part in self.parts), default=0)


def _unions(schema: Json) -> list[list[Json]]:
    return [
        [_ANYTHING if branch is True else branch for branch in schema[k] if branch is not False]
        for k in UNIONS
        if k in schema
    ]


def _with_integers(kinds: frozenset[str]) -> frozenset[str]:
    return kinds | {"integer"} if "number" in kinds else kinds
