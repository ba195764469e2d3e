"""What callers, models and tools write stays text, and keeps its digits."""

import json
import select
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.async_api import expect

from callsheet.testing import call
from tests.console.person import ask, button, in_browser, link, sign_in

pytestmark = in_browser


@pytest.fixture
def elsewhere():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


async def test_markup_stays_text_and_an_image_fetches_nothing(site, page, elsewhere):
    url = f"http://127.0.0.1:{elsewhere.getsockname()[1]}"
    markup = f'<img src="{url}/a" onerror="window.ran=1"><script>window.ran=1</script>'
    links = "[a](javascript:window.ran=1) [b](data:text/html,x) [c](//x) [d](mailto:a@example.com)"
    answer = f"{markup}\n\n![chart]({url}/b.png)\n\n{links}"
    site.script(
        [call("look_up", text=markup), call("pay", account=1, amount=1, memo=markup)], answer
    )
    requested = []
    page.on("request", lambda request: requested.append(request.url))

    async def is_inert():
        active = page.locator("main :is(img, script, iframe, [onerror])")
        return await active.count() == 0 and await page.evaluate("window.ran") is None

    await sign_in(page)
    await ask(page, markup)
    await expect(page.locator(".said")).to_have_text(markup)
    await expect(page.locator(".arguments")).to_contain_text(markup)
    assert await is_inert()
    await button(page, "Approve").click()
    await expect(page.locator(".prose")).to_contain_text(markup)
    await expect(link(page, "Image: chart")).to_be_visible()
    targets = await page.locator(".prose a").evaluate_all("(all) => all.map((a) => a.protocol)")
    assert set(targets) == {"http:", "mailto:"} and await is_inert()

    await link(page, "View run").click()
    await page.locator(".timeline summary", has_text="look_up").click()
    await expect(page.locator(".timeline pre").last).to_have_text(f"Found {markup}")
    assert await is_inert()
    await page.goto("/#/runs")
    await expect(page.locator("a.run-row")).to_contain_text("<img src=")
    assert await is_inert()
    assert all(one.startswith(f"{site.relay.url}/") for one in requested)
    assert not select.select([elsewhere], [], [], 0)[0], "Something connected."


async def test_json_is_read_and_written_without_loss(page):
    leaves = st.none() | st.booleans() | st.text() | st.integers(-(10**40), 10**40)
    leaves |= st.floats(allow_nan=False, allow_infinity=False)
    values = st.recursive(
        leaves, lambda one: st.lists(one) | st.dictionaries(st.text(), one), max_leaves=6
    )
    objects = [{"__proto__": {"a": 2**64}, '\\"': "12345678901234567891", "2": [], "1": {}}]

    @settings(max_examples=50)
    @given(st.dictionaries(st.text(), values, max_size=3))
    def gather(one):
        objects.append(one)

    gather()
    await page.goto("/")
    script = """async (texts) => {
        const { membersOf, parse, stringify } = await import("./console/scripts/json.js");
        return texts.map((text) => [stringify(parse(text)), membersOf(text)]);
    }"""
    results = await page.evaluate(script, [json.dumps(one) for one in objects])
    for one, (text, members) in zip(objects, results, strict=True):
        assert json.loads(text) == one
        assert [(name, json.loads(value)) for name, value in members] == list(one.items())
