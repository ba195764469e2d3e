"""A run is deleted before the tab has seen what came of a request. Nothing is paid again."""

import pytest
from playwright.async_api import expect

from callsheet.testing import call
from tests.console.person import ask, button, happens, in_browser, link, sign_in

pytestmark = in_browser
REFUND = call("refund", cents=60)
UNSURE = "It may have been carried out"


async def send_and_lose_the_network(site, page):
    """The question is carried out, and its run is deleted while the tab can reach nothing."""
    site.script(REFUND, "Refunded.", REFUND, "Refunded again.")
    await sign_in(page)
    await expect(link(page, "look_up")).to_be_visible()
    site.relay.lose_answer("POST /api/agent$")
    site.relay.refuse("GET /api/runs")
    await ask(page, "Refund it.")
    await expect(page.locator(".turn")).to_contain_text("Reconnecting…")
    await delete_when_done(site)


async def delete_when_done(site):
    (run,) = await happens(lambda: site.owner.runs(status="done"))
    site.owner.delete(f"/api/runs/{run['id']}").raise_for_status()


@pytest.mark.parametrize("stops", [False, True])
async def test_a_question_is_not_carried_out_again(site, page, stops):
    await send_and_lose_the_network(site, page)
    if stops:
        await button(page, "Stop").click()
    site.relay.mend()
    await expect(page.get_by_role("alert")).to_contain_text(UNSURE)
    await expect(page.get_by_role("alert")).to_contain_text("Refund it.")
    await expect(page.get_by_label("Question")).to_have_value("")
    assert site.effects == [60] and not site.owner.runs()


async def test_a_question_is_not_sent_again_once_the_server_may_have_forgotten_its_key(site, page):
    await send_and_lose_the_network(site, page)
    await page.evaluate("""() => {
        const [now, parse] = [Date.now, Date.parse];
        Date.now = () => now() + 86_400_000;
        Date.parse = (text) => parse(text) + 86_400_000;
    }""")
    site.relay.seen.clear()
    site.relay.mend()
    await expect(page.get_by_role("alert")).to_contain_text(UNSURE)
    assert not site.relay.count("POST")


async def test_an_approval_that_was_sent_is_not_said_to_be_unrecorded(site, page):
    site.ask("Pay.", call("pay", account=1, amount=5), "Paid.")
    await sign_in(page, "/#/approvals", "manager-key")
    site.relay.delay("POST")
    await button(page, "Approve").click()
    await happens(lambda: site.relay.count("POST"))
    site.relay.refuse("GET")
    site.relay.lose_answer("POST")
    await delete_when_done(site)
    site.relay.mend()
    await expect(page.get_by_role("alert")).to_contain_text(UNSURE)
    await expect(page.get_by_role("alert")).not_to_contain_text("not recorded")
    assert site.effects == [(1, 5)]


async def test_a_delete_whose_answer_was_lost_is_not_said_to_have_failed(site, page):
    run = site.ask("Hello.", "Hi.")
    await sign_in(page, f"/#/runs/{run['id']}")
    site.relay.lose_answer("DELETE")
    page.once("dialog", lambda dialog: dialog.accept())
    await button(page, "Delete").click()
    await expect(page.get_by_text("No runs yet")).to_be_visible()
    await expect(page.get_by_role("alert")).to_be_empty()


async def test_an_approval_that_was_never_sent_is_said_to_be_unrecorded(site, page):
    run = site.ask("Pay.", call("pay", account=1, amount=5))
    await sign_in(page, "/#/approvals", "manager-key")
    await expect(button(page, "Approve")).to_be_enabled()
    site.relay.refuse("GET")
    await button(page, "Approve").click()
    site.owner.delete(f"/api/runs/{run['id']}").raise_for_status()
    site.relay.mend()
    await expect(page.get_by_role("alert")).to_contain_text("not recordedThis run was deleted.")
