"""Runs with no worker, and workers with other tools."""

import pytest

from callsheet import Tool
from callsheet.cluster.worker import OFFERS
from callsheet.limits import Limits
from callsheet.messages import Reply, ToolCall
from callsheet.run.process.misfit import misfit
from callsheet.run.state import State
from callsheet.steps import Decided, Opened, Replied
from callsheet.tools.toolbox import Toolbox
from tests.cluster.plans import begin, outcomes, plan, refund, ship
from tests.server.harness import until


def test_a_run_that_no_worker_has_can_be_cancelled_and_resumed(unstaffed):
    client = unstaffed.at(0)
    id = begin(client, ship("tea"))
    assert client.post(f"/api/runs/{id}/cancel").json()["status"] == "cancelled"
    assert not unstaffed.provider.requests
    unstaffed.add_worker()
    assert client.post(f"/api/runs/{id}/resume").json()["answer"] == "Done."
    assert unstaffed.effects == ["ship tea"]


def test_an_approval_finishes_across_a_deploy_but_never_where_its_tool_is_missing(unstaffed):
    client, old = unstaffed.at(0), unstaffed.add_worker()
    run = client.ask(plan(refund(5))).json()
    old.kill()
    wrong = unstaffed.add_worker("tests.cluster.desk:no_refunds")
    body = {"calls": [run["pending"][0]["id"]], "background": True}
    client.post(f"/api/runs/{run['id']}/approve", json=body)
    steps = client.run(run["id"])["steps"]
    until(lambda: len(wrong.logged("run left to others")) > OFFERS, 60)
    assert "lacks the run's tools: refund." in wrong.logged("run left to others")[0]["why"]
    assert client.run(run["id"])["steps"] == steps
    wrong.kill()
    new = unstaffed.add_worker("tests.cluster.desk:newer")
    assert outcomes(client.await_status(run["id"], "done")) == ["ok"]
    assert "crash, weigh" in new.logged("run taken with other tools")[0]["why"]
    assert unstaffed.effects == ["refund 5"]


def toolbox(names):
    """A tool for each letter. A capital is that tool with another description."""
    return Toolbox(Tool.from_schema(one.lower(), one, {}, lambda: "") for one in names)


def asked(**more):
    return Replied(Reply(calls=[ToolCall("", "a", "{}", id="1", name="a", **more)]))


@pytest.mark.parametrize(
    ("tools", "steps", "verdict"),
    [
        ("ab", [], "same"),
        ("abc", [], "usable"),
        ("Ab", [], "usable"),
        ("a", [], "never"),
        ("a", [asked()], "usable"),
        ("b", [asked()], "never"),
        ("b", [asked(error="It is invalid.")], "usable"),
        ("b", [asked(), Decided("1", False)], "usable"),
        ("b", [asked(), Decided("1", True)], "never"),
        ("xy", [asked(), Decided("1", False)], "never"),
    ],
)
def test_which_tools_will_do_for_a_run(tools, steps, verdict):
    opened = Opened(question=[], declarations=toolbox("ab").declarations(None), limits=Limits())
    fault = misfit(State([opened, *steps]), toolbox(tools))
    assert ("same" if not fault else "usable" if fault.usable else "never") == verdict
