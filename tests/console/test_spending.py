from decimal import Decimal

from playwright.async_api import expect

from callsheet import Reply, Usage
from callsheet.testing import call
from tests.console.person import in_browser, link, sign_in

pytestmark = in_browser


async def test_costs_are_in_the_timeline_and_outlive_the_run(site, page):
    looks = Reply(calls=[call("look_up", text="a")], usage=Usage(900, 40), cost=Decimal("0.00123"))
    run = site.ask("Look.", looks, Reply("Found.", usage=Usage(1000, 9), cost=Decimal("1.5")))
    await sign_in(page, f"/#/runs/{run['id']}")
    await expect(page.locator(".timeline .tag")).to_have_text(["$0.00123", "$1.50"])
    await expect(page.locator(".facts").first).to_contain_text("$1.50")

    site.ann.delete(f"/api/runs/{run['id']}").raise_for_status()
    await link(page, "Spending").click()
    for title, name in (("By caller", "ann"), ("By model", site.model.name), ("By day", "1,949")):
        row = page.get_by_role("table", name=title).locator("tbody tr")
        await expect(row).to_contain_text(name)
        await expect(row).to_contain_text("$1.50")
    await link(page, "Earlier month").click()
    await expect(page.get_by_text("No spending")).to_be_visible()
