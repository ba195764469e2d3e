"""What belongs to one server's process: its start, its limits, its log and its end."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from callsheet import Agent, JournalError, UsageError
from callsheet.server.serve import serve
from callsheet.testing import Script
from tests.provider import Raw, calls, chunks, fails, says
from tests.server.harness import KEY, until

SHIP = calls(("ship", {"item": "tea"}))


def linger(gate):
    return calls(("linger", {"until": gate}))


def test_a_server_with_no_key_makes_one_and_keeps_it(own_server):
    keys = []
    for _ in range(2):
        own_server.start({"CALLSHEET_API_KEY": ""})
        file = until(lambda: re.search(r"The key is in (.+)\n", own_server.output))[1]
        keys.append((own_server.folder / file).read_text().strip())
        assert keys[0] not in own_server.output
        assert own_server.client(keys[0]).get("/api/me").json()["scopes"] == ["*"]
        assert own_server.client(KEY).get("/api/me").status_code == 401
        own_server.stop()
    assert keys[0] == keys[1]
    home = own_server.folder / ".callsheet"
    assert (home / ".gitignore").read_text() == "*\n"
    assert [p.stat().st_mode & 0o077 for p in (home, home / "key", home / "journal.db")] == [0] * 3


def test_mistakes_at_the_start_are_clear_errors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("This is no journal.")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for agent, options, error, words in [
            (Agent(Script()), {"port": taken.getsockname()[1]}, UsageError, "already in use"),
            (Agent(Script()), {"port": 99_999}, UsageError, "0-65535"),
            (Agent(Script()), {"pool": 0}, UsageError, "pool must be"),
            (Agent(Script()), {"keys": "none.json"}, UsageError, "callsheet keys add"),
            (Agent(Script()), {"cors": ["app.example"]}, UsageError, "origins like"),
            (Agent(Script(), journal=":memory:"), {"workers": 2}, UsageError, "share"),
            (Agent(Script(), journal="notes.txt"), {}, JournalError, "not a callsheet journal"),
        ]:
            with pytest.raises(error, match=words):
                serve(lambda agent=agent: agent, **{"port": 0} | options)


def test_past_the_queue_is_503_and_the_admitted_finish(own_server, provider):
    client = own_server.start(pool=1, queue=1).client()
    provider.script(linger("go"), says("One."), says("Two."))

    def queued(n):
        return f"callsheet_runs_queued {n}.0" in client.get("/metrics").text

    first = client.ask(background=True).json()
    with own_server.half_asked(client, {"question": "Never mind."}):
        until(lambda: queued(1))
    until(lambda: queued(0))
    with ThreadPoolExecutor() as pool:
        second = pool.submit(client.ask)
        until(lambda: queued(1))
        refused = client.ask(stream=True)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert client.get("/healthz").status_code == 200
        own_server.open("go")
    assert (client.run(first["id"])["answer"], second.result().json()["answer"]) == ("One.", "Two.")
    assert len(client.runs()) == 2


def test_headers_without_end_are_cut_off(server):
    host, port = server.url.removeprefix("http://").split(":")
    with socket.create_connection((host, port)) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX: " + b"a" * 50_000_000)
    assert server.client().get("/healthz").status_code == 200


def test_a_deadline_is_504(own_server, provider):
    provider.script(linger("never"))
    response = own_server.start({"DESK_RUN_SECONDS": "0.3"}).client().ask()
    assert (response.status_code, response.json()["error"]["type"]) == (504, "timeout")


def test_a_reader_that_takes_nothing_stalls_no_run(server, ann, script):
    words = chunks(says("word"))
    script(Raw(iter([next(words).replace(b"word", b"word" * 250) * 8_000, *words])))
    with server.half_asked(ann, {"question": "Go.", "stream": True}):
        assert until(lambda: ann.runs(status="done"))


def test_logs_are_json_with_no_key_or_content_and_metrics_count(own_server, provider):
    client = own_server.start().client()
    provider.script(calls(("look", {"item": "PRIVATE"}), ("PRIVATE", {})), says("PRIVATE"))
    provider.script(fails(400, "The provider's reason."))
    id = client.ask("PRIVATE", thread="PRIVATE", headers={"X-Request-Id": "r1"}).json()["id"]
    client.ask()
    client.runs(thread="PRIVATE")
    metrics = client.get("/metrics").text
    for line in (
        'callsheet_runs_total{failure="",status="done"} 1.0',
        'callsheet_calls_total{outcome="ok",tool="look"} 1.0',
        'callsheet_tokens_total{kind="input",model="openai-chat:test"} 20.0',
        'callsheet_request_seconds_count{route="/api/agent",status="502"} 1.0',
        "callsheet_runs_active 0.0",
    ):
        assert line in metrics
    lines = [json.loads(line) for line in own_server.output.splitlines()[1:]]
    (request,) = (line for line in lines if line.get("request_id") == "r1")
    assert (request["run"], request["caller"], request["status"]) == (id, "owner", 200)
    assert "The provider's reason." in own_server.output
    assert "PRIVATE" not in own_server.output + metrics
    assert KEY not in own_server.output


def test_sigterm_drains_and_the_next_start_continues_the_rest(own_server, provider):
    client = own_server.start(drain_seconds=1.5).client()
    provider.script(linger("soon"), SHIP, linger("later"), says("Drained."), says("Continued."))
    with ThreadPoolExecutor() as pool:
        short = pool.submit(client.ask)
        until(lambda: own_server.effects)
        long = pool.submit(client.ask)
        until(lambda: "linger later" in own_server.effects)
        own_server.process.terminate()
        until(lambda: "draining" in own_server.output)
        own_server.open("soon")
    assert short.result().json()["answer"] == "Drained."
    assert (long.result().status_code, long.result().json()["error"]["type"]) == (
        424,
        "interrupted",
    )
    assert own_server.process.wait(30) == 0
    assert "Traceback" not in own_server.output
    own_server.open("later")
    run = own_server.start().client().await_status(long.result().json()["id"], "done")
    assert (run["answer"], own_server.effects.count("ship tea")) == ("Continued.", 1)


def test_a_dead_workers_run_goes_on_and_its_write_is_not_repeated(own_server, provider):
    own_server.start(workers=2)
    provider.script(calls(("ship", {"item": "tea", "until": "never"})), says("It may have gone."))
    id = own_server.client().ask(background=True).json()["id"]
    until(lambda: own_server.effects)
    os.kill(int((own_server.folder / "shipper").read_text()), signal.SIGKILL)
    run = own_server.client().await_status(id, "done")
    assert (run["calls"][0]["outcome"], own_server.effects) == ("unknown", ["ship tea"])
    for _ in range(4):  # Whichever worker answers, it counts for all.
        metrics = own_server.client().get("/metrics").text
        assert 'callsheet_tokens_total{kind="input",model="openai-chat:test"} 20.0' in metrics
    until(lambda: "callsheet_runs_active 0.0" in own_server.client().get("/metrics").text)
    own_server.process.terminate()
    assert own_server.process.wait(60) == 0


def test_a_worker_that_dies_during_a_health_check_is_noticed_at_once(own_server, provider):
    own_server.start(workers=2)
    provider.script(calls(("ship", {"item": "tea"})), says("Sent."))
    own_server.client().ask()
    worker = psutil.Process(int((own_server.folder / "shipper").read_text()))
    worker.suspend()
    time.sleep(1)  # for the parent to ask it how it is
    worker.kill()
    until(lambda: not worker.is_running(), 20)  # The parent would give up on an answer after 30.
    assert own_server.client().get("/readyz").status_code == 200


def test_workers_stop_when_their_parent_is_killed(own_server):
    own_server.start(workers=2)
    family = psutil.Process(own_server.process.pid).children()
    own_server.process.kill()
    until(lambda: all(not p.is_running() or p.status() == "zombie" for p in family))


def test_another_programs_interrupted_run_is_left_alone(own_server, provider):
    program = """if True:
        import os
        from callsheet import Agent
        from callsheet.testing import Script, call
        def leave() -> None:
            os._exit(0)
        Agent(Script(call("leave")), [leave], journal=".callsheet/journal.db").run_sync("Go.")
    """
    subprocess.run([sys.executable, "-c", program], cwd=own_server.folder, check=True)
    client = own_server.start().client()
    until(lambda: "run skipped" in own_server.output)
    assert (client.runs()[0]["status"], provider.requests) == ("running", [])
