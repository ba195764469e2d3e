"""What a person asked for is neither lost nor reported wrongly, whatever the network does."""

import pytest
from playwright.async_api import expect

from callsheet.testing import call
from tests.console.person import ask, button, come_back, happens, in_browser, link, sign_in

pytestmark = in_browser
REFUND, PAY = call("refund", cents=60), call("pay", account=1, amount=5)


async def test_a_question_whose_answer_was_lost_is_found_again_after_a_reload(site, page):
    site.script(REFUND, "Refunded.")
    await sign_in(page)
    await expect(link(page, "look_up")).to_be_visible()
    site.relay.lose_answer("POST /api/agent$")
    site.relay.refuse("GET /api/runs")
    await ask(page, "Refund it.")
    await expect(page.locator(".turn")).to_contain_text("Reconnecting…")
    assert await happens(lambda: site.effects) == [60]
    await page.reload()
    await expect(page.locator(".turn")).to_contain_text("Reconnecting…")
    site.relay.mend()
    await expect(page.locator(".prose")).to_have_text("Refunded.")
    await expect(page.locator(".said")).to_have_count(1)
    await expect(page.get_by_role("alert")).to_be_empty()
    assert site.effects == [60] and len(site.owner.runs()) == 1


async def test_a_question_is_sent_after_the_person_has_left_its_page(site, page):
    site.script(REFUND, "Refunded.")
    await sign_in(page)
    site.relay.refuse("POST /api/agent$")
    await ask(page, "Refund it.")
    await link(page, "Runs").click()
    await expect(page.get_by_role("alert")).to_contain_text("not confirmed yet")
    site.relay.mend()
    await expect(page.locator("a.run-row")).to_contain_text("Refund it.")
    await link(page, "Chat").click()
    await expect(page.locator(".prose")).to_have_text("Refunded.")
    assert site.effects == [60]


async def test_a_question_that_is_refused_goes_back_to_its_box(site, page):
    await sign_in(page, "/#/chat/" + "x" * 600)  # No thread may have so long a name.
    await ask(page, "Hello.")
    await expect(page.get_by_role("alert")).to_contain_text("Your question was not accepted")
    await expect(page.get_by_label("Question")).to_have_value("Hello.")
    await expect(page.locator(".turn")).to_have_count(0)


async def test_an_approval_whose_answer_was_lost_is_shown_as_made(site, page):
    site.ask("Pay.", PAY, "Paid.")
    await sign_in(page, "/#/approvals", "manager-key")
    site.relay.lose_answer("POST")
    await button(page, "Approve").click()
    await expect(page.locator(".verdict")).to_have_text("Approved by manager · It ran.")
    await expect(page.get_by_role("alert")).to_be_empty()
    assert site.effects == [(1, 5)]


@pytest.mark.parametrize(
    ("made", "ours", "theirs", "told"),
    [
        (PAY, "Deny", lambda id: {"approve": [id]}, "Approved by owner · It ran."),
        (
            call("ship", order=1),
            "It didn't happen",
            lambda id: {"happened": {id: "It is on the van."}},
            "Checked by owner · It happened · It is on the van.",
        ),
    ],
    ids=["deny", "not happened"],
)
async def test_a_decision_that_comes_second_is_told_so(site, page, made, ours, theirs, told):
    run = site.ask("Go.", made, "Done.")
    await sign_in(page, f"/#/runs/{run['id']}", "manager-key")
    await button(page, ours).click()
    site.relay.delay("POST")
    await page.keyboard.press("Enter")
    await happens(lambda: site.relay.count("POST"))
    site.owner.post(f"/api/runs/{run['id']}/resume", json=theirs(run["calls"][0]["id"]))
    site.relay.mend()
    await expect(page.locator(".verdict")).to_have_text(f"Your decision came too late · {told}")
    await link(page, "Tools").click()
    await page.reload()
    await expect(page.get_by_role("alert")).to_contain_text(told)
    await button(page, "Dismiss").click()
    await expect(page.get_by_role("alert")).to_be_empty()


async def test_drafts_survive_a_change_of_thread_page_and_language_and_a_reload(site, page):
    site.ask("Pay.", PAY, thread="t")
    await sign_in(page, "/#/chat/t", "clerk-key")
    await button(page, "Deny").click()
    await page.keyboard.type("Too much")
    await page.get_by_label("Question").fill("In the thread")
    await link(page, "New chat").click()
    await expect(page.get_by_label("Question")).to_have_value("")
    await page.get_by_label("Question").fill("In a new chat")
    await link(page, "Tools").click()
    await page.reload()
    await link(page, "Chat").click()
    await expect(page.get_by_label("Question")).to_have_value("In a new chat")
    await link(page, "Pay.").click()
    await button(page, "中文").click()
    await come_back(page)
    await expect(page.get_by_label("问题")).to_have_value("In the thread")
    await expect(page.locator(".decision input")).to_have_value("Too much")
