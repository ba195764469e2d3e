"""A tree is one run to the cluster, so it takes one place in a worker's pool."""

from tests.cluster.harness import Cluster
from tests.cluster.plans import follow_plan, outcomes, plan
from tests.server.test_children import CHILD, EFFECTS, SCRIPT, approve

NESTED = "tests.server.nested:agent"


def test_a_child_and_a_script_outlive_their_worker(tmp_path, provider, postgres_url, temporal):
    provider.default = follow_plan
    cluster = Cluster(tmp_path, provider, postgres_url, temporal)
    try:
        cluster.add_server(NESTED)
        cluster.add_worker(NESTED, "--pool", "1")
        owner = cluster.fill(servers=1, workers=1).at(0)
        runs = [owner.ask(plan(step)).json() for step in (CHILD, SCRIPT)]
        cluster.workers[0].kill()
        cluster.add_worker(NESTED, "--pool", "1").ready()
        assert [outcomes(approve(owner, run).json()) for run in runs] == [["ok"], ["ok"]]
        assert sorted(cluster.effects) == EFFECTS
    finally:
        cluster.stop()
