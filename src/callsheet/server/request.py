"""One request by a known caller: its body, its reply, and what its hanging up does to a run."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from callsheet.context import Caller
from callsheet.files import File
from callsheet.ids import keyed_id
from callsheet.journal.base import Store
from callsheet.jsontext import Json, encode, encode_for_wire
from callsheet.messages import Message
from callsheet.run import Handle, Run, Runs, Supplied
from callsheet.server import bodies, problems
from callsheet.server.marks import Lease
from callsheet.server.pages import USER_HEADER, signed_in_user
from callsheet.server.problems import Problem
from callsheet.server.rights import owns
from callsheet.server.service import Service
from callsheet.steps import Mark

T = TypeVar("T")


def reply(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode_for_wire(value), status, headers, "application/json")


class Visit:
    """One HTTP request, with its caller and the run that it starts or follows."""

    def __init__(self, service: Service, request: Request, caller: Caller) -> None:
        self.service, self.request, self.caller = service, request, caller
        self.note: Json = request.scope["callsheet"]  # the request's line in the log
        self.digest = ""  # of the body, which may hold a file and so is not kept
        # Starlette searches all headers at each look-up. Of two with one name, the first counts.
        self.headers = dict(reversed(request.headers.items()))
        self.key = self.headers.get("idempotency-key")  # A protocol may have one of its own.
        self.gone = False
        self.handle: Handle | None = None  # the run to leave when the visit ends
        self.answered: Run[Any] | None = None  # the caller's own run, once the response holds it
        self._listener: asyncio.Task[None] | None = None
        self._mark: tuple[Lease, Mark] | None = None

    async def receive(self) -> bytes:
        body = await bodies.receive(self.request, self.service.settings.body_bytes)
        self.digest = hashlib.sha256(body).hexdigest()
        return body

    async def read(self, shape: type[T], *, exact: bool = False) -> T:
        return bodies.fitted("body", bodies.parse(await self.receive(), exact), shape)

    def query(self, shape: type[T]) -> T:
        given = {name: value for name, value in self.request.query_params.items() if value}
        return bodies.fitted("query", given, shape, strict=False)

    def keyed_id(self) -> str | None:
        """The run that the `Idempotency-Key` names. No other caller's key leads to it."""
        if not self.key:
            return None
        return keyed_id(hashlib.sha256(encode([*self.caller.owner.names, self.key])).hexdigest())

    def end_user(self, named: str | None) -> str | None:
        """The end user whom the request's body or query has `named`, or else its headers."""
        user = named or self.headers.get("x-openwebui-user-id")
        return signed_in_user(self.headers, user) if USER_HEADER in self.headers else user

    def supplied(
        self,
        runner: Runs,
        system: str,
        messages: list[Message],
        user: str | None = None,
        chat: str | None = None,
    ) -> Supplied:
        """The request's messages, with the end user and the chat that its body or headers name."""
        headers = self.headers
        return Supplied(
            system,
            messages,
            agent=runner.name,
            owner=self.caller.owner,
            user=self.end_user(user),
            chat=chat or headers.get("x-openwebui-chat-id"),
        )

    async def mark(self, store: Store, key: str) -> Mark:
        """Make the mark that tells retries that this request is being served, until it ends."""
        self.unmark()
        lease = self.service.marks.lease(store)
        self._mark = lease, await lease.mark(key)
        return self._mark[1]

    def unmark(self) -> None:
        """Release the mark with no answer sent, so that a retry may take the run over."""
        if self._mark:
            (lease, mark), self._mark = self._mark, None
            lease.release_soon(mark)

    async def deliver(self, run: Run[Any]) -> None:
        """Record that the response, which held the caller's own run, has been sent."""
        if self._mark:
            await self._mark[0].release(self._mark[1], delivered=True)
        await self.service.runner.give(run)

    def link(self, id: str) -> str:
        """The run's page in the console."""
        return f"{self._base_url()}/#/runs/{quote(id, safe='')}"

    def file_link(self, id: str, file: File) -> str:
        return f"{self._base_url()}/api/runs/{quote(id, safe='')}/files/{file.digest}"

    def _base_url(self) -> str:
        url = self.request.url.replace(path=self.request.scope.get("root_path", ""), query="")
        return (self.service.settings.public_url or str(url)).rstrip("/")

    def describe(self, run: Run[Any]) -> Json:
        """The run for the response. Once that is sent, its owner counts as given its answer."""
        if owns(self.caller, run) and not run.opened.direct and self.request.method != "HEAD":
            self.answered = run
        data = run.as_dict()
        if run.status == "waiting":
            data["url"] = self.link(run.id)
        return data

    async def admit(self, begin: Callable[[], Awaitable[Handle]], *, tied: bool) -> Handle:
        """Begin a run. If it is `tied` to this visit, hanging up cancels it."""
        if tied:
            self.listen()
        handle = await self.service.admit(self.caller, begin)
        self.note["run"] = handle.id
        self.handle = handle if tied else None
        return handle

    async def watch(self, id: str, since: int) -> Handle:
        """Follow a run, within the limit on watchers. Hanging up cancels nothing."""
        watchers = self.service.watchers
        await watchers.enter()
        try:
            self.handle = await self.service.runner.watch(id, since)
        except BaseException:
            watchers.leave()
            raise
        self.handle.task.add_done_callback(watchers.leave)
        return self.handle

    async def stopped(self, handle: Handle) -> Run[Any]:
        try:
            return await asyncio.shield(handle.task)
        except Exception as error:
            raise problems.interrupted(handle.id, error) from None

    async def outcome(self, handle: Handle) -> Run[Any]:
        """The run once it has an answer or waits. Any other end raises its `Problem`."""
        run = await self.stopped(handle)
        if problem := problems.of_run(run):
            raise problem
        return run

    def listen(self) -> None:
        """From now on, stop serving the request if its client hangs up."""
        if not self._listener and (handler := asyncio.current_task()):
            self._listener = asyncio.create_task(self._await_hangup(handler))

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.cancel()
            self._listener = None  # The task's traceback refers to this visit, and so to its run.

    async def _await_hangup(self, handler: asyncio.Task[Any]) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass
        self.gone = True
        handler.cancel()


Handler = Callable[[Visit], Awaitable[ASGIApp]]


class Endpoint:
    """The ASGI app of a path that needs a caller, with a handler for each method."""

    def __init__(self, service: Service, handlers: Mapping[str, Handler]) -> None:
        self._service, self._handlers = service, handlers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        visit = Visit(self._service, request, await self._service.identify(request))
        if request.method == "POST":
            _check_not_forged(visit.headers)
        was_sent = False
        try:
            response = await self._handlers[request.method.replace("HEAD", "GET")](visit)
            await response(scope, receive, send)
            was_sent = "error" not in visit.note
        except asyncio.CancelledError:
            # Unless the client left, the server is stopping, and the run is for its next start.
            if not visit.gone or ((task := asyncio.current_task()) and task.uncancel()):
                raise
        finally:
            visit.stop_listening()
            if not (was_sent and visit.answered):
                visit.unmark()
        if was_sent and visit.answered:
            await visit.deliver(visit.answered)
        if visit.handle:
            await visit.handle.leave()


def _check_not_forged(headers: Mapping[str, str]) -> None:
    """Refuse a form that a browser posted from some page.

    Any site can have a browser post one, with the cookies that a host's `auth` trusts. A back end
    that passes a page's request on trusts those cookies too, and may leave out the origin.
    """
    is_json = headers.get("content-type", "").lower().startswith("application/json")
    has_key = headers.get("authorization", "").lower().startswith("bearer ")
    if not is_json and (USER_HEADER in headers or (not has_key and "origin" in headers)):
        raise Problem(415, "invalid_request", "Send `Content-Type: application/json`.")
