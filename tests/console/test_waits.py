from playwright.async_api import expect

from callsheet.testing import call
from tests.console.person import ask, button, come_back, in_browser, sign_in

pytestmark = in_browser


async def test_an_edit_has_a_form_and_a_bad_one_can_be_mended(site, page):
    site.ask("Credit me.", call("credit", cents=8000, memo="a\nb"), "Done.")
    await sign_in(page, "/#/approvals")
    await expect(page.locator("time.left")).to_have_text("in 2 hr.")
    await button(page, "Edit").click()
    await page.get_by_label("cents").fill("lots")
    await page.get_by_label("speed").select_option("fast")
    await button(page, "Approve with changes").click()
    await expect(page.get_by_role("alert")).to_contain_text("cents")
    await page.get_by_label("cents").fill("4000")
    await page.keyboard.press("Enter")
    told = 'Edited and approved by owner · cents: 8000 → 4000 · speed: "slow" → "fast" · It ran.'
    await expect(page.locator(".verdict")).to_have_text(told)
    await expect(page.locator(".arguments")).to_contain_text("4000")
    assert site.effects == [(4000, "fast", "a\nb")]


async def test_a_manager_who_is_not_the_approver_is_offered_nothing(site, page):
    run = site.ask("Credit me.", call("credit", cents=8000))
    await sign_in(page, run["url"], "manager-key")
    await expect(page.locator(".decision footer")).to_contain_text("the finance scope")


async def test_in_the_chat_the_next_message_answers_a_question_if_it_fits(site, page):
    site.script(call("question", kind="number"), call("question", kind="number"), "Found it.")
    await sign_in(page, key="ann-key")
    await ask(page, "Where is it?")
    await expect(page.locator(".reply")).to_contain_text("Which order?")
    await expect(page.locator(".foot")).to_have_count(1)
    await ask(page, "the red one")
    await expect(page.locator(".foot")).to_have_count(2)
    await ask(page, "7")
    await expect(page.locator(".reply").last).to_contain_text("Found it.")
    await expect(page.locator(".said")).to_have_text(["Where is it?", "the red one", "7"])
    assert len(site.ann.runs()) == 2 and site.model.requests[-1].messages[-1].text == "7"


async def test_a_structured_answer_has_a_form_and_a_job_has_no_buttons(site, page):
    run = site.ask("Send it.", call("question", kind="address"), call("export"), "Sent.")
    await sign_in(page, run["url"], "ann-key")
    await page.get_by_label("city").fill("123")
    await page.get_by_label("express").select_option("Yes")
    await button(page, "Send answer").click()
    await expect(page.locator(".decision footer").last).to_have_text(
        "Waiting for its job to report…"
    )
    asked, job = site.ann.run(run["id"])["calls"]
    assert asked["result"] == '{"city": "123", "express": true}'
    site.owner.post(f"/api/calls/{run['id']}:{job['id']}/result", json={"result": 1})
    await come_back(page)
    await expect(page.locator(".verdict").last).to_have_text("It ran.")
