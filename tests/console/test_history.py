from playwright.async_api import expect

from callsheet import Limits
from callsheet.testing import Script, call
from tests.console.person import in_browser, sign_in

pytestmark = in_browser


async def test_the_timeline_says_what_was_left_out(site, page):
    limits = Limits(history_chars=1000, result_chars=300)
    agent = site.agent.replace(limits=limits, summarize=Script("It <b>rained</b>."))
    site.script("Yes.", "Yes.", call("look_up", text="x" * 1994), "Done.")
    for question in ("rain " * 120, "snow " * 120, "And now?"):
        run = await agent.run(question, thread="t")
    await sign_in(page, f"/#/runs/{run.id}")
    trimmed = page.locator("details", has_text="History trimmed")
    await expect(trimmed).to_contain_text("Turns left out: 1 · shortened: 0 · characters: 604")
    await trimmed.locator("summary").click()
    await expect(trimmed).to_contain_text("The history had reached its limit.")
    await expect(page.locator(".step", has_text="summed up")).to_contain_text("It <b>rained</b>.")
    await page.locator(".step.inner").click()
    await expect(page.get_by_text("Cut short, of 2,000 characters")).to_be_visible()
