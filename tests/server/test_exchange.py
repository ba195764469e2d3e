"""The exchange, through a protocol that carries decisions and names its previous response."""

import httpx2
import pytest
from starlette.routing import Route

from callsheet import Agent, Caller, tool
from callsheet.messages import Declaration, Prompt, ToolResult
from callsheet.server.app import create_app
from callsheet.server.protocols import client_calls, exchange
from callsheet.server.protocols.exchange import Inquiry, Verdict
from callsheet.server.request import Endpoint, reply
from callsheet.testing import Script, call

PAY = call("pay", cents=5)
WHERE = (Declaration("where", "", {"type": "object"}),)


@pytest.fixture
def paid():
    return []


@pytest.fixture
async def serve(paid):
    """Gives a function that sends an inquiry as a caller, and gives what the reply says."""
    apps, inquiries = [], []

    @tool(approval=True)
    def pay(cents: int) -> str:
        """Pay."""
        paid.append(cents)
        return "paid"

    async def respond(visit):
        await visit.receive()
        run = await visit.outcome((await exchange.begin(visit, inquiries.pop())).handle)
        ids = [client_calls.issued_id(run, one) for one in run.pending]
        return reply(visit.describe(run) | {"ids": ids, "parent": run.opened.parent})

    def caller(request):
        name, *scopes = request.headers["caller"].split()
        return Caller(name, scopes)

    def make(*replies):
        apps.append(app := create_app(Agent(Script(*replies), [pay], journal=":memory:"), caller))
        app.router.routes.insert(0, Route("/own", Endpoint(app.service, {"POST": respond})))

        async def send(who, *messages, **fields):
            inquiries.append(Inquiry(list(messages), **fields))
            async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as client:
                body = repr(inquiries[-1])
                response = await client.post("http://x/own", content=body, headers={"caller": who})
            return response.json() | {"code": response.status_code}

        return send

    yield make
    for app in apps:
        await app.service.marks.close()
        await app.service.agent.close()


async def test_a_verdict_needs_its_scope_and_counts_once(serve, paid):
    send = serve(PAY, "Paid.")
    waiting = await send("ann", Prompt("Pay."))
    yes, no = ({waiting["ids"][0]: Verdict(approved)} for approved in (True, False))
    codes = [(await send(who, verdicts=yes))["code"] for who in ("ann", "bo")]
    assert (codes, paid) == ([403, 400], [])
    told = [await send("ann approve", verdicts=verdicts) for verdicts in (yes, yes, no)]
    assert ({(one["id"], one["answer"]) for one in told}, paid) == ({(waiting["id"], "Paid.")}, [5])


async def test_a_verdict_ahead_of_a_new_question_is_applied_first(serve, paid):
    send = serve(PAY, "Not paid.", "Fine.", "Bye.")
    waiting = await send("ann", Prompt("Pay."))
    no = {waiting["ids"][0]: Verdict(False, "Too much.")}
    second = await send("ann approve", Prompt("Never mind."), verdicts=no, after=waiting["id"])
    third = await send("ann", Prompt("Bye."), verdicts=no, after=second["id"])
    assert (second["answer"], third["answer"], paid) == ("Fine.", "Bye.", [])
    assert (second["parent"], third["parent"]) == (waiting["id"], second["id"])


async def test_results_alone_go_on_with_the_run_that_the_request_names(serve):
    send = serve(call("where"), "In Paris.")
    first = await send("ann", Prompt("Where?"), client_tools=WHERE)
    result = ToolResult(first["ids"][0], "where", "Paris")
    second = await send("ann", result, after=first["id"], client_tools=WHERE)
    assert (second["id"], second["answer"]) == (first["id"], "In Paris.")
