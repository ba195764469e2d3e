import pytest
from playwright.async_api import expect

from callsheet.testing import call
from tests.console.person import ask, button, in_browser, sign_in
from tests.console.site import Site

pytestmark = in_browser
PAY = call("pay", account=7, amount=5)
CODE = 'await look_up(text="<b>7</b>")\nawait billing(question="Pay it.")'


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("nests") / "runs.db", nests=True)
    yield site
    site.stop()


async def test_a_card_says_who_asks_and_the_timeline_nests_them(site, page):
    run = site.ask("Pay.", call("run_code", code=CODE), PAY, "Paid it.", "Done.")
    await sign_in(page, "/#/approvals")
    await expect(page.locator(".decision h2")).to_have_text(["pay"])
    await expect(page.locator(".maker")).to_have_text("Script → Agent billing")
    await button(page, "Approve").click()
    await expect(page.locator(".verdict")).to_have_text("Approved by owner · It ran.")
    site.ann.await_status(run["id"], "done")
    await page.get_by_role("link", name="View run").click()
    nested = ["Script", "look_up", "billing", "Agent billing", "Model, round 1"]
    nested += ["Approved by owner", "pay", "Model, round 2"]
    await expect(page.locator(".nested .name")).to_have_text(nested)
    await expect(page.locator(".timeline")).to_contain_text(CODE)
    assert site.effects == [(7, 5)]


async def test_the_chat_shows_a_childs_question_and_its_card(site, page):
    asks = call("question", kind="number")
    site.script(call("billing", question="Pay."), asks, PAY, "Secret notes.", "All done.")
    await sign_in(page)
    await ask(page, "Pay it.")
    await expect(page.locator(".reply")).to_contain_text("Which order?")
    await ask(page, "7")
    await expect(page.locator(".maker")).to_have_text("Agent billing")
    await button(page, "Approve").click()
    await expect(page.locator(".reply")).to_contain_text("All done.")
    await expect(page.locator(".reply")).not_to_contain_text("Secret notes.")


async def test_a_failed_script_shows_its_error(site, page):
    run = site.ask("Go.", call("run_code", code="1 / 0"), "Sorry.")
    await sign_in(page, f"/#/runs/{run['id']}")
    await expect(page.locator(".nested .name")).to_have_text(["Script", "Failed"])
    await expect(page.locator(".timeline")).to_contain_text("ZeroDivisionError")
