"""The ASGI app: its routes, its lifespan, and what happens around every request."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from importlib import import_module
from typing import Any, Unpack

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from callsheet import extras
from callsheet.agent import Agent
from callsheet.errors import UsageError
from callsheet.ids import random_hex
from callsheet.server import console, problems
from callsheet.server.chores.expiry import ExpirySweep
from callsheet.server.chores.recovery import Recovery
from callsheet.server.chores.retention import keep_forgetting
from callsheet.server.chores.revocation import RevocationSweep
from callsheet.server.chores.sweeping import keep_sweeping
from callsheet.server.keys import Keys
from callsheet.server.pages import USER_HEADER
from callsheet.server.protocols.ag_ui import routes as ag_ui
from callsheet.server.protocols.ai_sdk import routes as ai_sdk
from callsheet.server.protocols.chat import routes as chat
from callsheet.server.protocols.native import routes as native
from callsheet.server.protocols.native.document import document
from callsheet.server.protocols.responses import routes as responses
from callsheet.server.request import Endpoint, Handler, Visit, reply
from callsheet.server.service import Auth, Service
from callsheet.server.settings import Options, Settings

REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
READY_SECONDS = 3


def create_app(agent: Agent[Any], auth: Auth | None = None, **options: Unpack[Options]) -> "App":
    """The service as an ASGI app, to run alone or to mount under any prefix.

    `auth` turns a request into a `Caller`, or None for 401. The default takes the keys of
    `CALLSHEET_API_KEY` and `callsheet keys add`.
    """
    if not isinstance(agent, Agent):
        raise UsageError(f"create_app takes an Agent, not {agent!r:.60}.")
    if auth is None and not (auth := Keys()).configured:
        raise UsageError(
            "The service always wants a key. Set CALLSHEET_API_KEY, run `callsheet keys add NAME`, "
            "or pass auth=, a function from the request to a Caller."
        )
    return App(Service(agent, auth, Settings(**options)))


class App:
    def __init__(self, service: Service) -> None:
        self.service = service
        # These contexts are entered in order at the start, and left after the runs have drained.
        self.lifespans: list[Callable[[], AbstractAsyncContextManager[object]]] = []
        if url := service.settings.webhook:
            from callsheet.server.chores.webhook import Webhook

            self.lifespans.append(Webhook(service, url).delivering)
        self._mcp: Handler | None = None
        self.router = Router(self._routes(), redirect_slashes=False, lifespan=self.lifespan)
        self._entry: ASGIApp = self._serve
        if origins := service.settings.cors:
            shown = ["retry-after", "x-request-id", "x-run-id", "x-should-retry"]
            self._entry = CORSMiddleware(self._serve, origins, ["*"], ["*"], expose_headers=shown)

    def _routes(self) -> list[BaseRoute]:
        paths: defaultdict[str, dict[str, Handler]] = defaultdict(dict)
        for operation in native.OPERATIONS:
            paths[operation.path][operation.method] = operation.handler
        paths["/v1/chat/completions"]["POST"] = chat.complete
        paths["/api/ai-sdk"]["POST"] = ai_sdk.chat
        paths["/api/ai-sdk/{chat:path}/stream"] = {"GET": ai_sdk.resume, "DELETE": ai_sdk.stop}
        paths["/api/ag-ui"]["POST"] = ag_ui.run_agent
        paths["/v1/responses"]["POST"] = responses.create
        paths["/v1/responses/{response}"]["GET"] = responses.read
        paths["/v1/responses/{response}/cancel"]["POST"] = responses.cancel
        paths["/v1/models"]["GET"] = chat.list_models
        paths["/v1/models/{name:path}"]["GET"] = chat.read_model
        paths["/mcp"]["POST"] = self._serve_mcp
        paths["/metrics"]["GET"] = _metrics
        routes: list[BaseRoute] = [
            Route(path, Endpoint(self.service, handlers), methods=list(handlers))
            for path, handlers in paths.items()
        ]
        routes += [Route("/healthz", _healthy), Route("/readyz", self._ready)]
        routes.append(Route("/openapi.json", _document))
        return routes + console.routes()

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Continue interrupted runs, and drain at the end. A host app passes this as its own."""
        service = self.service
        async with AsyncExitStack() as stack:
            stack.push_async_callback(service.runner.store.close)
            await stack.enter_async_context(service.agent)
            stack.push_async_callback(service.marks.close)
            await service.runner.store.ping()
            await service.runner.toolbox.open()
            for lifespan in self.lifespans:
                await stack.enter_async_context(lifespan())
            service.draining = None
            sweeps = Recovery(service), ExpirySweep(service)
            sweepers = [asyncio.create_task(sweep.keep_sweeping()) for sweep in sweeps]
            if service.runner.on_waiting:
                telling = keep_sweeping(service, service.runner.tell_missed, 1)
                sweepers.append(asyncio.create_task(telling))
            if keys := service.keys:
                sweepers.append(asyncio.create_task(RevocationSweep(service, keys).keep_sweeping()))
            if days := service.settings.keep_days:
                sweepers.append(asyncio.create_task(keep_forgetting(service.runner.store, days)))
            try:
                yield
            finally:
                for sweeper in sweepers:
                    sweeper.cancel()
                await service.drain()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._entry if scope["type"] == "http" else self.router)(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve a request with an id, turn any error into the usual JSON, and log one line."""
        began, status = time.perf_counter(), 0
        note = scope["callsheet"] = {"request_id": _request_id(scope), "method": scope["method"]}
        # Starlette's router raises its 404 and 405 only if `app` is set.
        scope.setdefault("app", self)
        scope.pop("route", None)

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                marks = [(b"x-request-id", note["request_id"].encode())]
                if (run := note.get("run", "")).isalnum() and run.isascii():
                    marks.append((b"x-run-id", run.encode()))
                message["headers"] = [*message.get("headers", ()), *marks]
            await send(message)

        try:
            await self.router(scope, receive, send_marked)
            if not status:  # The client has left, but a host's middleware still wants a response.
                await Response(status_code=499)(scope, receive, send_marked)
        except Exception as error:
            if status:
                raise
            problem = problems.of_error(error)
            note["error"] = problem.type
            await _error_response(scope, problem)(scope, receive, send_marked)
        finally:
            route = getattr(scope.get("route"), "path_format", "")
            self.service.telemetry.request(note, route, status or 500, time.perf_counter() - began)

    async def _serve_mcp(self, visit: Visit) -> ASGIApp:
        if self._mcp is None:  # The SDK takes a second and 70 MB to import.
            if reason := extras.lack("mcp", "MCP"):
                raise problems.Problem(501, "not_installed", reason)
            module = await asyncio.to_thread(import_module, "callsheet.server.protocols.mcp")
            self._mcp = module.respond
        return await self._mcp(visit)

    async def _ready(self, request: Request) -> Response:
        if self.service.draining:
            raise problems.busy(problems.STOPPING)
        try:
            await asyncio.wait_for(self.service.runner.store.ping(), READY_SECONDS)
        except TimeoutError:
            raise problems.busy("The journal does not answer.") from None
        return reply({"status": "ready"})


def _error_response(scope: Scope, problem: problems.Problem) -> Response:
    route = getattr(scope.get("route"), "path_format", "")
    if route.startswith("/api/ai-sdk") and USER_HEADER in Request(scope).headers:
        # `useChat` shows the whole body as its error's message.
        text = str(problem).encode(errors="replace")
        return PlainTextResponse(text, problem.status, problem.headers)
    body = problem.body(scope["callsheet"]["request_id"])
    if "/v1/" in route:
        body["error"] |= {"code": problem.type, "param": None}  # as OpenAI's errors have
    return reply(body, problem.status, problem.headers)


async def _healthy(request: Request) -> Response:
    return reply({"status": "ok"})


async def _document(request: Request) -> Response:
    return reply(document() | {"servers": [{"url": request.scope.get("root_path") or "/"}]})


async def _metrics(visit: Visit) -> Response:
    if visit.caller.tenant:
        message = "The metrics count every tenant's runs. Read them with a key that has no tenant."
        raise problems.Problem(403, "forbidden", message)
    if not visit.caller.has("metrics") and not visit.caller.has("admin"):
        raise problems.forbidden("Reading the metrics", "metrics")
    return Response(visit.service.telemetry.exposition(), media_type="text/plain; version=0.0.4")


def _request_id(scope: Scope) -> str:
    for name, value in scope["headers"]:
        if name == b"x-request-id" and REQUEST_ID.fullmatch(value):
            return str(value.decode())
    return random_hex()
