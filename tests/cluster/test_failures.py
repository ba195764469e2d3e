"""Members and databases die, freeze and restart in mid-run."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from callsheet.cluster.handover import workflow_id
from callsheet.cluster.workflow import SILENCE
from tests.cluster.plans import begin, linger, outcomes, plan, refund, ship
from tests.provider import Raw, calls, chunks, says
from tests.server.harness import events, text_of, until


def shipper(cluster):
    """The worker that is in a write."""
    until(lambda: any(effect.startswith("ship") for effect in cluster.effects))
    pid = int((cluster.folder / "shipper").read_text())
    return next(worker for worker in cluster.workers if worker.process.pid == pid)


def attempts(cluster, id):
    """How often Temporal has given the run to a worker."""
    name = workflow_id(cluster.queue, id)
    found = cluster.temporal.ask(lambda client: client.get_workflow_handle(name).describe())
    pending = found.raw_description.pending_activities
    return sum(one.attempt - (not one.HasField("last_started_time")) for one in pending)


def test_a_worker_killed_in_a_write_is_replaced_within_ten_seconds(cluster):
    id = begin(cluster.at(0), ship("tea", until="never"))
    shipper(cluster).kill()
    killed = time.time()
    run = cluster.at(1).await_status(id, "done")
    taken = next(step["at"] for step in run["steps"] if step.get("why") == "resumed")
    assert taken - killed < 10
    assert (outcomes(run), cluster.effects) == (["unknown"], ["ship tea"])


def test_a_worker_frozen_before_a_write_and_woken_after_the_takeover_does_no_harm(cluster):
    asked, woken = threading.Event(), threading.Event()

    def when_woken(request):
        asked.set()
        assert woken.wait(60)
        return calls(ship("coffee"))

    cluster.provider.script(calls(ship("tea")), when_woken, calls(ship("coffee")), says("Done."))
    client = cluster.at(0)
    id = begin(client)
    assert asked.wait(30)
    first = shipper(cluster)
    with first.frozen():
        steps = client.await_status(id, "done")["steps"]
        woken.set()
    until(lambda: first.logged("run superseded"))
    assert (client.run(id)["steps"], cluster.effects) == (steps, ["ship tea", "ship coffee"])


def test_a_write_that_was_frozen_past_its_timeout_is_unknown_and_then_late(cluster):
    cluster.add_server("tests.cluster.desk:hasty").ready()
    client = cluster.at(-1)
    id = begin(client, ship("tea", until="woken"))
    with shipper(cluster).frozen():
        assert outcomes(client.await_status(id, "done")) == ["unknown"]
        cluster.open("woken")
    call = until(lambda: (one := client.run(id)["calls"][0])["late"] and one)
    assert (call["late_outcome"], call["late"]) == ("ok", "shipped tea")
    assert (client.run(id)["status"], cluster.effects) == ("done", ["ship tea"])
    cluster.servers[-1].kill()


def test_a_drained_worker_finishes_its_write_and_another_goes_on_at_once(cluster):
    client = cluster.at(0)
    id = begin(client, ship("tea", until="drained"), ship("coffee"))
    first = shipper(cluster)
    first.process.terminate()
    until(lambda: first.logged("draining"))
    cluster.open("drained")
    assert outcomes(client.await_status(id, "done")) == ["ok", "ok"]
    assert shipper(cluster) is not first
    assert first.process.wait(30) == 0
    assert "Traceback" not in first.output.partition('"draining"')[2]
    name = workflow_id(cluster.queue, id)
    history = cluster.temporal.ask(lambda client: client.get_workflow_handle(name).fetch_history())
    tries = [event.activity_task_started_event_attributes.attempt for event in history.events]
    assert max(tries) == 1, "It waited for a timeout."


def test_a_stream_goes_on_at_the_other_server_when_its_own_is_killed(cluster):
    rest = threading.Event()

    def slowly():
        for n, chunk in enumerate(chunks(says("One two three."))):
            assert n < 2 or rest.wait(60)
            yield chunk

    cluster.provider.script(calls(ship("tea")), Raw(slowly()))
    first = []
    with cluster.at(0).asking() as stream:
        while "two" not in text_of(first):  # These are tokens: the reply is not stored yet.
            first.append(next(stream))
        cluster.servers[0].kill()
        with pytest.raises(httpx2.TransportError):
            list(stream)
    last = {"Last-Event-ID": str(max(event["n"] or 0 for event in first))}
    with cluster.at(1).stream("GET", f"/api/runs/{first[0]['id']}/events", headers=last) as watch:
        rest.set()
        told = list(events(watch))
    assert [event["type"] for event in told if event["type"] != "text"] == ["run", "reset", "done"]
    assert (text_of(told), cluster.effects) == ("One two three.", ["ship tea"])


def test_a_stream_and_a_writes_result_outlast_postgres(cluster, postgres):
    with cluster.at(0).asking(plan(ship("tea", until="down"))) as stream:
        worker = shipper(cluster)
        postgres.stop("immediate")
        cluster.open("down")
        until(lambda: worker.logged("results wait for the journal"))
        postgres.start()
        last = list(stream)[-1]
    assert (last["type"], outcomes(last), cluster.effects) == ("done", ["ok"], ["ship tea"])


def test_while_temporal_is_down_runs_are_accepted_and_writes_stay_known(cluster, temporal):
    client = cluster.at(1)
    writing = [begin(client, ship(f"box {n}", until="back")) for n in range(6)]
    until(lambda: len(cluster.effects) == 6)
    temporal.kill()
    accepted = begin(cluster.at(0), ship("tea"))
    cluster.servers[0].kill()  # Now nothing but the journal knows of that run.
    time.sleep(SILENCE.total_seconds())
    temporal.start()
    until(lambda: all(attempts(cluster, id) > 1 for id in writing))
    cluster.open("back")
    for id in [*writing, accepted]:
        assert outcomes(client.await_status(id, "done")) == ["ok"]
    assert len(cluster.effects) == len(set(cluster.effects)) == 7


@pytest.mark.timeout(600)
@pytest.mark.parametrize("database", ["postgres", "temporal"])
def test_200_runs_end_or_wait_through_a_restart(cluster, postgres, temporal, database):
    clients = [cluster.at(0), cluster.at(1)]

    def ask(n):
        steps = [ship(f"first {n}"), linger("restart"), ship(f"second {n}")]
        steps += [refund(n)] * (n % 10 == 0)
        key = {"Idempotency-Key": f"{database} {n}"}
        while (sent := clients[n % 2].ask(plan(*steps), key, background=True)).status_code == 503:
            time.sleep(0.2)
        return sent.json()["id"]

    with ThreadPoolExecutor(4) as pool:
        ids = list(pool.map(ask, range(150)))
        until(lambda: cluster.effects.count("linger restart") >= 60, 180)
        shipped = len(cluster.effects)
        cluster.open("restart")  # So runs are queued, opening, writing and ending as it dies.
        more = pool.map(ask, range(150, 200))
        until(lambda: len(cluster.effects) > shipped + 10)
        if database == "postgres":
            postgres.restart("immediate")
        else:
            temporal.kill()
            temporal.start()
        ids += more
    until(lambda: time.sleep(0.3) or not clients[0].runs(status="running", limit=1), 300)
    runs = [clients[0].run(id) for id in ids]
    writes = [effect for effect in cluster.effects if effect != "linger restart"]
    assert len(writes) == len(set(writes))
    assert [run["status"] for run in runs] == (["waiting"] + ["done"] * 9) * 20
    shipments = [call for run in runs for call in run["calls"] if call["name"] == "ship"]
    known = {f"ship {call['arguments']['item']}" for call in shipments if call["outcome"] == "ok"}
    assert known == set(writes)
    # Only a `started` step whose commit was cut off leaves a write unknown, and it never began.
    assert len(known) == 400 or database == "postgres"
