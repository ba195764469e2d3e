"""What a person does in the console."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.server.harness import until

in_browser = pytest.mark.asyncio(loop_scope="module")


async def sign_in(page, address="/", key="owner-key"):
    await page.goto(address)
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")


async def ask(page, question):
    await page.get_by_label("Question").fill(question)
    await page.keyboard.press("Enter")


async def attach(page, name, data):
    async with page.expect_file_chooser() as chooser:
        await button(page, "Attach files").click()
    await (await chooser.value).set_files({"name": name, "mimeType": "", "buffer": data})
    await page.locator(".composer .files, .notice").first.wait_for()


async def happens(condition):
    return await asyncio.to_thread(until, condition)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name)


async def come_back(page):
    """Return to the tab. It then reads everything again, so a test need not wait for its poll."""
    await page.evaluate("dispatchEvent(new Event('focus'))")


async def let_seconds_pass(page, seconds):
    """The page takes the time from the Date header, so this is a server that is so far ahead."""
    ahead = "(ms) => { const parse = Date.parse; Date.parse = (text) => parse(text) + ms; }"
    await page.evaluate(ahead, seconds * 1000)


async def rest_on(locator):
    """Put the pointer on a button that is ready, and give the point where it rests."""
    await expect(locator).to_be_enabled()
    await locator.hover()
    box = await locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


async def click_when_settled(page, point):
    """Click where the pointer rests, once no button is inactive merely for having moved."""
    await page.wait_for_timeout(150)
    await expect(page.locator(".steady[aria-disabled]")).to_have_count(0)
    await page.mouse.click(*point)
