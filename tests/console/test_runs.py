import json
import re

from playwright.async_api import expect

from callsheet import Caller
from callsheet.testing import call, fail
from tests.console.person import button, in_browser, link, sign_in

pytestmark = in_browser


async def test_the_timeline_follows_a_run_and_shows_what_went_wrong(site, page):
    calls = [
        call("look_up", text="a", gate="both"),
        call("look_up", "{'text': 'b', 'gate': 'both',}"),
        call("look_up", '{"txt": 1}'),
    ]
    run = site.ask("Look.", fail(503), calls, fail(400), background=True)
    await sign_in(page, f"/#/runs/{run['id']}")
    await expect(page.locator(".step.inner")).to_have_count(3)
    site.gates["both"].set()
    await expect(page.locator(".notice")).to_contain_text("The provider rejected the request")
    await expect(page.get_by_text("Retries: 1")).to_be_visible()
    await expect(page.get_by_text('"txt" is not a known key')).to_be_visible()

    a, b = [await bar.bounding_box() for bar in await page.locator(".bar.good").all()]
    assert a["x"] < b["x"] + b["width"] and b["x"] < a["x"] + a["width"] and a["y"] < b["y"]
    repaired = page.locator("details", has_text="Repaired")
    await repaired.locator("summary").press("Enter")
    texts = ["{'text': 'b', 'gate': 'both',}", '{ "text": "b", "gate": "both" }', "Found b"]
    await expect(repaired.locator("pre")).to_have_text(texts)

    async with page.expect_download() as download:
        await button(page, "Export").click()
    assert json.loads((await (await download.value).path()).read_text())["runs"][0][0]["n"] == 0

    await link(page, "Tools").click()
    figures = page.locator(".tool", has_text="look_up").locator("dd")
    await expect(figures).to_have_text(["3", "33.3%", re.compile("s$"), re.compile("s$")])


async def test_runs_are_filtered_paged_and_deleted(site, page):
    site.script(*["Yes."] * 51)
    for n in range(51):
        await site.agent.run(f"Question {n}", id=f"订单/{n}?", caller=Caller("bob"))
    site.ask("Broken", fail(400))
    await sign_in(page, "/#/runs")
    rows = page.locator("a.run-row .question")
    await expect(rows).to_have_count(50)
    await link(page, "Older").click()
    await expect(rows).to_have_text(["Question 1", "Question 0"])
    await page.locator(".segments").get_by_text("Failed").click()
    await expect(rows).to_have_text(["Broken"])
    await page.get_by_label("Caller").fill("bob")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("No run matches")).to_be_visible()
    await page.locator(".segments").get_by_text("All").click()
    await link(page, "Question 50").click()
    await expect(page.locator(".crumbs code")).to_have_text("订单/50?")
    page.once("dialog", lambda dialog: dialog.accept())
    await button(page, "Delete").click()
    await expect(rows.first).to_have_text("Question 49")
    await page.go_back()
    await expect(page.get_by_role("heading", name="Not found")).to_be_visible()


async def test_every_page_fits_a_phone_in_chinese_and_in_the_dark(site, page):
    long = "长" * 80 + "x" * 200
    run = site.ask(long, call("pay", account=10**40, amount=1, memo=long), thread=long)
    await page.set_viewport_size({"width": 320, "height": 640})
    await sign_in(page, "/", "ann-key")
    await page.locator(".sidebar").get_by_label("Switch theme").click()
    await button(page, "中文").click()
    await expect(link(page, "审批")).to_be_visible()
    await page.reload()
    await expect(page.locator("html")).to_have_css("color-scheme", "dark")
    pages = {
        f"chat/{long}": ".turn",
        "approvals": ".tray .decision",
        "runs": "a.run-row",
        f"runs/{run['id']}": ".timeline",
        "tools": ".tool",
    }
    spilling = """[...document.querySelectorAll("html, main, .scroller")]
        .filter((node) => node.scrollWidth > node.clientWidth).length"""
    for address, mark in pages.items():
        await page.goto(f"/#/{address}")
        await expect(page.locator(mark).first).to_be_visible()
        assert await page.evaluate(spilling) == 0, address
    await expect(page.get_by_role("heading", level=1)).to_have_text("工具")
