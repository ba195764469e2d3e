"""Each kind of wait in a cluster, where it outlives the worker that made it."""

from tests.cluster.harness import Cluster
from tests.cluster.plans import follow_plan, outcomes, plan
from tests.server.harness import until
from tests.server.receiver import SECRET, Receiver

WAITER = "tests.server.waiter:agent"


def test_a_wait_holds_no_worker(tmp_path, provider, postgres_url, temporal):
    provider.default = follow_plan
    cluster = Cluster(tmp_path, provider, postgres_url, temporal)
    (tmp_path / ".callsheet").mkdir()
    (tmp_path / ".callsheet/webhook-secret").write_text(SECRET)
    with Receiver() as receiver:
        try:
            cluster.add_server(WAITER, "--webhook", receiver.url)
            cluster.add_worker(WAITER, "--pool", "1")
            owner = cluster.fill(servers=1, workers=1).at(0)
            steps = ("pay", {"amount": 80}), ("which", {}), ("export", {}), ("hurry", {})
            runs = [owner.ask(plan(step)).json() for step in steps]  # all through a pool of one
            cluster.workers[0].kill()
            cluster.add_worker(WAITER).ready()
            paying, asking, exporting, _ = ((run["id"], run["pending"][0]["id"]) for run in runs)
            owner.post(f"/api/runs/{paying[0]}/resume", json={"edit": {paying[1]: {"amount": 40}}})
            owner.post(f"/api/runs/{asking[0]}/resume", json={"results": {asking[1]: 7}})
            owner.post(f"/api/calls/{':'.join(exporting)}/result", json={"result": "made"})
            ended = [outcomes(owner.await_status(run["id"], "done")) for run in runs]
            assert ended == [["ok"], ["ok"], ["ok"], ["denied"]]
            assert cluster.effects == [f"export {':'.join(exporting)}", "pay 40"]
            until(lambda: all(receiver.about(run["id"]) for run in runs))
        finally:
            cluster.stop()
