"""OpenAPI's class hierarchies, which JSON Schema would misread.

A child is written as `allOf` its parent and its own fields, and a parent with a `discriminator`
stands for any of its children. Read literally, the two refer to each other for ever, and a closed
parent forbids its child's fields. So a child is merged into one object, and a parent into a union.
"""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from typing import Any

from callsheet.errors import UsageError
from callsheet.jsontext import Json
from callsheet.subschemas import UNIONS, children
from callsheet.tools.openapi.document import look_up, scalar

_MAX_PARTS = 64
_NOTES = {"description", "title", "nullable", "default", "example", "examples", "deprecated"}
_NOTES |= {"xml", "externalDocs", "readOnly", "writeOnly", "originalRef", "$schema"}
_MERGED = {"type", "properties", "required", "allOf", "$ref", "discriminator", *_NOTES}
_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")


class Inheritance:
    """One document's hierarchies. A schema is known by `id()`, since it may have many names."""

    def __init__(self, document: Json) -> None:
        self._document = document
        self._home = "#/definitions" if "swagger" in document else "#/components/schemas"
        # Keyed by a parent's id(). The value holds the parent, so that its id isn't reused.
        self._children: dict[int, tuple[Json, set[int]]] = {}

    def resolved(self, node: Json) -> Json | None:
        """A child as one object, or a parent as a union. None if `node` is neither."""
        if branches := self._branches(node):
            own = self.merged(node, base=True) if inherits(node) or "properties" in node else None
            return {**(own or _without_unions(node)), "anyOf": branches}
        if not inherits(node):
            return None
        parts = self._parts(node)
        fielded = [part for part in parts if "properties" in part or "required" in part]
        if len(fielded) > 1 or any(self._is_ancestor(part, parts) for part in parts):
            return self.merged(node)
        return None

    def merged(self, node: Any, base: bool = False) -> Json | None:
        """An object with all that it inherits. Rules that can't be merged stay under `allOf`.

        With `base`, its own children are left out.
        """
        parts = self._parts(node)
        if not parts or any(part.get("type", "object") != "object" for part in parts):
            return None
        properties: Json = {}
        whole = {key: node[key] for key in node if key in _NOTES or key.startswith("x-")}
        whole |= {"type": "object"} if any("type" in part for part in parts) else {}
        for part in parts:
            for name, field in (part.get("properties") or {}).items():
                both = properties.get(name, field) != field
                properties[name] = {"allOf": [properties[name], field]} if both else field
            if isinstance(part.get("required"), list):
                whole.setdefault("required", []).extend(part["required"])
            # Closing the object is left to the checks, which refuse unknown keys by default.
            whole |= {key: part[key] for key in _OTHER_KEYS if part.get(key, False) is not False}
            rest = {k: part[k] for k in part if k not in _MERGED and k not in _OTHER_KEYS}
            if (base and part is node) or self._is_ancestor(part, parts):
                rest = _without_unions(rest)
            elif branches := self._branches(part):
                rest = {**_without_unions(rest), "anyOf": branches}
            if any(not key.startswith("x-") for key in rest):
                whole.setdefault("allOf", []).append(rest)
        return {**whole, "properties": properties} if properties else whole

    def is_read_only(self, node: Any) -> bool:
        """Whether the service alone sets this property."""
        if isinstance(node, dict) and isinstance(node.get("readOnly"), bool):
            return bool(node["readOnly"])
        return any(part.get("readOnly") is True for part in self._parts(node))

    def _parts(self, node: Any) -> list[Json]:
        """The schemas that all apply where this one does. Too many count as none."""
        parts = [node] if isinstance(node, dict) else []
        for part in parts:
            inner = [look_up(self._document, str(part["$ref"]))] if "$ref" in part else []
            for other in [*inner, *children(part, {"allOf"})]:
                if isinstance(other, dict) and not any(other is seen for seen in parts):
                    parts.append(other)
                if len(parts) > _MAX_PARTS:
                    return []
        return parts

    def _is_ancestor(self, part: Json, parts: list[Json]) -> bool:
        """Whether `part` was reached through one of its own children."""
        if id(part) not in self._children:
            refs = [str(branch["$ref"]) for branch in self._variants(part) if "$ref" in branch]
            self._children[id(part)] = part, {id(look_up(self._document, ref)) for ref in refs}
        earlier = takewhile(lambda other: other is not part, parts)
        return not self._children[id(part)][1].isdisjoint(map(id, earlier))

    def _variants(self, node: Json) -> list[Json]:
        """What a schema may stand for: the branches that it lists, or else its family."""
        listed = [*children(node, {"oneOf"})] or [*children(node, {"anyOf"})]
        if listed or "discriminator" not in node:
            return listed
        family = self._families.get(id(node), [])
        return [{"$ref": ref} for ref in family] if len(family) > 1 else []

    def _branches(self, node: Json) -> list[Json]:
        """Each variant, with the value that tells the service which it is."""
        if not (rule := node.get("discriminator")):
            return []
        rule = rule if isinstance(rule, dict) else {"propertyName": rule}  # Swagger 2.0
        key = str(rule.get("propertyName"))
        tags: dict[str, list[Any]] = defaultdict(list)
        for tag, ref in (rule.get("mapping") or {}).items():
            tags[_name(ref)] += dict.fromkeys([tag, scalar(tag)])
        branches = []
        for branch in self._variants(node):
            name = _name(branch.get("$ref", ""))
            target = look_up(self._document, str(branch["$ref"])) if name else branch
            if target is node:  # The parent's own fields stand beside the union.
                branch = {"properties": {key: {"enum": tags.get(name, [name])}}}
            elif name and not self._has_tag(target, key):
                # Many documents omit a mapping that their service has. Without one, a child's name
                # is only suggested.
                value = {"enum": tags.get(name, [name])} if tags else {"example": name}
                branch = {"anyOf": [branch], "properties": {key: value}}
            branches.append(branch)
        return branches

    def _has_tag(self, node: Any, key: str) -> bool:
        fields = [(part.get("properties") or {}).get(key) for part in self._parts(node)]
        rules = [rule for field in fields for rule in self._parts(field)]
        return any("const" in rule or len(rule.get("enum") or ()) == 1 for rule in rules)

    @cached_property
    def _families(self) -> dict[int, list[str]]:
        """For each named schema, the `$ref`s of itself and of all that extend it."""
        families = defaultdict(list)
        named = {}
        with suppress(UsageError):  # It may name none.
            named = look_up(self._document, self._home)
        for name, node in named.items():
            if isinstance(node, dict) and node.keys() & {"allOf", "discriminator"}:
                with suppress(UsageError):  # A broken schema fails only the operations that use it.
                    for part in self._parts(node):
                        families[id(part)].append(f"{self._home}/{name}")
        return families


def inherits(node: Json) -> bool:
    return "allOf" in node or ("$ref" in node and "properties" in node)


def _without_unions(node: Json) -> Json:
    return {key: value for key, value in node.items() if key not in UNIONS}


def _name(ref: Any) -> str:
    return str(ref).rpartition("/")[2]
