"""An agent's tools as an MCP server, on the official SDK. Each call is a run with no model."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

import msgspec
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types import CallToolRequestParams, CallToolResult, ListToolsResult
from msgspec.structs import replace
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from callsheet.context import Caller
from callsheet.files import File
from callsheet.jsontext import Json, encode, encode_for_wire
from callsheet.messages import Image, ToolCall
from callsheet.run import Handle, Run, Runs, call_directly, hang_up, spawn
from callsheet.server import problems
from callsheet.server.request import Visit

Ask = ServerRequestContext[Any]
VERSION = version("callsheet")
RAW = f"raw-{os.urandom(8).hex()}"  # a key that no client can send
# Every tool's schema is of this dialect. Older clients aren't told: some know only draft 7.
DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
LOOPBACK = re.compile(r"https?://((?:localhost|127\.0\.0\.1|\[::1\])(?::\d+)?)")
EARLIER = "[That is the outcome of this call as it was made earlier. It was not run a second time.]"
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def with_raw(message: bytes) -> bytes:
    """Add a call's arguments as text, since the SDK's parser drops digits and repeated keys."""
    with suppress(ValueError, KeyError, RecursionError):  # The SDK answers what is malformed.
        outer = _members(message)
        params = _members(outer["params"])
        text = bytes(params.get("arguments", b"")).decode()
        return encode(outer | {"params": params | {RAW: text}})
    return message


@dataclass
class Offer:
    """The tools of one caller."""

    runner: Runs
    caller: Caller
    where: Callable[[Run[Any]], str]  # where a person decides or answers a run that waits
    admit: Callable[[Callable[[], Awaitable[Handle]]], Awaitable[Handle]] = lambda begin: begin()
    place: str = ""  # tells these tools from others of the same names in one journal

    async def server(self) -> Server[Any]:
        toolbox = (await self.runner.toolbox.for_caller(self.caller, self.runner.deps)).unfolded
        self.runner = replace(self.runner, toolbox=toolbox)
        declared = toolbox.declarations(self.caller).by_name
        return Server(
            self.runner.name or "callsheet",
            version=VERSION,
            get_tool_input_schema=lambda name: getattr(declared.get(name), "parameters", None),
            on_list_tools=self._list,
            on_call_tool=self._call,
        )

    async def _list(self, ask: Ask, params: object) -> ListToolsResult:
        toolbox, caller = self.runner.toolbox, self.caller
        root = {"type": "object"} | (DIALECT if ask.protocol_version >= "2026" else {})
        tools = [
            {
                "name": one.name,
                "description": one.description,
                "inputSchema": one.parameters | root,
                "annotations": {"readOnlyHint": tool.read_only, "idempotentHint": tool.idempotent},
            }
            for one, tool in zip(
                toolbox.declarations(caller).tools, toolbox.visible(caller), strict=True
            )
        ]
        return ListToolsResult.model_validate_json(encode_for_wire({"tools": tools}))

    async def _call(self, ask: Ask, params: CallToolRequestParams) -> CallToolResult:
        # The SDK cancels this task again at every await, so the run stops in a task of its own.
        task = spawn(self._run(ask, params.name))
        try:
            result = await asyncio.shield(task)
        except Exception as error:
            result = {"content": [_text(str(problems.of_error(error)))], "isError": True}
        finally:
            task.cancel()
        return CallToolResult.model_validate_json(encode_for_wire(result))

    async def _run(self, ask: Ask, name: str) -> Json:
        if (text := (ask.params or {}).get(RAW)) is None:
            raise problems.invalid("The request is not valid JSON, so nothing ran.")
        call, events = ToolCall("", name, text), "progress_token" in (ask.meta or {})
        place = self.place or self.runner.name
        is_earlier = False

        async def begin() -> Handle:
            nonlocal is_earlier
            handle, is_earlier = await call_directly(self.runner, call, self.caller, place, events)
            return handle

        handle = await self.admit(begin)
        try:
            done = 0.0
            async for event in handle:
                if event.type == "progress":
                    done = done + 1 if event.done is None else event.done
                    await ask.session.report_progress(done, event.total, event.message)
        except asyncio.CancelledError:
            await hang_up(self.runner, handle)
            raise
        except Exception as error:
            raise problems.interrupted(handle.id, error) from None
        run = handle.run
        await self.runner.give(run)  # The SDK sends the result, and doesn't say when it has.
        return self._result(run, is_earlier and run.status != "waiting")

    def _result(self, run: Run[Any], earlier: bool) -> Json:
        state = run.state
        [call] = state.calls.values()
        outcome, text = (call.latest.outcome, call.latest.text) if call.latest else (None, "")
        if state.status == "waiting":
            text = self._waiting(run)
        elif outcome is None:
            text = f"{call.name} gave no result: its run ended as {state.status}."
        images = call.message().images
        content = [_text(text), *map(_image, images), *map(_resource, run.files)]
        content += [_text(EARLIER)] * earlier
        about = {"callsheet/run": run.id, "callsheet/outcome": outcome or state.status}
        return {"content": content, "isError": outcome != "ok", "_meta": about}

    def _waiting(self, run: Run[Any]) -> str:
        call, where = run.pending[0], self.where(run)
        if call.held == "later":
            text = f"{call.name} has begun, and has no result yet. {call.why} Tell the user so."
        elif call.held == "ask":
            text = f"{call.name} asks the user: {call.why}\nTell the user to answer {where}"
        else:
            text = f"{call.name} has not run: it waits for a person. {call.why} "
            text += f"Tell the user to decide {where}"
        if run.opened.conversation is None:  # The same call again would start the tool again.
            return f"{text}\nIts outcome will be kept with run {run.id}. Do not repeat the call."
        return f"{text}\nAfter that, make the same call for its outcome."


async def respond(visit: Visit) -> ASGIApp:
    """`POST /mcp`. Nothing outlives the request, so any worker serves it, with no lifespan."""
    _check_origin(visit)
    body = [with_raw(await visit.receive())]
    admit = partial(visit.admit, tied=False)
    offer = Offer(visit.service.runner, visit.caller, lambda run: f"at {visit.link(run.id)}", admit)
    most = len(body[0]) + visit.service.settings.body_bytes  # Our own limit has been applied.
    transport = StreamableHTTPSessionManager(
        await offer.server(), stateless=True, max_request_body_size=most
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        async def replay() -> Message:
            return {"type": "http.request", "body": body.pop()} if body else await receive()

        async with transport.run():
            await transport.handle_request(scope, replay, send)

    return app


def _check_origin(visit: Visit) -> None:
    """Refuse a page of another origin.

    After DNS rebinding a page's Origin matches the Host, so such a match counts only on loopback.
    """
    headers, settings = visit.request.headers, visit.service.settings
    if (origin := headers.get("origin")) is None or {"*", origin} & {*settings.cors}:
        return
    is_local = (local := LOOPBACK.fullmatch(origin)) and local[1] == headers.get("host")
    if not is_local and origin.split("/") != (settings.public_url or "-").split("/")[:3]:
        message = f"Pages from {origin!r:.100} may not call /mcp. Allow the origin with --cors."
        raise problems.Problem(403, "forbidden", message)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _resource(file: File) -> Json:
    """A file as an MCP resource, with every byte. Since many clients show only text, a file goes
    as text if it is valid UTF-8.
    """
    about = {
        "uri": f"callsheet://files/{file.digest}/{quote(file.name)}",
        "mimeType": file.media_type,
    }
    if file.text is not None:
        with suppress(UnicodeDecodeError):
            return {"type": "resource", "resource": about | {"text": file.data.decode()}}
    return {"type": "resource", "resource": about | {"blob": file.base64}}


def _image(image: Image) -> Json:
    if head := re.match(r"data:([^;,]+)[^,]*;base64,", image.url):
        return {"type": "image", "mimeType": head[1], "data": image.url[head.end() :]}
    return {"type": "resource_link", "name": "image", "uri": image.url}
