"""What callsheet reads of a Chat Completions request. Sampling is the served model's to set."""

from typing import Any, Literal

from msgspec import Struct

from callsheet.jsontext import Json
from callsheet.messages import Declaration
from callsheet.models.protocols.chat_history import read_declarations
from callsheet.server.problems import invalid


class ChatRequest(Struct):
    messages: list[Json]
    model: str | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    tools: list[Json] | None = None
    tool_choice: Literal["auto", "none", "required"] | Json | None = None
    response_format: Json | None = None
    n: Literal[1] | None = None
    functions: Any = None

    @property
    def client_tools(self) -> tuple[Declaration, ...]:
        if self.functions:
            raise invalid("`functions` is not supported. Send `tools`.")
        return read_declarations(self.tools).tools

    @property
    def choice(self) -> str | None:
        match self.tool_choice:
            case str() | None:
                return self.tool_choice
            case {"function": {"name": str(name)}}:
                return name
        form = '{"type": "function", "function": {"name": ...}}'
        raise invalid(f"tool_choice must be auto, none, required or {form}.")

    @property
    def output(self) -> Json | None:
        match self.response_format:
            case None | {"type": "text"}:
                return None
            case {"type": "json_object"}:
                return {}  # Plain JSON mode.
            case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
                return schema
        raise invalid("response_format must be text, json_object, or json_schema with a `schema`.")
