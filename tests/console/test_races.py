"""Two managers decide one call at the same moment, through two servers that share a Postgres."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.console.person import button, in_browser, sign_in
from tests.console.relay import Relay
from tests.provider import Provider, calls, says
from tests.server.harness import Server, until

pytestmark = in_browser


@pytest.fixture
def workers(tmp_path, postgres_url):
    with Provider() as provider:
        servers = [Server(tmp_path / name, provider) for name in ("one", "two")]
        try:
            for server in servers:
                server.folder.mkdir()
                server.start({"CALLSHEET_JOURNAL": postgres_url})
                server.relay = Relay(int(server.url.rpartition(":")[2]))
            yield servers
        finally:
            for server in servers:
                server.stop()
                if hasattr(server, "relay"):
                    server.relay.stop()


async def race(workers, tabs, run, choices):
    """Each manager makes a choice, and the two requests are let go together. Gives who won."""

    async def choose(server, tab, choice):
        await tab.goto(f"{server.relay.url}/#/runs/{run['id']}")
        server.relay.seen.clear()
        server.relay.delay("POST")
        await button(tab, choice).click()
        if choice != "Approve":
            await tab.keyboard.press("Enter")
        await asyncio.to_thread(until, lambda: server.relay.count("POST"))

    await asyncio.gather(*map(choose, workers, tabs, choices))
    for server in workers:
        server.relay.mend()
    verdicts = [await tab.locator(".verdict").text_content() for tab in tabs]
    late = [verdict.startswith("Your decision came too late") for verdict in verdicts]
    assert sorted(late) == [False, True], verdicts
    await button(tabs[late.index(True)], "Dismiss").click()
    return late.index(False)


async def test_one_decision_wins_and_the_other_manager_is_told(workers, page):
    tabs, clerk = [page, await page.context.new_page()], workers[0].client()
    managers = [server.caller("approve") for server in workers]
    for server, tab, manager in zip(workers, tabs, managers, strict=True):
        await sign_in(tab, f"{server.relay.url}/#/approvals", manager.key)
        await expect(tab.get_by_text("Nothing needs you")).to_be_visible()

    pairs = [("Approve", "Deny"), ("Deny", "Approve"), ("Approve", "Approve")]
    for cents, choices in enumerate(pairs, 1):
        workers[0].provider.script(calls(("refund", {"cents": cents})), says("Done."))
        run = clerk.ask().json()
        winner = await race(workers, tabs, run, choices)
        paid, name = choices[winner] == "Approve", managers[winner].name
        told = f"Approved by {name} · It ran." if paid else f"Denied by {name}"
        for tab in tabs:
            await expect(tab.locator(".verdict")).to_have_text(told)
        clerk.await_status(run["id"], "done")
        assert sum(server.effects.count(f"refund {cents}") for server in workers) == paid

    workers[0].provider.script(calls(("crash", {})), says("Unsure."))
    run, choices = clerk.ask().json(), ("It happened", "It didn't happen")
    winner = await race(workers, tabs, run, choices)
    for tab in tabs:
        told = f"Checked by {managers[winner].name} · {choices[winner]}"
        await expect(tab.locator(".verdict")).to_have_text(told)
    assert clerk.run(run["id"])["calls"][0]["late_outcome"] == ("ok", "failed")[winner]
