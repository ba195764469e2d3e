"""A decision counts as made only if it is the one that was stored, even among one person's own."""

import pytest
from playwright.async_api import expect

from callsheet.testing import call
from tests.console.person import ask, button, happens, in_browser, sign_in

pytestmark = in_browser
CREDIT, SHIP = call("credit", cents=8000), call("ship", order=1)


async def approve(page):
    await button(page, "Approve").click()


async def edit(page):
    await button(page, "Edit").click()
    await page.get_by_label("cents").fill("10")
    await button(page, "Approve with changes").click()


def with_a_note(choice):
    async def choose(page):
        await button(page, choice).click()
        await page.keyboard.type("Mine.\n")

    return choose


async def fill_in_an_address(page):
    await page.get_by_label("city").fill("Paris")
    await page.get_by_label("express").select_option("Yes")
    await button(page, "Send answer").click()


async def type_a_number(page):
    await expect(page.locator(".reply")).to_contain_text("Which order?")
    await ask(page, "7")


ROME = {"city": "Rome", "express": False}
CASES = {
    "edit after edit": (CREDIT, edit, "edit", {"cents": 4000}, "cents: 8000 → 4000 · It ran."),
    "edit after approval": (CREDIT, edit, "approve", None, "Approved by owner · It ran."),
    "approval after edit": (CREDIT, approve, "edit", {"cents": 9000}, "cents: 8000 → 9000"),
    "denial": (CREDIT, with_a_note("Deny"), "deny", "First.", "Denied by owner · First."),
    "finding": (SHIP, with_a_note("It happened"), "happened", "First.", "It happened · First."),
    "form": (call("question", kind="address"), fill_in_an_address, "results", ROME, "Rome"),
    "message": (call("question", kind="number"), type_a_number, "said", "8", "by owner · 8"),
}


async def decide_with_the_request_held_up(site, page, made, decide):
    """Return a run that waits on the call `made`. The tab's decision has yet to reach it."""
    site.script(made, "Done.")
    run = site.owner.ask("Go.", thread="t").json()
    await sign_in(page, "/#/chat/t")
    site.relay.delay("POST")
    await decide(page)
    await happens(lambda: site.relay.count("POST"))
    return run


@pytest.mark.parametrize(("made", "ours", "field", "value", "told"), CASES.values(), ids=CASES)
async def test_the_same_persons_second_decision_is_told_what_the_first_was(
    site, page, made, ours, field, value, told
):
    run = await decide_with_the_request_held_up(site, page, made, ours)
    id = run["calls"][0]["id"]
    first = {field: [id] if value is None else {id: value}}
    site.owner.post(f"/api/runs/{run['id']}/resume", json=first).raise_for_status()
    site.relay.mend()
    await expect(page.get_by_role("alert")).to_contain_text("came too late")
    await expect(page.get_by_role("alert")).to_contain_text(told)
    assert all(cents != 10 for cents, *_ in site.effects)


@pytest.mark.parametrize(("made", "ours"), [case[:2] for case in CASES.values()][1:])
async def test_a_decision_whose_answer_was_lost_is_known_as_ones_own_after_a_reload(
    site, page, made, ours
):
    run = await decide_with_the_request_held_up(site, page, made, ours)
    site.relay.refuse("GET /api/runs/")
    site.relay.lose_answer("POST")
    await expect(page.get_by_role("alert")).to_contain_text("not confirmed yet")
    await page.reload()
    await expect(page.get_by_role("alert")).to_contain_text("not confirmed yet")
    site.relay.mend()
    await expect(page.locator(".prose").last).to_have_text("Done.")
    await expect(page.get_by_role("alert")).to_be_empty()
    kinds = [step["kind"] for step in site.owner.run(run["id"])["steps"]]
    assert kinds.count("decided") + kinds.count("late") == 1
