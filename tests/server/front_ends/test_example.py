"""examples/use_chat in Chromium, against `callsheet serve examples/shop.py`, as in the manual."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import pytest
from playwright.async_api import async_playwright, expect

from tests.console.conftest import QUIET
from tests.provider import Raw, calls, chunks, says
from tests.server.front_ends.conftest import MODULES
from tests.server.harness import ROOT, until

CALLSHEET = [sys.executable, "-m", "callsheet"]


@contextmanager
def serving(command, folder, env):
    """Runs a program until the block ends, and gives the address that it prints."""
    output = folder / f"{os.urandom(4).hex()}.log"
    with output.open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)

    def announced():
        assert process.poll() is None, output.read_text()
        return re.search(r"http://127.0.0.1:\d+(?=\D)", output.read_text())

    try:
        yield until(announced, 60)[0]
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def app(tmp_path, provider):
    """The page's address, and the keys that it must never see."""
    if not (shutil.which("node") and (MODULES / "@ai-sdk/react").exists()):
        pytest.skip("needs Node 22, and the example's packages in .tools")
    env = {name: value for name, value in os.environ.items() if not name.startswith("CALLSHEET_")}

    def add_key(*words):
        command = [*CALLSHEET, "keys", "add", *words]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).strip()

    keys = {"CUSTOMER_KEY": add_key("customers")}
    keys["MANAGER_KEY"] = add_key("managers", "--scope", "approve")
    folder = shutil.copytree(
        ROOT / "examples/use_chat", tmp_path / "app", ignore=shutil.ignore_patterns("node_modules")
    )
    (folder / "node_modules").symlink_to(MODULES)
    serve = [*CALLSHEET, "serve", ROOT / "examples/shop.py", "--port", "0"]
    serve += ["--model", "openai-chat:test", "--base-url", provider.url]
    with serving(serve, tmp_path, env) as url:
        env |= keys | {"CALLSHEET_URL": url, "PORT": "0"}
        with serving(["node", "server.js"], folder, env) as page:
            yield page, keys.values()


def stalled(text, gate):
    """A reply that stops after its first words until the gate opens."""
    pieces = list(chunks(says(text)))
    yield from pieces[:3]
    gate.wait(30)
    yield from pieces[3:]


async def test_approve_reload_and_stop(app, provider, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH.")
    (address, keys), gate, never = app, threading.Event(), threading.Event()
    provider.script(
        calls(("get_order", {"order": 2})),
        calls(("refund", {"order": 2, "cents": 8900})),
        Raw(stalled("The desk lamp is refunded.", gate)),
        Raw(stalled("It takes three days.", never)),
    )
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page, faults, sent = await browser.new_page(viewport={"width": 820, "height": 560}), [], []
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda request: sent.append((request.url, request.headers)))
        expect.set_options(timeout=30_000)
        await page.goto(address)
        await page.get_by_role("button", name="Send").click()
        await expect(page.get_by_role("button", name="Approve")).to_be_visible()
        await page.screenshot(path=tmp_path / "asked.png")
        await page.reload()
        await page.get_by_role("button", name="Approve").click()
        await expect(page.get_by_text("The desk lam")).to_be_visible()

        await page.reload()
        await expect(page.get_by_role("button", name="Stop")).to_be_visible()
        gate.set()
        await expect(page.locator(".assistant p")).to_have_text(["The desk lamp is refunded."])
        await expect(page.locator("section")).to_have_count(2)
        await page.screenshot(path=tmp_path / "answered.png")

        await expect(page.get_by_role("button", name="Regenerate")).to_be_visible()
        await page.get_by_label("Message").fill("When?")
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("It takes thr")).to_be_visible()
        async with page.expect_response(lambda response: response.request.method == "DELETE"):
            await page.get_by_role("button", name="Stop").click()
        script = await (await page.request.get(f"{address}/page.js")).text()
        seen = str([sent, script, await page.content(), await page.context.cookies()])
        await browser.close()
    never.set()
    assert not faults
    assert not any(key in seen for key in keys)
    assert all(url.startswith((address, "data:")) for url, _ in sent)
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        assert db.execute("SELECT order_id, cents FROM refunds").fetchall() == [(2, 8900)]
    with closing(sqlite3.connect(tmp_path / ".callsheet/journal.db")) as db:
        statuses = db.execute("SELECT status FROM callsheet_runs ORDER BY seq").fetchall()
    assert statuses == [("done",), ("cancelled",)]


async def test_a_customer_sees_the_refund_once_a_manager_has_approved(app, provider, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH.")
    provider.script(calls(("refund", {"order": 2, "cents": 8900})), says("It is refunded."))
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = await browser.new_page()
        expect.set_options(timeout=30_000)
        await page.goto(f"{app[0]}/?customer")
        await page.get_by_role("button", name="Send").click()
        await expect(page.get_by_text("This waits for a manager.")).to_be_visible()
        await expect(page.get_by_role("button", name="Approve")).to_have_count(0)
        with closing(sqlite3.connect(tmp_path / ".callsheet/journal.db")) as db:
            [(run,)] = db.execute("SELECT id FROM callsheet_runs")
        subprocess.run([*CALLSHEET, "runs", "approve", run], cwd=tmp_path, capture_output=True)
        await expect(page.locator(".assistant p")).to_have_text(["It is refunded."])
        await expect(page.locator("section")).to_have_class(["output-available"])
        await browser.close()
