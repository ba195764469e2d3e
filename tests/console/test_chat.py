from playwright.async_api import expect

from callsheet.messages import Reply
from callsheet.testing import call
from tests.console.person import ask, button, in_browser, link, sign_in

pytestmark = in_browser


async def test_calls_and_text_appear_as_they_come_and_the_thread_survives_a_reload(site, page):
    answer = ("**注意：**It is", site.gates["text"], " here.\n\n- one\n- two")
    site.script(call("look_up", text="tea", gate="tool"), answer, "Again.")
    await sign_in(page)
    await ask(page, "Where is the tea?")
    await expect(page.locator(".call")).to_contain_text("Searching 1/2")
    site.gates["tool"].set()
    await expect(page.locator(".prose")).to_have_text("注意：It is")
    await expect(page.locator(".prose strong")).to_have_text("注意：")
    site.gates["text"].set()
    await expect(page.locator(".prose li")).to_have_text(["one", "two"])
    await expect(button(page, "Send")).to_be_visible()

    await page.reload()
    await ask(page, "And now?")
    await expect(page.locator(".prose").last).to_have_text("Again.")
    assert site.model.requests[-1].messages[0].text == "Where is the tea?"
    await link(page, "New chat").click()
    await expect(page.locator(".turn")).to_have_count(0)
    await link(page, "Where is the tea?").click()
    await expect(page.locator(".said")).to_have_text(["Where is the tea?", "And now?"])


async def test_a_run_goes_on_through_a_reload_and_a_cut_connection(site, page):
    site.script(
        Reply("First.", [call("look_up", text="a")]),
        Reply("Second.", [call("look_up", text="b", gate="tool")]),
        ("Do", site.gates["text"], "ne."),
    )
    await sign_in(page)
    await ask(page, "Go.")
    await expect(page.locator(".call")).to_have_count(2)
    async with page.expect_response("**/events"):
        await page.reload()
    await expect(page.locator(".prose")).to_have_text(["First.", "Second."])
    site.gates["tool"].set()
    await expect(page.locator(".prose")).to_have_text(["First.", "Second.", "Do"])

    async with page.expect_response("**/events") as again:
        site.relay.cut()
    assert int((await again.value).request.headers["last-event-id"]) > 0
    site.gates["text"].set()
    await expect(link(page, "View run")).to_be_visible()
    await expect(page.locator(".prose")).to_have_text(["First.", "Second.", "Done."])
    await expect(page.locator(".call")).to_have_count(2)
    assert len(site.model.requests) == 3


async def test_stop_cancels_the_run_and_resume_continues_it(site, page):
    site.script(("Once upon", site.gates["never"], ""), "The end.")
    await sign_in(page)
    await ask(page, "Tell a story.")
    await expect(page.locator(".prose")).to_have_text("Once upon")
    await button(page, "Stop").click()
    await expect(page.get_by_text("The run was stopped.")).to_be_visible()
    assert [run["status"] for run in site.owner.runs()] == ["cancelled"]
    await button(page, "Resume").click()
    await expect(page.locator(".prose")).to_have_text("The end.")


async def test_a_call_is_approved_in_the_chat(site, page):
    site.script(call("pay", account=1, amount=5), "It is paid.")
    await sign_in(page)
    await ask(page, "Pay.")
    await button(page, "Approve").dblclick()
    await expect(page.locator(".prose")).to_have_text("It is paid.")
    assert site.effects == [(1, 5)]


async def test_enter_that_ends_a_composition_sends_nothing(site, page):
    site.script("你好！")
    await sign_in(page)
    await page.get_by_label("Question").focus()
    ime = await page.context.new_cdp_session(page)
    await ime.send(
        "Input.imeSetComposition", {"text": "ni", "selectionStart": 2, "selectionEnd": 2}
    )
    await ime.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    await ime.send("Input.insertText", {"text": "你好"})
    await expect(page.get_by_label("Question")).to_have_value("你好")
    await page.keyboard.press("Enter")
    await expect(page.locator(".prose")).to_have_text("你好！")
    assert [run["question"] for run in site.owner.runs()] == ["你好"]
