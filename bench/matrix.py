"""callsheet alone: every feature through every interface and protocol, at two sizes."""

import asyncio
import tempfile
import time
from contextlib import AsyncExitStack
from functools import partial
from statistics import median

import aiohttp

from bench import interfaces
from bench.cases import FEATURES, Setup
from bench.interfaces import library, service
from bench.jobs import cpu_for_each

TURN_SECONDS = 0.07  # A cell that has taken this long for each turn it may have takes no more.
LONGEST_TURN = 1.0  # seconds for which a quick case is repeated
SLOW = 0.25  # A case that takes this many seconds is timed once.
QUICK_SIZES = {"crowd": 100}  # 5,000 runs at once take as long as all the other rows together.
INTERFACES = {
    "run": partial(library, interfaces.run),
    "stream": partial(library, interfaces.stream),
    "run_sync": partial(library, interfaces.run_sync),
    "Registry": interfaces.registry,
    "CLI": interfaces.cli,
    "HTTP": partial(service, interfaces.native),
    "Chat": partial(service, interfaces.chat_completions),
    "MCP": partial(service, interfaces.mcp),
}
THREADS = "thread history recall summarize ledger"
CHAT_ONLY = ("client",)
NOT_OFFERED = [  # an interface, the features that it doesn't have, and why
    ("stream", "later", "has no form of `complete`"),
    ("run_sync", "crowd", "makes one run at a time"),
    (
        "Registry",
        f"journal typed {THREADS} guard approval ask later code cost budget",
        "leaves the loop to you, and stores nothing",
    ),
    ("CLI", "budget crowd", "makes one run at a time, for a caller with no budget"),
    ("HTTP", "turns", "keeps a thread in its journal"),
    (
        "MCP",
        f"react words typed pdf turns {THREADS} guard code cost budget",
        "has no model and no conversation",
    ),
]
PROTOCOLS = ("openai-responses", "anthropic", "gemini")  # The interfaces speak `openai-chat`.
# The other features run the same code whichever protocol the model speaks.
ON_THE_WIRE = ("runs", "rounds", "calls", "text", "records", "words", "typed", "pdf", "turns")


def is_offered(feature, interface):
    if feature in CHAT_ONLY:
        return interface == "Chat"
    return not any(name == interface and feature in lacks.split() for name, lacks, _ in NOT_OFFERED)


def why_not_offered(features, names):
    """A sentence for each of the interfaces that has `n/a` in its column."""
    reasons = [
        f"`{name}` {why}."
        for name, lacks, why in NOT_OFFERED
        if name in names and set(lacks.split()) & set(features)
    ]
    if set(CHAT_ONLY) & set(features) and set(names) != {"Chat"}:
        reasons.append("Only a chat client brings tools of its own.")
    return reasons


async def bytes_sent(url):
    async with aiohttp.request("GET", url) as response:
        return await response.json()


def sizes_of(feature, quick):
    usual = FEATURES[feature][1]
    usual = QUICK_SIZES.get(feature, usual) if quick else usual
    return (usual,) if usual == 1 else (usual, usual * 10)


async def cell(url, cases, interface, protocol, turns):
    """For each case: its CPU milliseconds, and the bytes sent to the model."""
    async with AsyncExitStack() as stack:
        repeated, samples, sent = {}, [], []
        for n, case in enumerate(cases):
            setup = Setup(case, url, stack.enter_context(tempfile.TemporaryDirectory()), protocol)
            talk, clock = await stack.enter_async_context(INTERFACES[interface](setup))
            if interface != "CLI":  # Its process is a new one each time.
                await talk(case.warm_up())
            work = partial(lambda talk, case: talk(case.conversation()), talk, case)
            sample = partial(cpu_for_each, work, clock, at_once=case.at_once)
            before, began = await bytes_sent(url), time.monotonic()
            first = await sample(seconds=0)
            took = time.monotonic() - began
            sent.append(await bytes_sent(url) - before)
            samples.append([] if took < SLOW else [first])
            if took < SLOW:
                repeated[n] = sample
        # Each size gets as long as the last and largest one took. Otherwise the median would hide
        # the collector's rare passes for the smaller one.
        seconds = min(max(took, 0.02), LONGEST_TURN * turns / 9)
        until = time.monotonic() + TURN_SECONDS * turns
        for _ in range(turns):
            for n, sample in repeated.items():
                samples[n].append(await sample(seconds=seconds))
            if time.monotonic() > until:
                break
    return list(map(median, samples)), sent


def tabulate(url, features, columns, turns, quick):
    """The rows of a table. `columns` maps a heading to an interface and a protocol."""
    yield ["CPU ms", "bytes sent", *columns]
    for feature in features:
        counted, _, case_for = FEATURES[feature]
        sizes = sizes_of(feature, quick)
        cells = [
            asyncio.run(cell(url, map(case_for, sizes), interface, protocol, turns))
            if is_offered(feature, interface)
            else None
            for interface, protocol in columns.values()
        ]
        sent = next((one[1] for one in cells if one and one[1][0]), ())
        counts = " → ".join(f"{size:,}" for size in sizes)
        growth = f"×{sent[1] / sent[0]:.0f}" if len(sent) == 2 else ""
        yield [f"{counts} {counted}", growth, *(one and one[0] for one in cells)]
