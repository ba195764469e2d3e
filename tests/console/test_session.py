"""A tab belongs to one person."""

from playwright.async_api import expect

from callsheet.testing import call
from tests.console.person import ask, button, in_browser, link, sign_in
from tests.server.harness import Client

pytestmark = in_browser


async def is_at_sign_in_with_nothing_left(tab):
    await expect(tab.get_by_label("API key")).to_be_visible()
    kept = await tab.evaluate("JSON.stringify([sessionStorage, localStorage])")
    return "#" not in tab.url and "ann" not in kept and "secret" not in kept


async def test_signing_out_takes_every_tab_to_sign_in(site, page):
    site.ask("Hello.", "Hi.", thread="secret")
    await page.goto("/#/chat/secret")
    await page.get_by_label("Stay signed in").check()
    await sign_in(page, "/#/chat/secret", "ann-key")
    await expect(page.locator(".said")).to_be_visible()
    async with page.context.expect_page() as opened:
        await page.evaluate("open(location.href)")  # It gets a copy of the tab's storage.
    duplicate, second, away = await opened.value, *[await page.context.new_page() for _ in "ab"]
    await duplicate.get_by_label("Question").fill("A secret draft")
    await away.goto("/#/chat/secret")
    await away.get_by_label("Question").fill("A secret draft")
    await away.goto("/healthz")
    await second.goto("/#/chat/secret")
    site.relay.refuse("POST")
    await ask(second, "A secret question")
    await expect(second.get_by_role("alert")).to_contain_text("Reconnecting…")

    await button(page, "Sign out").click()
    for tab in (page, duplicate, second):
        assert await is_at_sign_in_with_nothing_left(tab)
    site.relay.mend()
    await away.go_back()
    assert await is_at_sign_in_with_nothing_left(away)
    await sign_in(second, "/", "manager-key")
    await expect(second.get_by_text("Ask the agent")).to_be_visible()
    assert len(site.owner.runs()) == 1


async def test_a_question_is_not_sent_under_someone_elses_cookie(site, page):
    def cookie(key):
        return page.context.add_cookies([{"name": "session", "value": key, "url": site.host_url}])

    await cookie("ann-key")
    await page.goto(f"{site.host_url}/in/house/#/chat/secret")
    await page.get_by_label("Question").fill("A secret question")
    await cookie("manager-key")
    await page.keyboard.press("Enter")
    await expect(page.locator(".account .name")).to_have_text("manager")
    await expect(page.get_by_label("Question")).to_have_value("")
    assert "secret" not in page.url and not site.owner.runs()


async def test_a_caller_of_the_same_name_in_a_tenant_is_someone_else(site, page):
    site.ask("Ours.", "Hi.", thread="t")
    site.script(call("pay", account=1, amount=5))
    with Client(site.url, "other-ann-key") as other:
        run = other.ask("Theirs.", thread="t").json()
    await sign_in(page, f"/#/runs/{run['id']}", "clerk-key")
    await expect(page.locator(".grounds")).to_contain_text("ann (acme)")
    await expect(page.locator(".actions button")).to_have_count(0)
    await link(page, "ann (acme)").click()
    await expect(page.locator("a.run-row .question")).to_have_text(["Theirs."])
    await page.locator(".segments").get_by_text("Waiting").click()
    await expect(page.get_by_label("Tenant")).to_have_value("acme")
    await page.goto("/#/chat/t")
    await expect(page.locator(".said")).to_have_text(["Ours."])
