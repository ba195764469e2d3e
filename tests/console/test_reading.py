"""The page keeps a reader's place, and Chinese reads as it should."""

import re

from playwright.async_api import expect

from callsheet import Caller
from tests.console.person import button, in_browser, link, sign_in

pytestmark = in_browser


async def test_chinese_tables_and_addresses_on_a_phone(site, page):
    cells = ["订单编号", "商品名称", "退款金额", "处理状态", "收货地址", "备注信息", "经办人员"]
    row = f"|{'|'.join(cells)}|\n"
    text = "请访问https://example.com/help了解更多。**或者**看（https://example.com/a?b=1）。"
    site.ask("你好", f"{text}\n\n{row}{'|-' * len(cells)}|\n{row}", thread="t")
    await page.set_viewport_size({"width": 390, "height": 800})
    await sign_in(page, "/#/chat/t", "ann-key")
    addresses = ["https://example.com/help", "https://example.com/a?b=1"]
    await expect(page.locator(".prose a")).to_have_text(addresses)
    await expect(page.locator(".prose p")).to_have_text(text.replace("*", ""))
    assert (await page.locator("td").first.bounding_box())["height"] < 45


async def test_runs_keeps_its_filters_and_its_place(site, page):
    site.script(*["Yes."] * 30)
    for n in range(30):
        await site.agent.run(f"Question {n}.", caller=Caller("bob"))
    await sign_in(page, "/#/runs")
    await page.get_by_label("Caller").fill("bob")
    await page.locator(".segments").get_by_text("Done").click()
    filtered = re.compile(r"#/runs\?status=done&caller=bob$")
    await expect(page).to_have_url(filtered)
    await link(page, "Question 1.").click()
    await expect(page.locator(".timeline")).to_be_visible()
    await page.go_back()
    await expect(link(page, "Question 1.")).to_be_in_viewport()
    await link(page, "Question 1.").click()
    await expect(page.locator(".crumbs a")).to_have_attribute("href", filtered)
    page.once("dialog", lambda dialog: dialog.accept())
    await button(page, "Delete").click()
    await expect(page).to_have_url(filtered)
    await expect(page.locator("a.run-row")).to_have_count(29)


async def test_a_long_thread_keeps_its_title_its_reading_place_and_the_focus(site, page):
    site.script(*["Yes."] * 203)
    for n in range(202):
        await site.agent.run(f"Question {n}.", thread="t", caller=Caller("ann"))
    await sign_in(page, "/#/chat/t", "ann-key")
    await expect(page.locator(".thread-list .title")).to_have_text(["Question 0."])
    await expect(page.locator(".said")).to_have_count(20)
    await button(page, "Earlier messages").scroll_into_view_if_needed()
    reading = page.get_by_text("Question 182.")
    before = await reading.bounding_box()
    await button(page, "Earlier messages").click()
    await expect(page.locator(".said")).to_have_count(40)
    await page.wait_for_timeout(100)
    assert abs((await reading.bounding_box())["y"] - before["y"]) < 3

    await page.get_by_label("Question").fill("One more.")
    await button(page, "Send").press("Enter")
    await expect(page.get_by_text("One more.")).to_be_in_viewport()
    await expect(page.get_by_label("Question")).to_be_focused()
