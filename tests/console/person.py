"""What a person does in the console."""

import pytest

in_browser = pytest.mark.asyncio(loop_scope="module")


async def sign_in(page, address="/", key="owner-key"):
    await page.goto(address)
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")


async def ask(page, question):
    await page.get_by_label("Question").fill(question)
    await page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name)
