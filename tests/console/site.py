"""An agent served on a real socket: at the root with keys, and in a FastAPI app with cookies."""

import asyncio
import socket
import threading
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal
from urllib.parse import quote

import uvicorn
from fastapi import FastAPI

from callsheet import Agent, Ask, Caller, Context, File, Later, ToolError, create_app, tool
from callsheet.events import TextEvent
from callsheet.messages import Reply
from callsheet.testing import Script
from tests.console.relay import Relay
from tests.server.harness import Client, until

CALLERS = {
    "owner-key": Caller("owner", ["*"]),
    "ann-key": Caller("ann"),
    "clerk-key": Caller("ann", ["approve"]),
    "other-ann-key": Caller("ann", tenant="acme"),
    "manager-key": Caller("manager", ["approve"]),
}


@dataclass
class Address:
    city: str
    express: bool


def by_key(request):
    return CALLERS.get(request.headers.get("authorization", "").removeprefix("Bearer "))


def by_cookie(request):
    return CALLERS.get(request.cookies.get("session"))


class Halting(Script):
    """A reply `(first, gate, rest)` streams its first part, and its rest once that gate opens."""

    async def send(self, request, sink):
        if not isinstance(self.replies[0], tuple):
            return await super().send(request, sink)
        first, gate, rest = self.replies.popleft()
        self.requests.append(request)
        sink(TextEvent(first))
        await gate.passed()
        sink(TextEvent(rest))
        return Reply(first + rest)


class Gate(threading.Event):
    async def passed(self):
        while not self.is_set():
            await asyncio.sleep(0.01)


class Site:
    def __init__(self, journal, nests=False):
        """With `nests`, the agent has code mode and two other agents, which share its model."""
        self.model, self.effects, self.gates = Halting(), [], defaultdict(Gate)
        self.agent = Agent(self.model, self._tools(), journal=journal, code=nests)
        if nests:
            billing = Agent(self.model, self._tools(), name="billing")
            self.agent.runner.toolbox.add(billing.as_tool())
            stock = Agent(self.model, self._tools(), name="stock", journal=journal)

            async def ask_stock(question: str) -> str:
                """Run an agent from within a tool."""
                return (await stock.run(question)).status

            self.agent.runner.toolbox.add(tool(ask_stock))
        keyed, host = create_app(self.agent, by_key, keepalive_seconds=0.5), FastAPI()
        host.mount("/in/house", create_app(self.agent, by_cookie))
        self._servers = [self._serve(keyed), self._serve(host)]
        self.url, self.host_url = (url for _, _, url in self._servers)
        self.relay = Relay(int(self.url.rpartition(":")[2]))  # The browser comes through this.
        self.ann, self.owner = (Client(self.url, key) for key in ("ann-key", "owner-key"))

    def _tools(self):
        @tool(read_only=True)
        async def look_up(ctx: Context, text: str, gate: str = "") -> str:
            """Look something up.

            Args:
                text: What to look for.
            """
            if gate:
                ctx.progress("Searching", 1, 2)
                await self.gates[gate].passed()
            if text == "nothing":
                raise ToolError("There is no such thing.")
            return f"Found {text}"

        @tool(approval=True)
        def pay(account: int, amount: Decimal, memo: str = "none") -> str:
            """Pay money to an account."""
            if account == 0:
                raise ConnectionResetError
            self.effects.append((account, amount))
            return "Paid."

        def refund(cents: int) -> str:
            """Pay money back, with no approval."""
            self.effects.append(cents)
            return "Refunded."

        def ship(order: int) -> str:
            """Send an order to the warehouse."""
            raise ConnectionResetError

        @tool(read_only=True)
        def write_page(html: str) -> File:
            """Make a web page."""
            return File.from_bytes(html.encode(), name="page.html")

        @tool(approval=True, approver="finance", expires=7500)
        def credit(cents: int, speed: Literal["slow", "fast"] = "slow", memo: str = "") -> str:
            """Give store credit."""
            self.effects.append((cents, speed, memo))
            return "Credited."

        def question(kind: Literal["number", "address"]) -> Ask:
            """Ask the customer."""
            return Ask("Which order?", int) if kind == "number" else Ask("Where to?", Address)

        def export() -> Later:
            """Start an export."""
            return Later()

        return [look_up, pay, refund, ship, write_page, credit, question, export]

    @staticmethod
    def _serve(app):
        listener = socket.create_server(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(
            uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1)
        )
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        until(lambda: server.started)
        return server, thread, url

    def script(self, *replies):
        self.model.replies.extend(replies)

    def ask(self, question, *replies, **body):
        """Ann asks over the API, and the model gives these replies."""
        self.script(*replies)
        return self.ann.ask(question, **body).json()

    def reset(self):
        self.relay.mend()
        self.relay.cut()
        for gate in self.gates.values():
            gate.set()
        until(lambda: not self.owner.runs(status="running"))
        while runs := self.owner.runs(limit=200):
            for run in runs:
                self.owner.delete(f"/api/runs/{quote(run['id'])}").raise_for_status()
        self.relay.seen.clear()
        for record in (self.model.replies, self.model.requests, self.effects, self.gates):
            record.clear()

    def stop(self):
        self.relay.stop()
        for client in (self.ann, self.owner):
            client.close()
        for server, thread, _ in reversed(self._servers):
            server.should_exit = True
            thread.join()
