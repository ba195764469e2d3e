"""The walk through examples/support.py that docs/order-support.md describes."""

import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack

from callsheet.server.keys import add_key
from tests.provider import calls, says
from tests.server.harness import ROOT, Client, until


def test_a_question_a_corrected_refund_and_an_export(tmp_path, provider):
    with ExitStack() as stack:

        def launch(name, *command, **variables):
            env = {key: value for key, value in os.environ.items() if "CALLSHEET_" not in key}
            output = stack.enter_context((tmp_path / name).open("w"))
            process = subprocess.Popen(
                [sys.executable, *command], cwd=tmp_path, env=env | variables, stdout=output
            )
            stack.callback(process.wait)
            stack.callback(process.kill)

        def printed(name, pattern):
            return until(lambda: re.search(pattern, (tmp_path / name).read_text()))[1]

        def key(name, tenant, *scopes):
            return add_key(name, scopes, path=tmp_path / ".callsheet/keys.json", tenant=tenant)

        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])
        keys = [key("ann", "tea"), key("fay", "tea", "approve", "finance")]
        keys.append(key("leo", "lamps", "approve", "finance"))
        model = "--model", "openai-chat:test", "--base-url", provider.url
        serve = "-m", "callsheet", "serve", ROOT / "examples/support.py", "--port", "0", *model
        launch("server", *serve, "--webhook", f"http://127.0.0.1:{port}")
        url, office = printed("server", r"Serving on (\S+)\n"), key("office", None, "complete")
        launch("office", ROOT / "examples/support_office.py", url, port, OFFICE_KEY=office)
        ann, fay, leo = (stack.enter_context(Client(url, one)) for one in keys)

        steps = ("choose_order", {}), ("refund", {"order": 2, "cents": 8900}), ("export_orders", {})
        provider.script(*map(calls, steps), says("Done."))
        run = ann.ask("Refund it all, and export my orders.").json()
        [asked], path = run["pending"], f"/api/runs/{run['id']}/resume"
        assert asked["why"] == "Which order: 1 (Teapot), 2 (龙井)?"
        assert (
            ann.post(path, json={"said": {asked["id"]: "3"}}).status_code == 400
        )  # The other shop's.
        [refund] = ann.post(path, json={"said": {asked["id"]: "2"}}).json()["pending"]
        assert printed("office", r"For finance at tea: refund, (\S+)\n") == run["url"]
        for who, cents, status in ((leo, 4000, 404), (fay, 9000, 400), (fay, 4000, 202)):
            edit = {"edit": {refund["id"]: {"cents": cents}}}
            assert who.post(path, json=edit).status_code == status
        _, refunded, exported = ann.await_status(run["id"], "done")["calls"]
        assert refunded["result"].endswith("Refunded 4000 cents for order 2.")
        assert exported["result"].splitlines() == ["1,Teapot,2400", "2,龙井,8900"]
