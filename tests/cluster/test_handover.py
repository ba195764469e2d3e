"""Every run that is running gets a worker, and Temporal learns nothing but its id."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from temporalio import activity
from temporalio.client import WorkflowExecutionStatus
from temporalio.worker import Worker

from callsheet import Caller
from callsheet.cluster.handover import hand_over, handing_over, workflow_id
from callsheet.cluster.temporal import Temporal
from callsheet.cluster.workflow import DRIVE, RunWorkflow
from callsheet.messages import Reply, ToolCall
from tests.cluster.plans import begin, linger, outcomes, plan, refund, ship
from tests.provider import says
from tests.server import desk
from tests.server.harness import until


@pytest.fixture
async def agent(cluster, monkeypatch):
    """The cluster's agent in this process, as a server has it."""
    monkeypatch.setenv("DESK_MODEL_URL", cluster.provider.url)
    temporal = Temporal(cluster.temporal.address, queue=cluster.queue)
    async with desk.load().replace(journal=cluster.journal) as agent, handing_over(temporal, agent):
        yield agent


def test_a_waiting_run_holds_no_workflow_and_temporal_has_only_its_id(cluster):
    run = cluster.at(0).ask(plan(ship("PRIVATE"), refund(5))).json()
    name = workflow_id(cluster.queue, run["id"])

    async def ended(client):
        handle = client.get_workflow_handle(name)
        await handle.result()
        return (await handle.describe()).status, await handle.fetch_history()

    status, history = cluster.temporal.ask(ended)
    stored = b"".join(event.SerializeToString() for event in history.events)
    assert (run["status"], status) == ("waiting", WorkflowExecutionStatus.COMPLETED)
    assert b"PRIVATE" not in stored
    body = {"calls": [run["pending"][0]["id"]]}
    assert cluster.at(1).post(f"/api/runs/{run['id']}/approve", json=body).json()["answer"]
    assert cluster.effects == ["ship PRIVATE", "refund 5"]


async def test_a_handover_as_the_worker_leaves_the_run_is_not_lost(temporal):
    client, turns = await Temporal(temporal.address).connect(), []

    @activity.defn(name=DRIVE)
    async def drive(id: str) -> bool:
        turns.append(id)
        if len(turns) == 1:  # A decision comes after the worker's last look at the run.
            assert await hand_over(client, "racing", id, wake=True)
        return True

    async with Worker(client, task_queue="racing", workflows=[RunWorkflow], activities=[drive]):
        await hand_over(client, "racing", "one", wake=True)
        await client.get_workflow_handle(workflow_id("racing", "one")).result()
    assert turns == ["one", "one"]


def test_another_server_cancels_a_run(cluster):
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(cluster.at(0).ask, plan(linger("never"), ship("tea")))
        until(lambda: cluster.effects)
        other = cluster.at(1)
        assert other.post(f"/api/runs/{other.runs()[0]['id']}/cancel").status_code == 200
    assert (asked.result().json()["status"], cluster.effects) == ("cancelled", ["linger never"])


@pytest.mark.parametrize("id", ["订单/7 ?#\n\0", "长" * 512, "\ud83d", "~"], ids=range(4))
async def test_any_text_is_a_runs_id(cluster, agent, id):
    run = await agent.run(plan(ship("tea")), id=id)
    assert (run.id, run.answer, cluster.effects) == (id, "Done.", ["ship tea"])


async def test_a_direct_run_is_made_by_a_worker_with_no_model(cluster, agent):
    reply = Reply(calls=[ToolCall("", "refund", '{"cents": 7}')])
    run = await (await agent.runner.start_calls(reply, caller=Caller("ann"))).wait()
    run = await agent.resume(run, approve=run.pending)
    assert (run.status, run.calls[0].result) == ("done", "refunded 7 for ann")
    assert (cluster.effects, cluster.provider.requests) == (["refund 7"], [])


async def test_a_run_that_needs_more_than_the_journal_holds_stays_where_it_began(cluster, agent):
    assert (await agent.run(plan(), deps=object())).answer == "Done."


async def test_a_caller_that_leaves_while_its_run_opens_cancels_it(cluster, agent):
    await agent.runner.store.ping()
    opening = asyncio.create_task(agent.run(plan(linger("never")), caller=Caller("hasty")))
    await asyncio.sleep(0)
    opening.cancel()
    async with asyncio.timeout(30):
        while not await agent.runs("cancelled", "hasty"):
            await asyncio.sleep(0.05)


def test_a_worker_finishes_the_plain_models_run_of_a_dead_server(cluster):
    asked, over = threading.Event(), threading.Event()
    cluster.provider.script(lambda _: asked.set() or (over.wait(60) and says("")), says("Hello."))
    body = {"model": "desk-plain", "messages": [{"role": "user", "content": "Hi."}]}
    with ThreadPoolExecutor() as pool:
        pool.submit(cluster.at(0).post, "/v1/chat/completions", json=body)
        assert asked.wait(30)
        cluster.servers[0].kill()
    other = cluster.at(1)
    assert other.await_status(other.runs()[0]["id"], "done")["answer"] == "Hello."
    assert "tools" not in cluster.provider.requests[-1]
    over.set()


def test_a_server_with_several_processes_hands_over(cluster):
    server = cluster.add_server("tests.cluster.desk:agent", "--workers", "2").ready()
    client = cluster.at(-1)
    id = begin(client, ship("tea"))
    assert outcomes(client.await_status(id, "done")) == ["ok"]
    assert int((cluster.folder / "shipper").read_text()) in [w.process.pid for w in cluster.workers]
    server.process.terminate()
    assert server.process.wait(30) == 0
