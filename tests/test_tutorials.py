"""A reader's walk through each tutorial: its own file and commands, with a scripted DeepSeek."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.provider import Provider, calls, says

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    text = (DOCS / page).read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


class Terminal:
    def __init__(self, folder, **variables):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = str(free.getsockname()[1])
        self.folder = folder
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "CALLSHEET_PORT": self.port,
            **variables,
        }

    def run(self, commands):
        command = ["bash", "-ec", commands.replace(":8000", f":{self.port}")]
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return (done.stderr + done.stdout).decode()

    @contextmanager
    def serving(self, command):
        with subprocess.Popen(command.split(), cwd=self.folder, env=self.env) as server:
            try:
                while self.run("curl -s http://127.0.0.1:8000/readyz || true") == "":
                    assert server.poll() is None
                    time.sleep(0.1)
                yield
            finally:
                server.kill()


def walk(page, terminal):
    _install, try_it, serve, ask, approve, count = blocks(page, "sh")
    shown_call, shown_payments = blocks(page, "text")
    shown_wait = json.loads(blocks(page, "json")[0])["pending"][0]
    *add_keys, serve = serve.splitlines()
    (terminal.folder / "refunds.py").write_text(blocks(page, "python")[0], "utf-8")

    assert shown_call in terminal.run(try_it)
    terminal.run("\n".join(add_keys))
    with terminal.serving(serve):
        waiting = json.loads(terminal.run(ask))
    [call] = waiting["pending"]
    assert {name: call[name] for name in shown_wait} == shown_wait | {"id": call["id"]}

    approve = approve.replace("RUN", waiting["id"]).replace("CALL", call["id"])
    with terminal.serving(serve):
        refused = json.loads(terminal.run(approve.replace("manager.key", "shop.key")))
        assert refused["error"]["type"] == "forbidden"
        for command in (approve, approve, ask):
            run = json.loads(terminal.run(command))
            assert (run["id"], run["status"]) == (waiting["id"], "done")
    assert terminal.run(count) == shown_payments


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH.")
@pytest.mark.parametrize("page", ["tutorial.md", "tutorial.zh-CN.md"])
def test_the_tutorial_serves_an_approved_refund(page, tmp_path):
    with Provider() as provider:
        for order, cents in [(1, 2400), (2, 8900)]:
            provider.script(calls(("refund", {"order": order, "cents": cents})), says("Refunded."))
        terminal = Terminal(
            tmp_path,
            CALLSHEET_MODEL="deepseek:deepseek-flash",
            DEEPSEEK_API_KEY="sample",
            DEEPSEEK_BASE_URL=provider.url,
        )
        walk(page, terminal)


def test_the_invoices_are_read_once(tmp_path):
    (tmp_path / "example.py").write_text(blocks("invoices.zh-CN.md", "python")[0], "utf-8")
    (tmp_path / "invoices").mkdir()
    (tmp_path / "invoices/1.txt").write_text("西湖茶庄 2027年1月2日 价税合计 ¥89.50", "utf-8")
    invoice = {"seller": "西湖茶庄", "issued": "2027-01-02", "total": "89.50"}
    with Provider() as provider:
        provider.script(says(json.dumps(invoice | {"total": "0"})), says(json.dumps(invoice)))
        terminal = Terminal(tmp_path, DASHSCOPE_API_KEY="sample", DASHSCOPE_BASE_URL=provider.url)
        for _ in range(2):
            assert terminal.run("python example.py") == "1.txt 西湖茶庄 2027-01-02 89.50\n"
        assert len(provider.requests) == 2
