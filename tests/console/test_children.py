import pytest
from playwright.async_api import expect

from callsheet.testing import call, fail
from tests.console.person import ask, button, happens, in_browser, let_seconds_pass, sign_in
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


async def test_a_late_decision_on_a_childs_call_names_it_and_says_that_it_ran(site, page):
    run = site.ask("Pay.", call("run_code", code=CODE), PAY, "Paid it.", "Done.")
    await sign_in(page, "/#/approvals", "manager-key")
    await button(page, "Deny").click()
    site.relay.delay("POST")
    await page.keyboard.press("Enter")
    await happens(lambda: site.relay.count("POST"))
    site.owner.post(f"/api/runs/{run['id']}/approve", json={"calls": [run["pending"][0]["id"]]})
    site.relay.mend()
    told = "Your decision came too latepay · Approved by owner · It ran."
    await expect(page.get_by_role("alert")).to_contain_text(told)
    assert site.effects == [(7, 5)]


async def test_a_stop_that_comes_too_late_lists_a_scripts_writes(site, page):
    code = 'await look_up(text="a", gate="tool")\nawait refund(cents=60)'
    site.script(call("run_code", code=code), "Done.")
    await sign_in(page)
    await ask(page, "Refund it.")
    await expect(page.locator(".call")).to_be_visible()
    site.relay.refuse("POST")
    await button(page, "Stop").click()
    site.gates["tool"].set()
    writes = page.get_by_role("alert").locator(".writes li")
    await expect(writes).to_have_text(["refundcents: 60"])


async def test_a_childs_model_that_hangs_is_named_in_the_chat_and_the_timeline(site, page):
    site.script(call("billing", question="Pay."), call("refund", cents=60))
    site.script(("", site.gates["never"], ""))
    await sign_in(page)
    await ask(page, "Refund it.")
    await happens(lambda: len(site.model.requests) == 3)
    await let_seconds_pass(page, 12)
    await expect(page.locator(".working")).to_contain_text("The model has said nothing for")
    await page.goto(f"/#/runs/{site.owner.runs()[0]['id']}")
    request = page.locator(".step", has_text="Model, round 2")
    await expect(request).to_contain_text("Waiting for its reply…")
    await button(page, "Stop").click()
    await expect(page.locator(".nested", has_text="Model, round 2")).to_contain_text("No reply")
    await expect(page.locator(".writes li")).to_have_text(["refundcents: 60"])


async def test_a_childs_failure_has_its_cause_and_none_of_the_providers_words(site, page):
    run = site.ask("Pay.", call("billing", question="Pay."), PAY, fail(402, "Hush."), "Sorry.")
    await sign_in(page, run["url"], "clerk-key")
    await button(page, "Approve").click()
    verdict = "Approved by ann · It ran. · Agent billing then failed."
    await expect(page.locator(".verdict")).to_have_text(verdict)
    await expect(page.locator(".nested").last).to_contain_text("out of credit")
    await expect(page.locator(".answer")).to_have_text("Sorry.")
    assert "Hush." not in str(site.ann.run(run["id"]))


async def test_an_agent_that_a_tool_ran_waits_in_its_own_run(site, page):
    run = site.ask("Pay.", call("ask_stock", question="Pay it."), PAY, "It waits.")
    await sign_in(page, f"/#/runs/{run['id']}")
    await expect(page.locator(".nested", has_text="Held")).to_contain_text("needs approval")
    await expect(page.locator(".decision")).to_have_count(0)


async def test_a_failed_script_shows_its_error(site, page):
    run = site.ask("Go.", call("run_code", code="1 / 0"), "Sorry.")
    await sign_in(page, f"/#/runs/{run['id']}")
    await expect(page.locator(".nested .name")).to_have_text(["Script", "Failed"])
    await expect(page.locator(".timeline")).to_contain_text("ZeroDivisionError")
