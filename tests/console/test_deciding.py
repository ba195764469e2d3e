from decimal import Decimal

from playwright.async_api import expect

from callsheet import tool
from callsheet.testing import call
from callsheet.tools.toolbox import Toolbox
from tests.console.person import button, come_back, in_browser, link, sign_in

pytestmark = in_browser


async def test_the_link_in_a_waiting_answer_lets_a_manager_approve_exact_arguments(site, page):
    numbers = '"account": 12345678901234567891, "amount": 12345678901234567.89'
    sent = f'{{{numbers}, "memo": "a\u202eb\u200b"}}'
    run = site.ask("Pay the supplier.", call("pay", sent), "It is paid.")
    await sign_in(page, run["url"], "wrong-key")
    await expect(page.get_by_role("alert")).to_have_text("That key was not accepted.")
    await page.get_by_label("API key").fill("密钥")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_be_visible()
    await page.get_by_label("API key").fill("manager-key")
    await page.keyboard.press("Enter")

    shown = ["12345678901234567891", "12345678901234567.89", '"aU+202EbU+200B"']
    await expect(page.locator(".arguments dd")).to_have_text(shown)
    await expect(page.locator(".grounds")).to_contain_text("ann")
    await expect(button(page, "Approve")).to_be_enabled()
    await button(page, "Approve").press("Enter")
    await expect(page.locator(".answer")).to_have_text("It is paid.")
    await expect(page.locator(".timeline")).to_contain_text("Approved by manager")
    assert site.effects == [(12345678901234567891, Decimal("12345678901234567.89"))]


async def test_a_denial_reaches_the_model_and_cards_keep_their_places(site, page):
    first = site.ask("Pay one.", call("pay", account=1, amount=5))
    second = site.ask("Pay two.", call("pay", account=2, amount=5), "Not paid.", "Paid.")
    await sign_in(page, "/#/approvals", "manager-key")
    await expect(page.locator(".count")).to_have_text("2")
    await expect(page.locator(".asked")).to_have_text(["Pay two.", "Pay one."])
    await expect(page.locator(".arguments").first).to_contain_text('"none"')  # a default
    await button(page, "Deny").first.click()
    await page.keyboard.type("Too much.")
    await page.keyboard.press("Enter")
    await expect(page.locator(".verdict")).to_have_text("Denied by manager · Too much.")
    assert "Too much." in site.ann.await_status(second["id"], "done")["calls"][0]["result"]
    await expect(page.locator(".asked")).to_have_text(["Pay two.", "Pay one."])
    await expect(page.locator(".count")).to_have_text("1")

    await button(page, "Approve").click()
    site.ann.await_status(first["id"], "done")
    assert site.effects == [(1, 5)]


async def test_a_caller_without_the_scope_is_offered_no_decision(site, page):
    site.ask("Pay.", call("pay", account=1, amount=5))
    await sign_in(page, "/#/approvals", "ann-key")
    await expect(page.locator(".decision footer")).to_contain_text("the approve scope")
    await expect(page.locator(".decision button")).to_have_count(0)


async def test_a_person_records_what_became_of_unknown_outcomes(site, page):
    runs = [site.ask("Ship.", call("ship", order=order), "Unsure.") for order in (1, 2)]
    await sign_in(page, "/#/approvals")
    for done, verdict in enumerate(["It happened", "It didn't happen"], 1):
        await button(page, verdict).first.click()
        await page.get_by_label("What you found").fill("I asked the warehouse.")
        await page.keyboard.press("Enter")
        await expect(page.locator(".verdict")).to_have_count(done)
    assert [site.ann.run(run["id"])["calls"][0]["late_outcome"] for run in runs] == ["failed", "ok"]
    await link(page, "View run").first.click()
    await page.locator(".timeline summary", has_text="ship").click()
    await expect(page.locator(".timeline")).to_contain_text("Checked by owner")
    await page.locator(".sidebar").get_by_role("link", name="Runs").click()
    await expect(page.locator("a.run-row")).to_have_count(2)
    await link(page, "Approvals").click()
    await expect(page.get_by_text("Nothing needs you")).to_be_visible()


async def test_it_works_under_a_prefix_with_the_hosts_cookie_and_no_key(site, page):
    run = site.ask("Pay.", call("pay", account=1, amount=5), "It is paid.")
    cookie = {"name": "session", "value": "manager-key", "url": site.host_url}
    await page.context.add_cookies([cookie])
    await page.goto(f"{site.host_url}/in/house#/runs/{run['id']}")
    await button(page, "Approve").click()
    await expect(page.locator(".answer")).to_have_text("It is paid.")
    await expect(button(page, "Sign out")).to_have_count(0)


async def test_a_call_that_a_deploy_changed_is_approved_again(site, page, monkeypatch):
    @tool(approval=True)
    def pay(account: int, amount: Decimal, memo: str = "urgent") -> str:
        """Pay money to an account."""
        site.effects.append(memo)
        return "Paid."

    run = site.ask("Pay.", call("pay", account=1, amount=5), "It is paid.")
    await sign_in(page, run["url"], "manager-key")
    await expect(page.locator(".arguments")).to_contain_text('"none"')
    monkeypatch.setattr(site.agent.runner, "toolbox", Toolbox([pay]))
    await button(page, "Approve").click()
    await page.get_by_text("Its arguments before").click()
    await expect(page.locator(".arguments")).to_contain_text(['"urgent"', '"none"'])
    assert not site.effects
    await button(page, "Approve").click()
    await expect(page.locator(".answer")).to_have_text("It is paid.")
    assert site.effects == ["urgent"]


async def test_a_megabyte_of_argument_is_shown_whole_and_leaves_the_buttons_near(site, page):
    memo = "lorem 你好😀 " * 60_000 + "x" * 9000
    site.ask("Pay.", call("pay", account=1, amount=5, memo=memo))
    await page.set_viewport_size({"width": 1280, "height": 1000})
    await sign_in(page, "/#/approvals", "manager-key")
    await expect(button(page, "Approve")).to_be_in_viewport()
    assert await page.locator(".arguments pre").text_content() == f'"{memo}"'


async def test_a_run_that_is_deleted_while_open_goes_away(site, page):
    await sign_in(page, "/#/tools", "ann-key")
    await expect(page.locator(".tool").first).to_be_visible()
    for address, words in {"chat/t": "Ask the agent", "runs/{id}": "Not found"}.items():
        run = site.ask("Pay.", call("pay", account=1, amount=5), thread="t")
        await page.goto("/#/" + address.format(**run))
        await expect(page.locator(".decision")).to_be_visible()
        site.ann.delete(f"/api/runs/{run['id']}").raise_for_status()
        await come_back(page)
        await expect(page.get_by_role("heading", name=words)).to_be_visible()
        await expect(page.locator(".decision")).to_have_count(0)
