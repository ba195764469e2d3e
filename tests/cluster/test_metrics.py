import re

import httpx2

from tests.cluster.harness import DESK
from tests.cluster.plans import plan


def test_a_worker_serves_the_metrics_of_its_runs_on_loopback(unstaffed):
    worker = unstaffed.add_worker(DESK, "--metrics-port", "0").ready()
    port = re.search(r"Metrics on port (\d+) of 127\.0\.0\.1\n", worker.output)[1]
    assert unstaffed.at(0).ask(plan(("crash", {}))).json()["answer"] == "Done."
    metrics = httpx2.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    assert 'callsheet_calls_total{outcome="unknown",tool="crash"} 1.0' in metrics
    assert 'callsheet_tokens_total{kind="input"' in metrics

    for unusable in (port, "70000"):
        second = unstaffed.add_worker(DESK, "--metrics-port", unusable)
        assert second.process.wait(60) == 2
        assert re.fullmatch(r"callsheet: Can't listen on .* --metrics-port .*\n", second.output)
