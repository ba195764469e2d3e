"""A failure says what happened and what to do."""

from playwright.async_api import expect

from callsheet.errors import ModelError
from callsheet.models.faults import broken
from callsheet.testing import call, fail
from tests.console.person import ask, button, in_browser, let_seconds_pass, link, sign_in

pytestmark = in_browser
WORDS = "The provider's own words."
FAULTS = [
    (ModelError(WORDS, "auth"), "The model has no usable key", "模型没有可用的密钥"),
    (fail(401, WORDS), "The provider refused its key", "模型服务商拒绝了密钥"),
    (fail(402, WORDS), "out of credit", "余额不足"),
    (fail(429, f"insufficient_quota {WORDS}"), "out of credit", "余额不足"),
    (fail(404, WORDS), "doesn't know this model", "找不到这个模型"),
    (fail(429, WORDS), "limiting requests", "限流"),
    (fail(503, WORDS), "having trouble (status 503)", "出现故障"),
    (broken(WORDS), "server did not answer", "没有响应"),
    (ModelError(WORDS, "timeout"), "did not answer in time", "响应超时"),
    (fail(400, WORDS), "rejected the request (status 400)", "拒绝了请求"),
]


async def test_each_fault_of_a_provider_has_its_own_words_in_both_languages(site, page):
    for fault, _, _ in FAULTS:
        site.ask("Go.", *[fault] * (4 if fault.retryable else 1), thread="t")
    await sign_in(page, "/#/chat/t", "ann-key")
    await expect(page.locator(".notice strong")).to_contain_text([one[1] for one in FAULTS])
    await button(page, "中文").click()
    await expect(page.locator(".notice strong")).to_contain_text([one[2] for one in FAULTS])
    for advice in await page.locator(".notice p").all_text_contents():
        assert not advice.isascii()
    assert WORDS not in await page.content()


async def test_a_model_that_hangs_is_named_in_the_chat_and_the_timeline(site, page):
    site.script(call("refund", cents=60), ("", site.gates["never"], ""))
    await sign_in(page)
    await ask(page, "Refund it.")
    await expect(page.locator(".call .good")).to_be_visible()
    await let_seconds_pass(page, 12)
    await expect(page.locator(".working")).to_contain_text("The model has said nothing for")
    await page.goto(f"/#/runs/{site.owner.runs()[0]['id']}")
    request = page.locator(".step", has_text="Model, round 2")
    await expect(request).to_contain_text("Waiting for its reply…")
    await button(page, "Stop").click()
    await expect(request).to_contain_text("No reply")
    await expect(page.locator(".notice")).to_contain_text("These writes were made")
    await expect(page.locator(".writes li")).to_have_text("refundcents: 60")


async def test_a_card_says_that_its_run_failed_after_the_approval(site, page):
    site.ask("Pay.", call("pay", account=1, amount=5), fail(402))
    await sign_in(page, "/#/approvals", "manager-key")
    await button(page, "Approve").click()
    verdict = "Approved by manager · It ran. · The run then failed."
    await expect(page.locator(".verdict")).to_have_text(verdict)
    await link(page, "View run").click()
    await expect(page.locator(".writes")).to_contain_text("These writes were made")
    await expect(page.get_by_role("alert")).to_be_empty()


async def test_a_checked_call_names_who_checked_it_and_has_no_time(site, page):
    run = site.ask("Ship.", call("ship", order=1), "Unsure.", thread="t")
    site.owner.post(f"/api/runs/{run['id']}/resume", json={"happened": {run["calls"][0]["id"]: ""}})
    await sign_in(page, "/#/chat/t", "ann-key")
    await expect(page.locator(".call")).to_have_text("shiporder: 1Checked by ownerOK")
    await link(page, "View run").click()
    await expect(page.locator(".step.inner")).to_have_text("shiporder: 1Checked by owner")
