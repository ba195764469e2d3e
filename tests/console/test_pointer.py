"""What is under the pointer stays the same call."""

import pytest
from playwright.async_api import expect

from callsheet.testing import call
from tests.console.person import (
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
