"""Clients that retry with no Idempotency-Key, while servers and workers die and freeze.

CALLSHEET_TEST_REQUESTS=300 runs the long form, and CALLSHEET_TEST_SEED chooses other faults.
"""

import itertools
import json
import os
import random
import shutil
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import openai
import pytest

from tests.cluster.harness import Balancer
from tests.cluster.plans import follow_plan, outcomes, plan, ship
from tests.server.harness import KEY, ROOT, Client, until

MODULES = ROOT / ".tools/node_modules"
REQUESTS = int(os.environ.get("CALLSHEET_TEST_REQUESTS", 30))
TIMEOUT, FREEZE, LAPSE = 8, 9, 5  # seconds; a frozen server's marks lapse within the last


class Door(Balancer):
    """A balancer that learns of new servers, but goes on sending to frozen ones."""

    def __init__(self, cluster):
        super().__init__(cluster.servers)
        self.learn(cluster)

    def learn(self, cluster):
        self._ports = itertools.cycle([httpx2.URL(one.url).port for one in cluster.servers])

    def finish_request(self, client, address):
        with suppress(ConnectionError):
            super().finish_request(client, address)


@contextmanager
def official(url):
    http = openai.DefaultHttpxClient(trust_env=False)
    options = {"api_key": KEY, "timeout": TIMEOUT, "max_retries": 12, "http_client": http}
    with openai.OpenAI(base_url=f"{url}/v1", **options) as sdk:

        def ask(question):
            messages = [{"role": "user", "content": question}]
            reply = sdk.chat.completions.create(model="desk", messages=messages)
            return reply.id.removeprefix("chatcmpl-")

        yield ask


@contextmanager
def vercel(url):
    program = Path(__file__).with_name("retrying.mjs")
    command = ["node", program, MODULES, f"{url}/v1", KEY, str(TIMEOUT)]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as node:

        def ask(question):
            print(question, file=node.stdin, flush=True)
            said = json.loads(node.stdout.readline())
            assert "id" in said, said
            return said["id"]

        yield ask


@contextmanager
def plain(url):
    with Client(url, KEY) as client:
        client.timeout = TIMEOUT

        def ask(question):
            for _ in range(30):
                with suppress(httpx2.TransportError):
                    if (response := client.ask(question)).status_code < 500:
                        assert response.is_success, response.text
                        return response.json()["id"]
                time.sleep(0.2)
            raise AssertionError("No attempt was answered.")

        yield ask


class Storm:
    def __init__(self, cluster, door, chance):
        self.cluster, self.door, self.chance = cluster, door, chance
        self.items = iter([f"item-{n}" for n in range(REQUESTS)])
        self.asked_at, self.runs, self.faults = {}, {}, Counter()

    def slow_model(self, request):
        """It takes its time, and so does the write, so that a fault can fall anywhere."""
        time.sleep(self.chance.uniform(0.1, 0.5))
        [(_, arguments)] = json.loads(request["messages"][1]["content"])
        threading.Timer(0.4, self.cluster.open, [arguments["until"]]).start()
        return follow_plan(request)

    def keep_asking(self, client):
        with client(self.door.url) as ask:
            for item in self.items:
                self.asked_at[item] = time.monotonic()
                try:
                    self.runs[item] = ask(plan(ship(item, until=item)))
                finally:
                    del self.asked_at[item]

    def strike(self, kind, role):
        member = self.chance.choice(getattr(self.cluster, role))
        if kind == "kill":
            member.kill()
            self.cluster.fill()
            self.door.learn(self.cluster)
        else:
            until(self._no_client_times_out_before_a_lapse, 120)
            with member.frozen():
                time.sleep(FREEZE)
        self.faults[f"{kind} {role}"] += 1

    def _no_client_times_out_before_a_lapse(self):
        oldest = min(list(self.asked_at.values()), default=time.monotonic())
        return time.monotonic() - oldest < TIMEOUT - LAPSE


@pytest.mark.skipif(
    not (shutil.which("node") and (MODULES / "@ai-sdk/openai-compatible").exists()),
    reason="needs Node 22, and: npm install --prefix .tools ai@7 @ai-sdk/openai-compatible@3 zod@4",
)
@pytest.mark.timeout(120 + REQUESTS)
def test_no_write_is_repeated_lost_or_stuck(cluster, monkeypatch):
    chance = random.Random(int(os.environ.get("CALLSHEET_TEST_SEED", 1)))
    kinds = list(itertools.product(("kill", "freeze"), ("servers", "workers")))
    with Door(cluster) as door, ThreadPoolExecutor(6) as pool:
        storm = Storm(cluster, door, chance)
        monkeypatch.setattr(cluster.provider, "default", storm.slow_model)
        clients = [pool.submit(storm.keep_asking, one) for one in (official, vercel, plain) * 2]
        order = sorted(kinds, key=lambda kind: kind[1] == "servers")  # The short form needs these.
        while not all(client.done() for client in clients):
            time.sleep(chance.uniform(0.5, 1.5))
            order = order or chance.sample(kinds, len(kinds))
            storm.strike(*order.pop())
        door.shutdown()
    for client in clients:
        client.result()
    reader = cluster.at(0)
    until(lambda: not reader.runs(status="running"), 60)
    effects = Counter(cluster.effects)
    assert [effect for effect, times in effects.items() if times > 1] == []
    ends = Counter()
    for item, id in storm.runs.items():
        run = reader.run(id)
        ends[end := "waiting" if run["status"] == "waiting" else outcomes(run)[0]] += 1
        assert run["status"] in ("done", "waiting") and end in ("ok", "unknown", "waiting"), run
        assert effects[f"ship {item}"] == 1 or end == "unknown", run
    assert len(storm.runs) == REQUESTS
    print(f"\n{REQUESTS} requests ended as {dict(ends)}, under {dict(storm.faults)}.")
