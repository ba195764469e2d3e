from pathlib import Path

from playwright.async_api import expect

from callsheet import File
from callsheet.testing import call
from tests.console.person import ask, attach, button, in_browser, sign_in

pytestmark = in_browser
PDF = b"%PDF-1.7" + bytes(range(256))


async def test_attached_files_survive_a_reload_and_go_with_one_question(site, page):
    site.script("Read.", "Again.")
    await sign_in(page)
    await attach(page, "报告.pdf", PDF)
    await attach(page, "wrong.txt", b"no")
    await button(page, "Remove wrong.txt").click()
    await page.reload()
    await expect(button(page, "Remove 报告.pdf")).to_be_visible()
    await ask(page, "Read it.")
    await expect(page.locator(".prose")).to_have_text("Read.")
    await expect(page.locator(".turn .files")).to_contain_text("报告.pdf")
    await expect(button(page, "Send")).to_be_visible()
    await ask(page, "And now?")
    await expect(page.locator(".prose").last).to_have_text("Again.")
    first, _, second = site.model.requests[-1].messages
    assert (first.files, second.files) == ((File.from_bytes(PDF, name="报告.pdf"),), ())


async def test_a_page_that_a_tool_returns_is_saved_and_never_opened(site, page):
    html = "<script>document.title = 'ran'</script>"
    site.script(call("write_page", html=html), "Here.")
    await sign_in(page)
    await ask(page, "Make a page.")
    await expect(page.locator(".prose")).to_have_text("Here.")
    async with page.expect_download() as download:
        await page.locator(".reply .files button").click()
    saved = await download.value
    assert (saved.suggested_filename, Path(await saved.path()).read_text()) == ("page.html", html)
    assert page.context.pages == [page] and await page.title() != "ran"


async def test_a_question_whose_files_a_reload_lost_is_withdrawn_and_given_back(site, page):
    site.script(call("refund", cents=60), "Refunded.")
    await sign_in(page)
    await attach(page, "scan.txt", b"x" * 6_000_000)  # more than a tab's storage holds
    site.relay.refuse("POST /api/agent$")
    await ask(page, "Refund it.")
    await expect(page.locator(".turn")).to_contain_text("Reconnecting…")
    await page.reload()
    await expect(page.get_by_role("alert")).to_contain_text("Attach them again.")
    await expect(page.get_by_label("Question")).to_have_value("Refund it.")
    assert [run["status"] for run in site.owner.runs()] == ["cancelled"]


async def test_a_file_past_the_servers_limit_is_refused_before_it_is_sent(site, page):
    await sign_in(page)
    await attach(page, "large.pdf", bytes(8_000_000))
    await expect(page.get_by_text("files may have 7,485 kB together")).to_be_visible()
    await expect(page.locator(".files")).to_have_count(0)
