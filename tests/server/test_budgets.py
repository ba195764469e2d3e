"""A key's budget and the report of spending, through each door of the service."""

import pytest

from callsheet.server.keys import add_key, remove_key
from tests.provider import calls, says

PRICED = {"DESK_PRICE": "100000"}  # so that a reply of the provider's 15 tokens costs $1.50


def holder(server, name, *scopes, **options):
    return server.client(add_key(name, scopes, path=server.keys, **options), name)


def test_a_spent_budget_is_a_402_at_every_door(own_server):
    server = own_server.start(PRICED)
    server.provider.default = says("Hello")
    ann, bob = holder(server, "ann", budget=1), holder(server, "bob")
    first = ann.ask(headers={"Idempotency-Key": "k"}).json()
    assert first["cost"] == 1.5
    assert ann.ask(headers={"Idempotency-Key": "k"}).json() == first
    assert ann.delete(f"/api/runs/{first['id']}").status_code == 204
    chat = {"model": "callsheet", "messages": [{"role": "user", "content": "Hi"}]}
    plain = chat | {"model": ann.get("/v1/models").json()["data"][-1]["id"]}
    refusals = [ann.ask(), ann.ask(stream=True), ann.ask(background=True)]
    refusals += [ann.post("/v1/chat/completions", json=body) for body in (chat, plain)]
    refusals.append(ann.post("/v1/responses", json={"model": "callsheet", "input": "Hi"}))
    message = {"id": "m", "role": "user"}
    in_parts = message | {"parts": [{"type": "text", "text": "Hi"}]}
    refusals.append(ann.post("/api/ai-sdk", json={"id": "c", "messages": [in_parts]}))
    ag_ui = {"threadId": "t", "runId": "r", "messages": [message | {"content": "Hi"}]}
    refusals.append(ann.post("/api/ag-ui", json=ag_ui))
    for response in refusals:
        assert response.status_code == 402 and "its budget of $1" in response.text
    assert refusals[0].json()["error"]["type"] == "budget"
    assert len(server.provider.requests) == 1 and bob.ask().status_code == 200


def test_a_run_that_its_budget_stopped_goes_on_once_that_is_raised(own_server):
    server = own_server.start(PRICED)
    server.provider.script(calls(("missing", {})), says("Done."))
    ann = holder(server, "ann", budget=1)
    stopped = ann.ask()
    assert (stopped.status_code, stopped.json()["stopped_by"]) == (402, "budget")
    path = f"/api/runs/{stopped.json()['id']}/resume"
    assert server.client().post(path, json={}).status_code == 402  # whoever resumes it
    remove_key("ann", server.keys)
    assert holder(server, "ann", budget=5).post(path, json={}).json()["answer"] == "Done."


def test_a_budget_is_refused_for_a_model_with_no_price(own_server):
    response = holder(own_server.start(), "ann", budget=1).ask()
    assert response.status_code == 402 and "needs the price of" in response.text
    assert not own_server.provider.requests


def test_spending_stops_at_the_caller_and_the_tenant(own_server):
    server = own_server.start(PRICED)
    server.provider.default = says("Hello")
    ann, admin = (
        holder(server, "ann", budget=9, tenant="a"),
        holder(server, "x", "admin", tenant="a"),
    )
    stranger = holder(server, "ann", tenant="b")
    for client in (ann, ann, admin, stranger):
        client.ask().raise_for_status()

    def costs(client, **query):
        lines = client.get("/api/spending", params=query).json()["by_caller"]
        return {(line["tenant"], line["name"]): line["cost"] for line in lines}

    assert costs(ann) == {("a", "ann"): 3}
    assert costs(admin) == {("a", "ann"): 3, ("a", "x"): 1.5}
    assert len(costs(server.client())) == 3 and not costs(admin, until="2020-01-01")
    report = ann.get("/api/spending").json()
    assert (report["budget"], report["spent"], report["by_day"][0]["requests"]) == (9, 3, 2)
    assert ann.get("/api/spending?since=yesterday").status_code == 400


@pytest.mark.parametrize("budget", [0, -5, float("nan")])
def test_a_budget_is_above_0(tmp_path, budget):
    with pytest.raises(ValueError, match="above 0"):
        add_key("ann", path=tmp_path / "keys.json", budget=budget)
