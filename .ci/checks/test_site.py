"""The manual as `make docs` built it, in a browser."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

SITE = Path(__file__).parents[2] / "build/site"


@pytest.fixture
def address():
    handler = partial(SimpleHTTPRequestHandler, directory=SITE)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


async def test_search_works_in_both_languages_and_nothing_comes_from_another_host(address):
    foreign = []

    async def refuse(route):
        foreign.append(route.request.url)
        await route.abort()

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page()
        await page.context.route(lambda url: not url.startswith(address), refuse)
        # The Chinese word stands only in the middle of sentences.
        for query, found in [
            ("发票", "invoices"),
            ("webhook", "notify"),
            ("run_sync", "api-agent"),
        ]:
            await page.goto(address, wait_until="networkidle")
            await page.click(".md-search__button")
            await page.get_by_role("combobox").fill(query)
            await expect(page.locator(f"a[href*='{found}'][href*='?h=']").first).to_be_attached()
        await browser.close()
    assert not foreign
