"""A document's operations, and for each its tool's parameters and where every argument goes."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from callsheet.errors import UsageError
from callsheet.jsontext import Json
from callsheet.subschemas import rewrite
from callsheet.tools.openapi.document import resolve
from callsheet.tools.openapi.request import BODY, FORM, MULTIPART, VARIABLE, Endpoint, Slot
from callsheet.tools.openapi.schemas import Schemas
from callsheet.tools.remote.credentials import SECRET_NAME

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace", "query")
# Headers that frame a request, route it or say who sent it are never the model's to choose.
_RESERVED_HEADER = re.compile(
    r"accept(-encoding)?|content-(type|length)|transfer-encoding|connection|host|cookie|forwarded"
    r"|x-forwarded-.*|x-(original|rewrite)-ur[il]|x-(http-)?method(-override)?"
    r"|.*authorization|.*(api[-_]?key|(access|auth)[-_]?token)|(x-)?token"
)
# A model might use one key for two writes, so that the service drops the second, or a new key for
# each try of one write, so that the ledger sees no repeat. So callsheet fills this header itself.
_IDEMPOTENCY_HEADER = re.compile(r"(.*[-_])?idempotency[-_]?(key|token)")
_FILE_NOTE = "file:NAME for a file of this conversation, or else the content as text. Not a path."
_COLLECTION_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
# Routers' own spellings of a variable: `:id`, `{id:[0-9]+}`, `{id+}`, `{+id}` and `{*id}`.
_ROUTER_VARIABLE = re.compile(r"(?<=/):(\w+)|\{[+*]?([^{}:/?]+?)[+*]?(?::(?:[^{}]|\{[^{}]*\})*)?\}")


@dataclass(slots=True)
class Operation:
    name: str
    method: str
    path: str
    node: Json
    item: Json  # the path's own entry

    @property
    def description(self) -> str:
        texts = (str(self.node.get(key) or "").strip() for key in ("summary", "description"))
        notes = [f"{self.method} {self.path}", *map(str, self.node.get("tags") or ())]
        notes += ["deprecated"] if self.node.get("deprecated") else []
        return "\n".join([*dict.fromkeys(filter(None, texts)), f"({'; '.join(notes)})"])


def operations(document: Json, skipped: list[tuple[str, str]]) -> Iterator[Operation]:
    taken: set[str] = set()
    for path, item in document["paths"].items():
        try:
            item = {} if path.startswith("x-") else resolve(document, item)
        except UsageError as error:
            skipped.append((path, str(error)))
            continue
        for method, node in item.items() if isinstance(item, dict) else ():
            if method.lower() in _METHODS and isinstance(node, dict):
                plain = _ROUTER_VARIABLE.sub(lambda found: f"{{{found[1] or found[2]}}}", path)
                made = "_".join(re.findall(r"[^\W_]+", method + "/" + plain.replace("{", "by/")))
                name = str(node.get("operationId") or "").strip() or made
                name = made if name in taken else name
                while name in taken:
                    name += f"_{len(taken)}"
                taken.add(name)
                yield Operation(name, method.upper(), plain, node, item)


@dataclass(slots=True)
class _Draft:
    """One tool's parameters, as they are gathered."""

    endpoint: Endpoint
    properties: Json = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    uses: list[str] = field(default_factory=list)


class Importer:
    """`given` names the user's headers, which the model is then not asked for."""

    def __init__(self, document: Json, given: Collection[str]) -> None:
        self._document = document
        self._given = given
        self._schemas = Schemas(document)

    def describe(self, operation: Operation) -> tuple[Json, Endpoint]:
        draft = _Draft(Endpoint(operation.method, operation.path, self._api_keys()))
        listed = [
            *(operation.item.get("parameters") or ()),
            *(operation.node.get("parameters") or ()),
        ]
        resolved = (resolve(self._document, parameter) for parameter in listed)
        parameters = {(p["in"], str(p["name"])): p for p in resolved}
        for place, name in parameters:
            if place not in ("path", "query", "header", "cookie", "body", "formData"):
                raise UsageError(f'The parameter {name!r} is "in" {place!r}, which is no place.')
        # The path says which of its parameters exist; documents forget or misname them.
        for name in dict.fromkeys(VARIABLE.findall(draft.endpoint.path)):
            parameter = parameters.get(("path", name), {"type": ["string", "integer"]})
            self._add_parameter(draft, "path", name, {**parameter, "required": True})
        for (place, name), parameter in parameters.items():
            if place in ("query", "header", "cookie") and self._is_argument(draft, place, name):
                self._add_parameter(draft, place, name, parameter)
        if body := operation.node.get("requestBody") or self._swagger_body(operation, parameters):
            self._add_body(draft, resolve(self._document, body))
        schema: Json = {
            "type": "object",
            "properties": draft.properties,
            "required": draft.required,
        }
        if draft.uses:
            schema["$defs"] = self._schemas.definitions(draft.uses)
        # In a PATCH, a field that is left out keeps its value, so no default applies.
        if operation.method == "PATCH":
            slots = draft.endpoint.slots
            kept = {n: s for n, s in draft.properties.items() if slots[n].place not in BODY}
            schema = rewrite(schema, _without_default)
            schema["properties"] |= kept
        return schema, draft.endpoint

    def _api_keys(self) -> list[tuple[str, str]]:
        """The place and name of each key that the document's security schemes ask for."""
        components = self._document.get("components") or {}
        schemes = components.get("securitySchemes") or self._document.get("securityDefinitions")
        local = (s for s in (schemes or {}).values() if isinstance(s, dict))
        local = (s for s in local if str(s.get("$ref", "#")).startswith("#"))
        keys = [key for s in local if "name" in (key := resolve(self._document, s))]
        return [(str(key.get("in")), str(key["name"])) for key in keys]

    def _is_argument(self, draft: _Draft, place: str, name: str) -> bool:
        keys, lower = draft.endpoint.keys, name.lower()
        if any(place == where and lower == key.lower() for where, key in keys):
            return False
        if place == "header" and _IDEMPOTENCY_HEADER.fullmatch(lower):
            draft.endpoint.idempotency_header = lower
            return False
        if place == "header":
            return lower not in self._given and not _RESERVED_HEADER.fullmatch(lower)
        if lower in self._given and SECRET_NAME.search(name):
            keys.append((place, name))
            return False
        return place != "query" or name not in draft.endpoint.fixed

    def _add_parameter(self, draft: _Draft, place: str, name: str, parameter: Json) -> None:
        slot = _slot(place, name, parameter)
        if "content" in parameter:
            media, entry = next(iter(parameter["content"].items()))
            slot.json, schema = "json" in media, entry.get("schema")
        else:
            schema = parameter.get("schema", parameter)  # Swagger 2.0 mixes the two together.
        if "swagger" in self._document:
            _use_collection_format(slot, parameter)
        self._add(draft, slot, schema, _is_required(parameter), parameter.get("description"))

    def _swagger_body(self, operation: Operation, parameters: dict[tuple[str, str], Json]) -> Json:
        """Swagger 2.0's body or form parameters, as OpenAPI 3's request body."""
        consumes = operation.node.get("consumes") or self._document.get("consumes") or ()
        form = {name: p for (place, name), p in parameters.items() if place == "formData"}
        if form:
            files = any(p.get("type") == "file" for p in form.values())
            media = MULTIPART if files or (MULTIPART in consumes and FORM not in consumes) else FORM
            required = [name for name, p in form.items() if _is_required(p)]
            schema = {"properties": form, "required": required}
            return {"content": {media: {"schema": schema}}, "required": True}
        for (place, _), body in parameters.items():
            if place == "body":
                return {**body, "content": dict.fromkeys(consumes or ["application/json"], body)}
        return {}

    def _add_body(self, draft: _Draft, body: Json) -> None:
        if not body.get("content"):
            return
        media = min(body["content"], key=_preference)
        entry = body["content"][media] or {}
        endpoint, schema = draft.endpoint, entry.get("schema")
        fields, required = self._fields(schema)
        rank, binary = _preference(media), self._is_file(schema)
        endpoint.encoding = "text" if binary else ("json", "json", FORM, MULTIPART, "text")[rank]
        endpoint.media = media
        if "*" in media:
            endpoint.media = "application/octet-stream" if binary else "application/json"
        if endpoint.encoding == "text":
            is_file = binary or not endpoint.media.startswith("text/")
            about = f"The body, as {endpoint.media}" + (f": {_FILE_NOTE}" if is_file else " text.")
            schema = {"type": "string", "description": about}
        elif fields:
            endpoint.needs_body = _is_required(body) or endpoint.method in ("POST", "PUT", "PATCH")
            for name, node in fields.items():
                if self._schemas.inheritance.is_read_only(node):
                    continue
                target = resolve(self._document, node)
                slot = _slot("body", name, (entry.get("encoding") or {}).get(name) or {})
                if "swagger" in self._document and isinstance(target, dict):
                    _use_collection_format(slot, target)
                slot.file = endpoint.encoding == MULTIPART and self._is_file(target)
                if slot.file:
                    about = f"{target.get('description') or ''} {_FILE_NOTE}".strip()
                    node = {**target, "description": about}
                self._add(draft, slot, node, name in required)
            return
        elif endpoint.encoding != "json":
            schema = {"type": "object", **(schema or {})}
        slot = Slot("whole", "body", file=endpoint.encoding == "text")
        self._add(draft, slot, schema, _is_required(body), body.get("description"))

    def _fields(self, schema: Any) -> tuple[Json, set[str]]:
        """The properties and required names of an object, if they are all that there is to it."""
        whole = self._schemas.inheritance.merged(schema) or {}
        if whole.keys() & {"allOf", "additionalProperties", "unevaluatedProperties"}:
            return {}, set()
        return whole.get("properties", {}), set(map(str, whole.get("required", ())))

    def _is_file(self, schema: Any, nested: bool = False) -> bool:
        schema = resolve(self._document, schema)
        if not isinstance(schema, dict):
            return False
        if "contentMediaType" in schema or schema.get("format") == "binary":
            return True
        inner = [schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ())]
        deeper = not nested and any(self._is_file(part, True) for part in inner)
        return deeper or schema.get("type") == "file"

    def _add(
        self, draft: _Draft, slot: Slot, schema: Any, required: bool, about: Any = None
    ) -> None:
        argument = slot.name
        while argument in draft.properties:
            argument = f"{'request' if slot.place == 'whole' else slot.place}_{argument}"
        draft.endpoint.slots[argument] = slot
        schema = self._schemas.argument(schema, draft.uses)
        if about and isinstance(schema, dict):
            schema["description"] = str(about)
        draft.properties[argument] = schema
        if required:
            draft.required.append(argument)


def _without_default(node: Json) -> Json:
    return {keyword: value for keyword, value in node.items() if keyword != "default"}


def _slot(place: str, name: str, settings: Json) -> Slot:
    style = settings.get("style") or ("simple" if place in ("path", "header") else "form")
    return Slot(place, name, style, explode=settings.get("explode", style == "form") is True)


def _use_collection_format(slot: Slot, parameter: Json) -> None:
    collection = str(parameter.get("collectionFormat"))
    slot.style = _COLLECTION_STYLES.get(collection, slot.style)
    slot.explode = collection == "multi" or parameter.get("type") != "array"


def _preference(media: str) -> int:
    """Plain JSON, other JSON, a form, a multipart form, then anything else."""
    media = media.partition(";")[0].strip().lower()
    if media.endswith(("/json", "+json")) or media in ("*/*", "application/*"):
        return 0 if media == "application/json" else 1
    return {FORM: 2, MULTIPART: 3}.get(media, 4)


def _is_required(node: Json) -> bool:
    return node.get("required") in (True, "true", "yes")
