"""Ten tasks on a real model, with and without code mode: python -m bench.code_trial [MODEL]

An answer is right if it holds the expected number, and the tools made just the expected writes.
"""

import asyncio
import logging
import re
import sys
from typing import TypedDict

from callsheet import Agent, Limits, Model, RunFailed, ToolError, tool

CENTS = {number: 100 + number * 37 % 90 for number in range(1, 13)}
OWNERS = {"ann": [1, 4, 7], "bo": [2, 3, 9, 12]}
TASKS = [
    ("What is the amount of order 3?", CENTS[3], []),
    ("What is the sum of the amounts of orders 1 and 2?", CENTS[1] + CENTS[2], []),
    ("What is the sum of the amounts of orders 1 to 5?", sum(CENTS[n] for n in range(1, 6)), []),
    ("What is the sum of the amounts of orders 1 to 12?", sum(CENTS.values()), []),
    ("What is the largest amount among orders 1 to 8?", max(CENTS[n] for n in range(1, 9)), []),
    ("How many orders does the customer bo have?", len(OWNERS["bo"]), []),
    (
        "What is the total amount of the customer ann's orders?",
        sum(CENTS[n] for n in OWNERS["ann"]),
        [],
    ),
    ("订单 4 和订单 5 的金额加起来是多少？", CENTS[4] + CENTS[5], []),
    ("Cancel order 6.", None, [6]),
    ("Cancel every order of the customer ann.", None, OWNERS["ann"]),
]
cancelled = []


class Order(TypedDict):
    id: int
    amount: int


@tool(read_only=True)
def get_order(id: int) -> Order:
    """Get one order."""
    if id not in CENTS:
        raise ToolError("There is no such order.")
    return {"id": id, "amount": CENTS[id]}


@tool(read_only=True)
def list_orders(customer: str) -> list[int]:
    """List the ids of a customer's orders."""
    return OWNERS.get(customer.lower(), [])


def cancel_order(id: int) -> str:
    """Cancel one order."""
    cancelled.append(id)
    return "Cancelled."


async def attempt(agent, question, number, writes):
    cancelled.clear()
    try:
        run = await agent.run(question)
    except RunFailed as error:
        run = error.run
    said = run.status == "done" and (number is None or str(number) in re.findall(r"\d+", run.text))
    return said and sorted(cancelled) == writes, run


async def main(name="local"):
    logging.disable(logging.WARNING)
    model, limits = Model(name, max_tokens=400), Limits(rounds=6)
    print(
        "| Mode | Right, of 10 | Input tokens | Output tokens | Scripts | Scripts that ended well |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for code in (False, True):
        agent = Agent(model, [get_order, list_orders, cancel_order], limits=limits, code=code)
        right, runs = 0, []
        for task in TASKS:
            is_right, run = await attempt(agent, *task)
            right, runs = right + is_right, [*runs, run]
            print(is_right, task[0], run.calls, repr(run.text), file=sys.stderr, flush=True)
        scripts = [child.status for run in runs for child in run.children]
        read = sum(run.usage.input_tokens for run in runs)
        written = sum(run.usage.output_tokens for run in runs)
        figures = right, f"{read:,}", f"{written:,}", len(scripts), scripts.count("done")
        print(f"| `code={code}` | {' | '.join(map(str, figures))} |", flush=True)
    await model.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
