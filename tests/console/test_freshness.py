"""Each run has one copy in the page, and it stays fresh."""

from playwright.async_api import expect

from callsheet.testing import call
from tests.console.person import ask, button, come_back, in_browser, link, sign_in

pytestmark = in_browser
PAY = call("pay", account=1, amount=5)


async def test_runs_that_wait_for_a_client_do_not_hide_an_approval(site, page):
    site.ask("Pay.", PAY)
    tools = [{"type": "function", "function": {"name": "theirs", "parameters": {"type": "object"}}}]
    for n in range(21):
        site.script(call("theirs"))
        body = {"model": "callsheet", "messages": [{"role": "user", "content": f"{n}"}]}
        site.ann.post("/v1/chat/completions", json=body | {"tools": tools}).raise_for_status()
    await sign_in(page, "/#/approvals", "manager-key")
    await expect(page.locator(".asked")).to_have_text(["Pay."])
    await expect(page.locator(".count")).to_have_text("1")
    await expect(button(page, "Show more")).to_have_count(0)


async def test_an_empty_inbox_is_not_claimed_while_the_server_is_down(site, page):
    await sign_in(page, "/#/approvals", "manager-key")
    await expect(page.get_by_text("Nothing needs you")).to_be_visible()
    site.relay.refuse("GET")
    await come_back(page)
    await expect(page.locator("main")).to_contain_text("The server can't be reached.")
    await expect(page.get_by_role("alert")).to_contain_text("This page may be out of date.")
    await expect(page.get_by_text("Nothing needs you")).to_have_count(0)
    site.ask("Pay.", PAY)
    site.relay.mend()
    await expect(button(page, "Approve")).to_be_visible()  # by the page's own poll
    await expect(page.get_by_role("alert")).to_be_empty()


async def test_an_approved_call_that_becomes_unknown_has_one_card(site, page):
    run = site.ask("Pay.", call("pay", account=0, amount=5), "Unsure.")
    await sign_in(page, "/#/approvals", "manager-key")
    await button(page, "Approve").click()
    await expect(button(page, "It happened")).to_be_visible()
    await expect(page.locator(".decision")).to_have_count(1)
    site.ann.await_status(run["id"], "done")
    site.owner.post(f"/api/runs/{run['id']}/resume", json={"happened": {run["calls"][0]["id"]: ""}})
    await come_back(page)
    await expect(page.locator(".verdict")).to_have_text("Checked by owner · It happened")
    await expect(page.locator(".decision button")).to_have_count(0)


async def test_a_repeated_write_says_that_the_first_was_confirmed(site, page):
    first = site.ask("Ship.", call("ship", order=1), "Unsure.", thread="t")
    second = site.ask("Again.", call("ship", order=1), thread="t")
    await sign_in(page, f"/#/runs/{second['id']}", "manager-key")
    await expect(page.locator(".grounds")).to_contain_text("may have taken effect")
    await expect(button(page, "Approve")).to_be_enabled()
    site.relay.delay("GET /api/runs/")
    found = {"happened": {first["calls"][0]["id"]: ""}}
    site.owner.post(f"/api/runs/{first['id']}/resume", json=found).raise_for_status()
    await button(page, "Approve").click()  # on the strength of words that are out of date
    site.relay.mend()
    await expect(page.get_by_role("alert")).to_contain_text("The call changed after you looked.")
    await expect(page.locator(".grounds")).to_contain_text("A person confirmed that it took effect")
    await button(page, "中文").click()
    await expect(page.locator(".grounds")).to_contain_text("之前执行过。 已有人核实它已生效")
    assert not site.relay.count("POST")


async def test_the_chat_and_its_threads_follow_what_happens_elsewhere(site, page):
    first = site.ask("First.", ("One", site.gates["text"], "."), thread="other", background=True)
    await sign_in(page, "/#/chat/t", "ann-key")
    await expect(link(page, "First.")).to_contain_text("Running")
    site.gates["text"].set()
    site.ann.await_status(first["id"], "done")
    site.ask("Pay.", PAY, thread="t")
    last = site.ask("Thanks.", "Welcome.", thread="t")
    await come_back(page)
    await expect(page.locator(".said")).to_have_text(["Pay.", "Thanks."])
    await expect(link(page, "Pay.")).to_contain_text("Waiting")
    await expect(link(page, "First.")).not_to_contain_text("Running")
    site.ann.delete(f"/api/runs/{last['id']}").raise_for_status()
    await come_back(page)
    await expect(page.locator(".said")).to_have_text(["Pay."])

    await link(page, "Tools").click()
    calls = page.locator(".tool", has_text="look_up").locator("dd").first
    await expect(calls).to_have_text("0")
    site.ask("Look.", call("look_up", text="a"), "Found.")
    await come_back(page)
    await expect(calls).to_have_text("1")


async def test_a_stalled_stream_is_replaced_and_stop_still_works(site, page):
    site.script(("Once upon", site.gates["never"], ""))
    await sign_in(page)
    await ask(page, "Tell a story.")
    await expect(page.locator(".prose")).to_have_text("Once upon")
    async with page.expect_response("**/events"):
        site.relay.stall("POST /api/agent$")
    await expect(page.locator(".working")).to_have_text("Working…")
    await expect(page.locator(".prose")).to_have_text("Once upon")
    site.relay.stall("GET .*/events")
    site.relay.delay("GET .*/events")
    await button(page, "Stop").click()
    await expect(page.get_by_text("The run was stopped.")).to_be_visible()
