"""An agent that a tool runs under other rights stays the tool's own business."""

import pytest
from starlette.testclient import TestClient

from callsheet import Agent, Caller, File, create_app, tool
from callsheet.exports import read_export
from callsheet.testing import Script, call

SECRET = "salary-of-the-boss"
CALLERS = {"ann": Caller("ann"), "root": Caller("root", ["admin"])}


def service(tmp_path, inner_caller):
    @tool(read_only=True)
    def payroll() -> list:
        """Read the payroll."""
        return [SECRET, File.from_bytes(SECRET.encode(), "text/plain", name=f"{SECRET}.txt")]

    async def headcount() -> str:
        """Count the staff."""
        inner = Agent(Script(call("payroll"), f"Three, and {SECRET}."), [payroll], name="hr")
        await inner.run("Count them", caller=inner_caller)
        return "3"

    agent = Agent(Script(call("headcount"), "Three."), [headcount], journal=tmp_path / "runs.db")
    return TestClient(create_app(agent, lambda request: CALLERS[request.headers["who"]]))


@pytest.mark.parametrize(
    ("inner", "reader", "sees"),
    [
        (None, "ann", False),
        (Caller("hr", ["*"]), "ann", False),
        (Caller("hr", ["*"]), "root", True),
        (CALLERS["ann"], "ann", True),
    ],
)
def test_only_those_who_may_read_the_inner_run_get_its_steps(tmp_path, inner, reader, sees):
    with service(tmp_path, inner) as client:
        body = {"question": "How many?", "stream": True}
        streamed = client.post("/api/agent", json=body, headers={"who": "ann"}).text
        client.headers["who"] = reader
        [line] = client.get("/api/runs").json()["runs"]
        path = f"/api/runs/{line['id']}"
        pages = [client.get(path + end) for end in ("", "/events", "/export")]
        digest = File.from_bytes(SECRET.encode(), "text/plain").digest
        download = client.get(f"{path}/files/{digest}")
    assert (SECRET in streamed) == (inner == CALLERS["ann"])
    assert [SECRET in page.text for page in pages] == [sees] * 3
    assert download.status_code == (200 if sees else 404)
    assert read_export(pages[2].json()).runs[-1][-1].status == "done"
