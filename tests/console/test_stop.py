"""Stop holds wherever the question is by then, and loses nothing that was sent with it."""

import asyncio

import pytest
from playwright.async_api import expect

from callsheet.testing import call
from tests.console.person import ask, attach, button, happens, in_browser, link, sign_in

pytestmark = in_browser
REFUND, PAY = call("refund", cents=60), call("pay", account=1, amount=5)


async def is_back_in_its_box(page, question, file):
    await expect(page.get_by_label("Question")).to_have_value(question)
    await expect(button(page, f"Remove {file}")).to_be_visible()
    await expect(page.locator(".said", has_text=question)).to_have_count(0)


async def test_a_question_that_is_stopped_before_it_has_an_id_is_never_sent(site, page):
    site.script(REFUND, "Refunded.")
    await sign_in(page)
    await attach(page, "receipt.txt", b"60 cents")
    site.relay.delay("GET /api/agent/id")
    await ask(page, "Refund it.")
    await happens(lambda: site.relay.count("GET /api/agent/id"))
    await button(page, "Stop").click()
    await is_back_in_its_box(page, "Refund it.", "receipt.txt")
    site.relay.mend()
    await asyncio.sleep(0.7)
    await page.reload()
    await is_back_in_its_box(page, "Refund it.", "receipt.txt")
    assert not site.relay.count("POST") and not site.owner.runs()

    await button(page, "Send").click()
    await expect(page.locator(".prose")).to_have_text("Refunded.")
    assert site.effects == [60]


async def test_a_question_that_stop_overtook_keeps_its_thread_and_files(site, page):
    site.ask("Order 7 broke.", "Sorry.", thread="t")
    site.script(REFUND, "Refunded.")
    await sign_in(page, "/#/chat/t", "ann-key")
    await attach(page, "receipt.txt", b"60 cents")
    site.relay.delay("POST /api/agent$")
    await ask(page, "Refund it.")
    await happens(lambda: site.relay.count("POST /api/agent$"))
    await button(page, "Stop").click()
    await expect(page.get_by_text("The run was stopped.")).to_be_visible()
    site.relay.mend()
    await page.reload()
    await expect(page.locator(".said")).to_have_text(["Order 7 broke.", "Refund it."])
    await expect(page.locator(".turn .files")).to_contain_text("receipt.txt")
    assert len(site.model.requests) == 1 and not site.effects

    await button(page, "Resume").click()
    await expect(page.locator(".prose").last).to_have_text("Refunded.")
    earlier, _, question = site.model.requests[1].messages
    assert earlier.text == "Order 7 broke." and question.files[0].data == b"60 cents"


async def test_stop_does_not_wait_to_upload_large_files_and_gives_them_back(site, page):
    await sign_in(page)
    await attach(page, "scan.txt", b"x" * 500_000)
    site.relay.delay("POST /api/agent$")
    await ask(page, "Refund it.")
    await happens(lambda: site.relay.count("POST /api/agent$"))
    async with page.expect_request("**/agent/cancel") as stop:
        await button(page, "Stop").click()
    assert len((await stop.value).post_data) < 1000
    await is_back_in_its_box(page, "Refund it.", "scan.txt")
    site.relay.mend()
    await asyncio.sleep(0.7)
    assert [run["status"] for run in site.owner.runs()] == ["cancelled"]
    assert not site.model.requests


async def test_an_answer_that_stop_overtook_does_not_become_a_new_question(site, page):
    run = site.ask("Find it.", call("question", kind="number"), REFUND, "Refunded.", thread="t")
    await sign_in(page, "/#/chat/t", "ann-key")
    await expect(page.locator(".reply")).to_contain_text("Which order?")
    site.relay.delay("POST .*/resume")
    await ask(page, "7")
    await happens(lambda: site.relay.count("POST .*/resume"))
    await link(page, "View run").click()
    await button(page, "Stop").click()
    await happens(lambda: site.ann.run(run["id"])["status"] == "cancelled")
    site.relay.mend()
    await expect(page.get_by_role("alert")).to_contain_text("Your answer came too late")
    await button(page, "Open chat").click()
    await expect(page.get_by_label("Question")).to_have_value("7")
    assert len(site.owner.runs()) == 1 and not site.effects


@pytest.mark.parametrize("said", ["7", "No number."])
async def test_the_chat_offers_stop_while_an_answer_is_stuck(site, page, said):
    site.ask("Find it.", call("question", kind="number"), REFUND, "Refunded.", thread="t")
    await sign_in(page, "/#/chat/t", "ann-key")
    await expect(page.locator(".reply")).to_contain_text("Which order?")
    site.relay.refuse("POST")
    await ask(page, said)
    await happens(lambda: site.relay.count("POST .*/resume"))
    await button(page, "Stop").click()
    await happens(lambda: site.relay.count("POST .*/cancel"))
    site.relay.mend()
    await expect(page.get_by_label("Question")).to_have_value(said)
    assert [run["status"] for run in site.owner.runs()] == ["cancelled"] and not site.effects


async def test_a_stuck_stop_keeps_a_message_that_is_no_answer_from_beginning_a_turn(site, page):
    site.ask("Find it.", call("question", kind="number"), REFUND, "Refunded.", thread="t")
    await sign_in(page, "/#/chat/t", "ann-key")
    await expect(page.locator(".reply")).to_contain_text("Which order?")
    site.relay.refuse("POST .*/cancel")
    site.relay.delay("POST .*/resume")
    await ask(page, "Just refund it.")
    await happens(lambda: site.relay.count("POST .*/resume"))
    await button(page, "Stop").click()
    async with page.expect_response("**/resume"):
        site.relay.mend("POST .*/resume")
    await asyncio.sleep(0.7)
    site.relay.mend()
    await expect(page.get_by_label("Question")).to_have_value("Just refund it.")
    assert len(site.owner.runs()) == 1 and not site.effects


async def test_stop_overtakes_a_question_that_is_still_on_its_way(site, page):
    site.script(REFUND, "Refunded.")
    await sign_in(page)
    site.relay.delay("POST /api/agent$")
    await ask(page, "Refund it.")
    await happens(lambda: site.relay.count("POST /api/agent$"))
    await button(page, "Stop").click()
    await expect(page.get_by_text("The run was stopped.")).to_be_visible()
    site.relay.mend()
    await asyncio.sleep(0.7)
    assert [run["status"] for run in site.owner.runs()] == ["cancelled"]
    assert not site.model.requests and not site.effects


async def test_stop_withdraws_a_question_that_is_queued_behind_another_tabs_turn(site, page):
    await sign_in(page, "/#/chat/t", "ann-key")
    await expect(page.get_by_text("Ask the agent")).to_be_visible()
    site.relay.delay("GET /api/runs\\?")  # This tab hasn't heard of the other's turn.
    replies = ("First", site.gates["first"], "."), REFUND, "Refunded."
    first = site.ask("First.", *replies, thread="t", background=True)
    await attach(page, "receipt.txt", b"60 cents")
    await ask(page, "Refund it.")
    await happens(lambda: site.relay.count("POST /api/agent$"))
    site.relay.mend()
    await expect(page.get_by_text("Waiting for the earlier turn…")).to_be_visible()
    await button(page, "Stop").click()
    await is_back_in_its_box(page, "Refund it.", "receipt.txt")
    site.gates["first"].set()
    site.ann.await_status(first["id"], "done")
    await asyncio.sleep(0.5)
    assert sorted(run["status"] for run in site.owner.runs()) == ["cancelled", "done"]
    assert not site.effects


async def test_stop_survives_a_cut_and_a_reload(site, page):
    site.script(call("look_up", text="a", gate="tool"), REFUND, "Refunded.")
    await sign_in(page)
    await ask(page, "Refund it.")
    await expect(page.locator(".call")).to_contain_text("Searching")
    site.relay.refuse("POST")
    site.relay.cut()
    await button(page, "Stop").click()
    await expect(page.locator(".turn")).to_contain_text("Stopping…")
    await page.reload()
    await expect(page.locator(".turn")).to_contain_text("Stopping…")
    site.relay.mend()
    await expect(page.get_by_text("The run was stopped.")).to_be_visible()
    assert [run["status"] for run in site.owner.runs()] == ["cancelled"] and not site.effects


async def test_a_stop_that_arrives_after_the_end_says_what_was_done(site, page):
    site.script(call("look_up", text="a", gate="tool"), REFUND, "Refunded.")
    await sign_in(page)
    await ask(page, "Refund it.")
    await expect(page.locator(".call")).to_be_visible()
    site.relay.refuse("POST")
    await button(page, "Stop").click()
    site.gates["tool"].set()
    alert = page.get_by_role("alert")
    await expect(alert).to_contain_text("Stop came too late")
    await expect(alert.locator(".writes")).to_contain_text("refundcents: 60")


async def test_a_stop_goes_before_an_approval_that_is_stuck(site, page):
    run = site.ask("Pay.", PAY, "Paid.")
    await sign_in(page, f"/#/runs/{run['id']}")
    site.relay.refuse("POST")
    await button(page, "Approve").click()
    await expect(page.locator(".decision")).to_contain_text("Reconnecting…")
    await page.reload()
    await button(page, "Stop").click()
    site.relay.mend()
    await expect(page.locator(".verdict")).to_contain_text("It did not run. · The run was stopped.")
    assert not site.effects
