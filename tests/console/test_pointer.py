"""What is under the pointer stays the same call."""

import pytest
from playwright.async_api import expect

from callsheet.testing import call
from tests.console.person import (
    ask,
    button,
    click_when_settled,
    come_back,
    in_browser,
    rest_on,
    sign_in,
)

pytestmark = in_browser
SMALL, LARGE = call("pay", account=1, amount=60), call("pay", account=2, amount=90_000)


def nothing_was_decided(site):
    return not site.relay.count("POST .*/resume")


@pytest.mark.parametrize("address", ["approvals", "chat/t"])
async def test_a_deleted_run_leaves_its_space(site, page, address):
    order = [SMALL, LARGE] if address == "chat/t" else [LARGE, SMALL]
    runs = [site.ask("Pay.", one, thread="t") for one in order]
    await page.set_viewport_size({"width": 1280, "height": 1200})
    await sign_in(page, f"/#/{address}", "clerk-key" if address == "chat/t" else "manager-key")
    await expect(button(page, "Approve")).to_have_count(2)
    other = await button(page, "Approve").last.bounding_box()
    point = await rest_on(button(page, "Approve").first)
    site.ann.delete(f"/api/runs/{runs[order.index(SMALL)]['id']}").raise_for_status()
    await come_back(page)
    await expect(page.get_by_text("This run was deleted.")).to_be_visible()
    await click_when_settled(page, point)
    assert await button(page, "Approve").bounding_box() == other
    assert nothing_was_decided(site)


@pytest.mark.parametrize("address", ["runs/{id}", "chat/t"])
async def test_a_decided_call_keeps_its_place_beside_another_of_its_run(site, page, address):
    run = site.ask("Pay both.", [SMALL, LARGE], thread="t")
    await page.set_viewport_size({"width": 1280, "height": 1200})
    await sign_in(page, "/#/" + address.format(**run), "clerk-key")
    point = await rest_on(button(page, "Approve").first)
    await page.mouse.click(*point)
    await expect(page.locator(".verdict")).to_contain_text("Approved by ann")
    await click_when_settled(page, point)
    await come_back(page)
    await expect(button(page, "Approve")).to_be_enabled()
    assert site.relay.count("POST .*/resume") == 1 and (2, 90_000) not in site.effects


async def test_a_call_that_another_decides_keeps_its_place(site, page):
    run = site.ask("Pay both.", [SMALL, LARGE])
    await page.set_viewport_size({"width": 1280, "height": 1200})
    await sign_in(page, f"/#/runs/{run['id']}", "manager-key")
    point = await rest_on(button(page, "Approve").first)
    site.owner.post(f"/api/runs/{run['id']}/approve", json={"calls": [run["pending"][0]["id"]]})
    await come_back(page)
    await expect(page.locator(".verdict")).to_contain_text("Approved by owner")
    await click_when_settled(page, point)
    await expect(button(page, "Approve")).to_be_enabled()
    assert nothing_was_decided(site)


async def test_a_click_meant_for_stop_does_not_send_the_draft(site, page):
    site.script(("One", site.gates["text"], "."), "Two.")
    await sign_in(page)
    await ask(page, "First.")
    await expect(page.locator(".prose")).to_have_text("One")
    await page.get_by_label("Question").fill("Half a thought")
    # The page itself clicks, in the moment when Send takes the place of Stop.
    await page.evaluate("""() => new MutationObserver((_, observer) => {
        const send = document.querySelector("[aria-label=Send]");
        if (send) observer.disconnect(), send.click();
    }).observe(document.body, { childList: true, subtree: true })""")
    site.gates["text"].set()
    await expect(button(page, "Send")).to_be_enabled()
    await expect(page.get_by_label("Question")).to_have_value("Half a thought")
    await button(page, "Send").click()
    await expect(page.locator(".prose").last).to_have_text("Two.")


async def test_a_new_card_comes_below_and_its_buttons_do_not_act_at_once(site, page):
    site.ask("Ship.", call("ship", order=1), "Unsure.")
    await page.set_viewport_size({"width": 1280, "height": 1200})
    await sign_in(page, "/#/approvals", "manager-key")
    await rest_on(button(page, "It happened"))
    before = await button(page, "It happened").bounding_box()
    # The page itself clicks, in the moment when the button appears and again when it has moved.
    await page.evaluate("""() => new MutationObserver((_, observer) => {
        const approve = document.querySelector(".decision .primary");
        if (approve) observer.disconnect(), approve.click();
    }).observe(document.body, { childList: true, subtree: true })""")
    site.ask("Pay.", LARGE)
    await come_back(page)
    await expect(button(page, "Approve")).to_be_enabled()
    assert await button(page, "It happened").bounding_box() == before
    await button(page, "Approve").evaluate("""(approve) => {
        document.querySelector(".heading").style.height = "200px";
        approve.click();
    }""")
    await expect(button(page, "Approve")).to_be_enabled()
    assert nothing_was_decided(site)


async def test_the_chat_does_not_scroll_the_next_call_under_the_pointer(site, page):
    site.ask("Pay.", SMALL, LARGE, thread="t")
    await page.set_viewport_size({"width": 1280, "height": 500})
    await sign_in(page, "/#/chat/t", "clerk-key")
    point = await rest_on(button(page, "Approve"))
    await page.mouse.click(*point)
    await expect(page.locator(".decision")).to_have_count(2)
    await click_when_settled(page, point)
    await expect(button(page, "Approve")).to_be_enabled()
    assert site.relay.count("POST .*/resume") == 1 and site.effects == [(1, 60)]
