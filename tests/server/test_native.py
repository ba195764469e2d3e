import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.provider import Raw, calls, chunks, fails, says
from tests.server.desk import INSTRUCTIONS
from tests.server.harness import events, text_of, until

LOOK = calls(("look", {"item": "茶"}))
SHIP = calls(("ship", {"item": "tea"}))
REFUND = calls(("refund", {"cents": 500}))
LINGER = calls(("linger", {"until": "go"}))
ONCE = {"Idempotency-Key": "order/7 ?#"}


def test_a_question_gets_its_answer_calls_and_usage(ann, script):
    script(LOOK, says("有货。"))
    response = ann.ask("有茶吗？", stream=None, headers={"X-Request-Id": "trace-1"})
    run = response.json()
    assert (response.status_code, run["status"], run["answer"]) == (200, "done", "有货。")
    assert [(c["arguments"], c["result"]) for c in run["calls"]] == [
        ({"item": "茶"}, "茶 is in stock")
    ]
    assert run["usage"]["input_tokens"] == 20
    assert (response.headers["x-request-id"], response.headers["x-run-id"]) == (
        "trace-1",
        run["id"],
    )


def test_a_stream_starts_with_the_id_and_ends_with_the_answer(ann, script):
    script(LOOK, says("It is in stock."))
    with ann.asking() as stream:
        told = list(stream)
    kinds = [event["type"] for event in told if event["type"] not in ("text", "progress")]
    assert kinds == ["run", "call", "result", "done"]
    assert told[0]["id"] == told[-1]["id"]
    assert text_of(told) == told[-1]["answer"] == "It is in stock."


def test_a_schema_gives_a_typed_answer(ann, script):
    script(says('{"score": "high"}'), says('{"score": 9}'))
    schema = {"type": "object", "properties": {"score": {"type": "integer"}}}
    assert ann.ask(schema=schema).json()["answer"] == {"score": 9}


def test_a_thread_remembers(server, ann, script):
    script(says("Hello, Ann."), says("Ann."))
    ann.ask("I am Ann.", thread="t")
    ann.ask("Who am I?", thread="t")
    said = [message["content"] for message in server.provider.requests[-1]["messages"]]
    assert said == [INSTRUCTIONS, "I am Ann.", "Hello, Ann.", "Who am I?"]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 400, "question"),
        (b"{", 400, "not valid JSON"),
        (b"\xff\xfe", 400, "not valid JSON"),
        (b"[]", 400, "Expected `object`"),
        (b'{"question": 7}', 400, "$.question"),
        (b'{"question": " ", "stream": true}', 400, "empty"),
        (b'{"question": "a", "question": "b"}', 400, "duplicate"),
        (b'{"question": "a", "treads": "b"}', 400, "treads"),
        (b'{"question": "a", "stream": "yes"}', 400, "$.stream"),
        (b'{"question": "a", "tool_choice": "nope"}', 400, "tool_choice"),
        (b'{"question": "a", "schema": {"type": "nothing"}}', 400, "schema is invalid"),
        (b'{"question": [{"role": "king"}]}', 400, "role"),
        (b'{"question": ' + b"[" * 64 + b"]" * 64 + b"}", 400, "64 levels"),
        (b"[" * 100_000, 400, "64 levels"),
        (b'{"question": "a", "schema": {"maximum": 1e999}}', 400, "finite"),
        (b'{"question": "a", "schema": {"maximum": NaN}}', 400, "finite"),
        (b'{"question": "a", "\\ud83d": 1}', 400, "does not fit"),
        (b" " * 200_001, 413, "200,000 bytes"),
        (lambda: iter([b" " * 150_000] * 2), 413, "200,000 bytes"),
    ],
    ids=lambda value: repr(value)[:24] if isinstance(value, bytes) else None,
)
def test_a_bad_body_is_refused_with_the_cause(server, body, status, words):
    response = server.client().post("/api/agent", content=body() if callable(body) else body)
    error = response.json()["error"]
    assert response.status_code == status
    assert words in error["message"]
    assert error["request_id"] == response.headers["x-request-id"]
    assert not server.provider.requests


def test_a_body_saved_on_windows_is_read(ann, script):
    script(says("Yes."))
    body = '{\r\n"question": "你好"\r\n}\r\n'.encode("utf-8-sig")
    assert ann.post("/api/agent", content=body).json()["answer"] == "Yes."


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/api/nothing", 404),
        ("PUT", "/api/agent", 405),
        ("GET", "/api/runs/none", 404),
        ("GET", "/api/runs?status=late", 400),
        ("GET", "/api/runs?limit=0", 400),
        ("GET", "/api/runs?before=x", 400),
        ("GET", "/metrics", 403),
    ],
)
def test_every_error_has_one_shape(ann, method, path, status):
    response = ann.request(method, path)
    assert response.status_code == status
    assert set(response.json()["error"]) == {"type", "message", "retryable", "request_id", "run_id"}


def test_a_provider_failure_is_502_without_its_words(ann, script):
    script(*[fails(500, "key sk-123 broke")] * 4)
    response = ann.ask()
    assert (response.status_code, response.json()["error"]["retryable"]) == (502, True)
    with ann.asking() as stream:
        last = list(stream)[-1]
    assert last["error"]["type"] == "provider"
    assert "sk-123" not in response.text + json.dumps([last, ann.run(last["id"])])


@pytest.mark.parametrize("way", ["key", "resume"])
def test_a_failure_after_a_write_is_424_and_can_go_on(server, ann, script, way):
    script(SHIP, fails(500), fails(500), says("Shipped."))
    failed = ann.ask(headers=ONCE)
    assert (failed.status_code, failed.headers["x-should-retry"]) == (424, "false")
    id = failed.json()["id"]
    again = ann.ask(headers=ONCE) if way == "key" else ann.post(f"/api/runs/{id}/resume")
    assert (again.json()["id"], again.json()["answer"]) == (id, "Shipped.")
    assert server.effects == ["ship tea"]


def test_one_key_sent_many_times_at_once_is_one_run(server, ann, script):
    script(SHIP, says("Shipped."))
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(lambda _: ann.ask(headers=ONCE).json(), range(6)))
    assert {(run["id"], run["answer"]) for run in runs} == {(runs[0]["id"], "Shipped.")}
    assert server.effects == ["ship tea"]
    assert ann.ask("Something else.", headers=ONCE).status_code == 422


@pytest.mark.parametrize("stream", [True, False])
def test_hanging_up_cancels_and_a_retry_continues(server, ann, script, stream):
    script(SHIP, LINGER, says("Done."))
    with server.half_asked(ann, {"question": "Go.", "stream": stream}, ONCE):
        until(lambda: "linger go" in server.effects)
    until(lambda: ann.runs(status="cancelled"))
    server.open("go")
    assert ann.ask(headers=ONCE).json()["answer"] == "Done."
    assert server.effects.count("ship tea") == 1


def test_a_background_run_outlives_its_caller_and_its_watchers(server, ann, script):
    script(LINGER, says("Done."))
    accepted = ann.ask(background=True)
    id = accepted.json()["id"]
    assert (accepted.status_code, accepted.json()["status"]) == (202, "running")
    with ann.stream("GET", f"/api/runs/{id}/events") as watch:
        assert any(line == ": keep-alive" for line in watch.iter_lines())
    assert ann.delete(f"/api/runs/{id}").status_code == 409
    server.open("go")
    assert ann.await_status(id, "done")["answer"] == "Done."
    assert ann.delete(f"/api/runs/{id}").status_code == 204
    assert ann.get(f"/api/runs/{id}").status_code == 404


def test_a_watch_goes_on_from_its_last_event(ann, script):
    rest = threading.Event()

    def slowly():
        for n, chunk in enumerate(chunks(says("One two three."))):
            assert n < 2 or rest.wait(30)
            yield chunk

    script(LOOK, Raw(slowly()))
    with ann.asking(background=True) as stream:
        first = []
        while "two" not in text_of(first):
            first.append(next(stream))
    last = max(event["n"] or 0 for event in first)
    url = f"/api/runs/{first[0]['id']}/events"
    with ann.stream("GET", url, headers={"Last-Event-ID": str(last)}) as watch:
        rest.set()
        told = list(events(watch))
    assert [event["type"] for event in told if event["type"] != "text"] == ["run", "reset", "done"]
    assert text_of(told) == "One two three."
    assert ann.get(url, headers={"Last-Event-ID": "99"}).status_code == 400


def test_cancelling_ends_the_request_that_waits(server, ann, script):
    script(LINGER)
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(ann.ask)
        until(lambda: server.effects)
        assert ann.post(f"/api/runs/{ann.runs()[0]['id']}/cancel").json()["status"] == "cancelled"
    assert (asked.result().status_code, asked.result().json()["status"]) == (424, "cancelled")


def test_an_approval_runs_once_as_the_first_caller(server, ann, script):
    script(REFUND, says("Refunded."))
    waiting, boss = ann.ask(), server.caller("approve")
    run = waiting.json()
    assert (waiting.status_code, run["url"]) == (202, f"{server.url}/#/runs/{run['id']}")
    assert run["id"] in [one["id"] for one in boss.runs(status="waiting")]

    def approve(_):
        return boss.post(
            f"/api/runs/{run['id']}/approve", json={"calls": [run["pending"][0]["id"]]}
        )

    with ThreadPoolExecutor(4) as pool:
        answers = [response.json() for response in pool.map(approve, range(4))]
    assert {answer["answer"] for answer in answers} == {"Refunded."}
    call = answers[0]["calls"][0]
    assert (call["by"], call["result"]) == (boss.name, f"refunded 500 for {ann.name}")
    assert server.effects == ["refund 500"]


def test_a_denial_reaches_the_model_with_its_reason(server, ann, script):
    script(REFUND, says("Sorry."))
    run = ann.ask().json()
    body = {"calls": [run["pending"][0]["id"]], "reason": "Too much.", "stream": True}
    with server.client().stream("POST", f"/api/runs/{run['id']}/deny", json=body) as response:
        assert list(events(response))[-1]["answer"] == "Sorry."
    assert "Too much." in server.provider.requests[-1]["messages"][-1]["content"]
    assert not server.effects


def test_a_person_records_what_became_of_an_unknown_call(server, ann, script):
    script(calls(("crash", {})), fails(400))
    response = ann.ask()
    run = response.json()
    assert "hunter2" not in response.text + ann.get(f"/api/runs/{run['id']}/export").text
    assert [one["id"] for one in ann.runs(unknown=True)] == [run["id"]]
    url, body = f"/api/runs/{run['id']}/resume", {"happened": {run["calls"][0]["id"]: "It ran."}}
    assert ann.post(url, json=body).status_code == 403
    checked = server.caller("approve").post(url, json=body)
    assert (checked.status_code, checked.json()["calls"][0]["late"]) == (200, "It ran.")
    assert not ann.runs(unknown=True)


def test_runs_are_filtered_and_paged(ann, script):
    script(*[says("Yes.")] * 3, REFUND)
    for n in range(4):
        ann.ask(f"q{n}", thread="even" if n % 2 == 0 else None)
    first = ann.get("/api/runs?limit=2").json()
    second = ann.get("/api/runs", params={"limit": 2, "before": first["next"]}).json()
    assert [run["question"] for run in first["runs"] + second["runs"]] == ["q3", "q2", "q1", "q0"]
    assert second["next"] is None
    assert [run["question"] for run in ann.runs(thread="even")] == ["q2", "q0"]
    assert [run["question"] for run in ann.runs(status="waiting")] == ["q3"]


def test_a_run_is_read_and_exported_with_instructions_only_for_an_admin(server, ann, script):
    thought = says("Two.")
    thought["message"]["extra_content"] = {"signature": "OPAQUE"}
    script(says("One."), thought)
    first, id = (ann.ask(question, thread="t").json()["id"] for question in ("1?", "2?"))
    run, export = ann.run(id), ann.get(f"/api/runs/{id}/export").json()
    assert (run["question"], run["caller"], run["thread"], run["parent"]) == (
        "2?",
        ann.name,
        "t",
        first,
    )
    assert [step["kind"] for step in run["steps"]] == ["opened", "replied", "ended"]
    assert (export["format"], [steps[0]["run"] for steps in export["runs"]]) == (
        "callsheet-run",
        [first, id],
    )
    assert "OPAQUE" in json.dumps(export)
    assert "OPAQUE" not in json.dumps(run)
    assert "SWORDFISH" not in json.dumps([run, export])
    assert server.caller("admin").run(id)["steps"][0]["instructions"] == INSTRUCTIONS


def test_a_caller_learns_who_it_is_and_what_it_may_call(server, ann, script):
    script(LOOK, says("Yes."))
    ann.ask()
    me = {"id": ann.name, "scopes": [], "rate": None, "agent": "desk", "model": "openai-chat:test"}
    assert ann.get("/api/me").json() == me | {
        "tenant": None,
        "keepalive_seconds": 1,
        "body_bytes": 200_000,
    }
    listed = ann.get("/api/tools").json()
    tools = {tool["name"]: tool for tool in listed["tools"]}
    sent = [tool["function"]["name"] for tool in server.provider.requests[0]["tools"]]
    assert [tool["name"] for tool in listed["declarations"]] == sent == list(tools)
    assert (tools["look"]["stats"]["calls"], tools["refund"]["approval"]) == (1, "always")
    assert "audit" not in tools
    assert "audit" in server.caller("books").get("/api/tools").text


def test_a_callers_rate_is_its_own(server, ann, script):
    script(*[says("Yes.")] * 3)
    limited = server.caller(rate=2)
    responses = [limited.ask() for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert 1 <= int(responses[-1].headers["retry-after"]) <= 30
    assert len(limited.runs()) == 2
    assert ann.ask().status_code == 200
