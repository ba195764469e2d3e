"""Checks a request against the official SDKs' own request types. Unknown fields fail too."""

import json
import types
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, Literal, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


@cache
def fields_of(kind):
    marked = get_type_hints(kind, include_extras=True)
    required = {name for name, hint in marked.items() if "Required[" in repr(hint)[:40]}
    return get_type_hints(kind), required


def problem(value, kind, where="request"):
    """Why `value` is no `kind`, or None. pydantic would check an `Iterable` only lazily."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (object, Any):
        return None
    if origin in (Union, types.UnionType):
        found = []
        for option in arguments:
            if (why := problem(value, option, where)) is None:
                return None
            found.append(why)
        return max(found, key=lambda why: len(why.split()[0]))
    if origin is Literal:
        return None if value in arguments else f"{where} is not one of {arguments}"
    if is_typeddict(kind) and isinstance(value, dict):
        hints, required = fields_of(kind)
        if wrong := (value.keys() - hints.keys()) | (required - value.keys()):
            return f"{where} has or lacks {wrong} for {kind.__name__}"
        inner = (problem(item, hints[key], f"{where}.{key}") for key, item in value.items())
    elif origin is dict and isinstance(value, dict):
        inner = (problem(item, arguments[1], f"{where}.{key}") for key, item in value.items())
    elif isinstance(value, list) and (
        origin in (list, Iterable, Sequence) or "Sequence" in str(origin)
    ):
        inner = (problem(item, arguments[0], f"{where}[{n}]") for n, item in enumerate(value))
    else:
        fits = type(value) is kind or (kind is float and type(value) is int)
        return None if fits else f"{where} is not {kind}"
    return next(filter(None, inner), None)


def check_request(protocol, request):
    if protocol == "gemini":
        return check_gemini(request)
    if protocol == "anthropic":
        from anthropic.types import message_create_params as params

        kind = params.MessageCreateParams
    elif protocol == "openai-responses":
        from openai.types.responses import response_create_params as params

        kind = params.ResponseCreateParams
    else:
        from openai.types.chat import completion_create_params as params

        kind = params.CompletionCreateParams
    why = problem(request, kind)
    assert why is None, why
    return None


def check_gemini(request):
    from google.genai import types

    models = {
        "contents": types.Content,
        "systemInstruction": types.Content,
        "tools": types.Tool,
        "toolConfig": types.ToolConfig,
        "generationConfig": types.GenerationConfig,
    }
    for name, value in request.items():
        for item in value if isinstance(value, list) else [value]:
            models[name].model_validate_json(json.dumps(item))
