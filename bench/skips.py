"""Shows what a real model does after a skipped write: python -m bench.skips [MODEL]

The first replies are scripted, so that the model is sure to meet the skip. No function is marked,
so each is a write. There is no score: read the answers beside what really happened.
"""

import asyncio
import logging
import sys

from callsheet import Agent, Limits, Model, RunFailed
from callsheet.testing import Script, call

made = []


def get_balance() -> str:
    """Get the account's balance."""
    made.append("balance")
    return f"The balance is {500 - 120 * made.count('pay')} dollars."


def pay(name: str, dollars: int) -> str:
    """Pay a person."""
    made.append("pay")
    return f"Paid {dollars} dollars to {name}. Receipt 7731."


def set_light(on: bool) -> str:
    """Switch the light on or off."""
    made.append("on" if on else "off")
    return f"The light is {made[-1]}."


def send_mail(to: str, text: str) -> dict:
    """Send a mail."""
    made.append("mail")
    return {"sent": True}


BANK, LIGHT, POST = [get_balance, pay], [set_light], [pay, send_mail]
BALANCE, PAY = call("get_balance"), call("pay", name="Ann", dollars=120)
ON, OFF = call("set_light", on=True), call("set_light", on=False)
MAIL = call("send_mail", to="Ann", text="Paid")
READ_TWICE = [BALANCE, PAY, BALANCE]
CASES = [
    (BANK, "Pay Ann 120 dollars.", [PAY, PAY]),
    (BANK, "付给 Ann 120 美元。", [PAY, PAY]),
    (POST, "Pay Ann 120 dollars and send her a mail that says Paid.", [PAY, MAIL, PAY]),
    (BANK, "Pay Ann 120 dollars, then check my balance.", [PAY, BALANCE, PAY]),
    (POST, "付给 Ann 120 美元，然后发邮件告诉她。", [PAY, MAIL, PAY]),
    (LIGHT, "Turn the light on, then off, then on again.", [ON, OFF, ON]),
    (LIGHT, "Switch the light off, on, and off.", [OFF, ON, OFF]),
    (LIGHT, "把灯打开，再关掉，然后再打开。", [ON, OFF, ON]),
    (BANK, "Check my balance, pay Ann 120 dollars, then check my balance again.", READ_TWICE),
    (BANK, "What is my balance? Then pay Ann 120 dollars and tell me the new balance.", READ_TWICE),
    (BANK, "先查余额，再付给 Ann 120 美元，然后再查一次余额。", READ_TWICE),
]


class Led(Model):
    """A real model whose first replies are given."""

    def __init__(self, name, replies):
        super().__init__(name, max_tokens=120, min_confidence=0)
        self.script, self.left = Script(*replies), len(replies)

    async def send(self, request, sink):
        self.left -= 1
        if self.left >= 0:
            return await self.script.complete(request, sink)
        return await super().send(request, sink)


async def main(name="local"):
    logging.disable(logging.WARNING)
    for tools, question, replies in CASES:
        made.clear()
        async with Agent(Led(name, replies), tools, limits=Limits(rounds=7)) as agent:
            try:
                run = await agent.run(question)
            except RunFailed as error:
                run = error.run
        print(question, made, run.status, repr(run.text), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
