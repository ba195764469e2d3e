import shutil

import pytest
from playwright.async_api import async_playwright, expect
from pytest_asyncio import fixture

from tests.console.site import Site

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("console") / "runs.db")
    yield site
    site.stop()


@pytest.fixture
def site(served):
    yield served
    served.reset()


# Playwright's sync API would leave an event loop running under every later test.
@fixture(scope="module", loop_scope="module")
async def context(served):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH.")
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield await browser.new_context(
            base_url=served.relay.url, locale="en-US", reduced_motion="reduce"
        )
        await browser.close()


@fixture(loop_scope="module")
async def page(context, site):
    """A fresh page. Its test fails on a script error, breach of the policy or key in a URL."""
    page = await context.new_page()
    faults = []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: "-key" in request.url and faults.append(request.url))
    yield page
    for other in context.pages:
        if other is not page:
            await other.close()
    await page.evaluate("localStorage.clear()")
    await page.close()
    await context.clear_cookies()
    assert not faults
