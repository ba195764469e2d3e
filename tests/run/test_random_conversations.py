"""Random conversations get the outcomes that a short model of the rules predicts.

The test plays the model's part. Several turns can be in mid-run at once, each waiting for its
next reply, and the seed decides which one moves. CALLSHEET_TEST_CONVERSATIONS sets how many play.
"""

import asyncio
import os
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from callsheet import Agent, Limits, tool
from callsheet.run.waits.decisions import Decisions
from callsheet.testing import Script, call, fail
from tests.run.rules_of_writes import Rules, Turn

CONVERSATIONS = int(os.environ.get("CALLSHEET_TEST_CONVERSATIONS", "25"))
MOVES = 45
OUTCOMES = {"pending": "refused", "unheard": "skipped"}
WRITES = [("pay", 1), ("pay", 1), ("pay", 2), ("refund", 1)]


class Puppet(Script):
    """Puts a future in `asked` for each request, and replies with what that future is given."""

    def __init__(self):
        super().__init__()
        self.asked = asyncio.Queue()

    async def send(self, request, sink):
        self.asked.put_nowait(reply := asyncio.get_running_loop().create_future())
        self.replies.append(await reply)
        return await super().send(request, sink)


@dataclass(eq=False)
class Played:
    """One real turn, beside what the rules know of it."""

    id: str
    turn: Turn
    status: str = "running"
    run: object = None
    handle: object = None
    task: asyncio.Task | None = None
    reply: asyncio.Future | None = None
    open: list = field(default_factory=list)  # the writes that have no outcome yet, in order
    outcomes: list = field(default_factory=list)
    unchecked: dict = field(default_factory=dict)  # unknown writes, by their place in the run
    asked_for: Counter = field(default_factory=Counter)


class Conversation:
    def __init__(self, seed, journal, rows):
        self.seed, self.chance, self.rules, self.rows = seed, random.Random(seed), Rules(), rows
        self.turns, self.story, self.made, self.expected = [], [], [], []
        self.breaks = False

        def effect(name, number):
            self.made.append((name, number))
            if self.breaks and name != "sign":
                raise ConnectionError
            return f"Receipt {len(self.made)}."

        async def pay(number: int) -> str:
            return effect("pay", number)

        @tool(approval=True)
        async def refund(number: int) -> str:
            return effect("refund", number)

        @tool(approval=True)
        async def sign(number: int) -> str:
            return effect("sign", number)

        self.model = Puppet()
        limits = Limits(rounds=100)
        self.agent = Agent(self.model, [pay, refund, sign], journal=journal, limits=limits)

    def possible_moves(self):
        moves = []
        running = [one for one in self.turns if one.status == "running"]
        if len(running) < 2:
            moves += [(self.ask, None)] * 3
        for one in self.turns:
            choices = {
                "running": [self.write] * 6 + [self.answer] * 2 + [self.fail, self.stop],
                "waiting": [self.approve, self.approve, self.deny],
                "failed": [self.go_on],
                "cancelled": [self.go_on],
                "unread": [self.fetch],
            }.get(one.status, [])
            if one.status in ("done", "failed", "cancelled") and one.unchecked:
                choices += [self.check] * 2
            moves += [(move, one) for move in choices]
        ended = [one for one in self.turns if one.status in ("done", "failed", "cancelled")]
        if self.agent.runner.journal and len(ended) > 1:
            moves.append((self.forget, self.chance.choice(ended)))
        return moves

    async def play(self):
        try:
            for _ in range(MOVES):
                move, one = self.chance.choice(self.possible_moves())
                self.breaks = self.chance.random() < 0.1
                self.story.append(f"{move.__name__} {one.id if one else ''}")
                await move(one)
                assert self.made == self.expected
            for one in self.turns:
                if one.status == "running":
                    await self.answer(one)
        except BaseException as error:
            error.add_note("\n".join([f"Seed {self.seed}:", *self.story]))
            raise

    async def ask(self, _):
        """Follow the newest turn, or an older one, as Regenerate and an edit do."""
        known = [one for one in self.turns if one.run and one.status != "forgotten"]
        if self.turns and not known:
            return
        parent = self.chance.choice(known[-1:] * 3 + known[-3:]) if known else None
        one = Played(f"{self.seed}.{len(self.turns)}", self.rules.open(parent and parent.turn))
        self.turns.append(one)
        self.story[-1] += f"{one.id} after {parent and parent.id}"
        await self.move(one, self.start(one, parent and parent.run))

    async def start(self, one, after):
        """Unlike `agent.run`, this gives nobody the answer."""
        one.handle = await self.agent.runner.start("Please", after=after)
        return await one.handle.wait()

    async def resume(self, one, **decisions):
        one.handle = await self.agent.runner.resume(one.run, Decisions.of(**decisions))
        return await one.handle.wait()

    async def write(self, one):
        what = self.chance.choice(WRITES)
        one.asked_for[what] += 1
        if one.asked_for[what] > 2 or one.asked_for.total() > 4:  # Stay within the limits on loops.
            await self.answer(one)
            return
        reply = [("sign", self.rules.now()), what] if self.chance.random() < 0.2 else [what]
        self.story[-1] += f" {reply}"
        one.open = [self.rules.propose(one.turn, what) for what in reply]
        self.predict(one)
        one.reply.set_result([call(name, number=number) for name, number in reply])
        await self.move(one)

    def predict(self, one, approved=None):
        """Take the turn's open writes through the rules, until one of them waits."""
        one.status = "running"
        while one.open:
            write = one.open[0]
            row, earlier = self.rules.verdict(write, write is approved)
            self.rows[row] += 1
            self.story[-1] += f" ({row})"
            asks = row in ("doubted", "meanwhile") or write.what[0] != "pay"
            if row in OUTCOMES:
                write.state = "void"
                one.outcomes.append(OUTCOMES[row])
                if row == "unheard":
                    earlier.skipped_in.append(one.turn)
            elif asks and write is not approved:
                write.state = "waits"
                one.status = "waiting"
                return
            else:
                broke = self.breaks and write.what[0] != "sign"
                write.state, write.began = "doubted" if broke else "done", self.rules.now()
                if broke:
                    one.unchecked[len(one.outcomes)] = write
                one.outcomes.append("unknown" if broke else "ok")
                self.expected.append(write.what)
            one.open.pop(0)

    async def approve(self, one):
        self.predict(one, approved=one.open[0])
        await self.move(one, self.resume(one, approve=one.run.pending))

    async def deny(self, one):
        for write, outcome in zip(one.open, ["denied", "skipped"], strict=False):
            write.state = "void"
            one.outcomes.append(outcome)
        one.open, one.status = [], "running"
        await self.move(one, self.resume(one, deny=one.run.pending))

    async def answer(self, one):
        one.status, one.turn.answered = "done", self.rules.now()
        one.reply.set_result("Done.")
        await self.move(one)
        if self.chance.random() < 0.7:
            await self.fetch(one)
        else:
            self.story[-1] += " (not given)"
            one.status = "unread"

    async def fetch(self, one):
        await self.agent.runner.give(one.run)
        self.rules.give(one.turn)
        one.status = "done"

    async def fail(self, one):
        one.status = "failed"
        one.reply.set_result(fail(401))  # After a 400 the run may ask again with fewer turns.
        await self.move(one)

    async def stop(self, one):
        one.status = "cancelled"
        if self.agent.runner.journal:
            await self.agent.cancel(one.run)
        else:
            await one.handle.leave()
        await self.move(one)

    async def go_on(self, one):
        one.status = "running"
        await self.move(one, self.resume(one))

    async def check(self, one):
        """A person finds out whether an unknown write took effect."""
        place, write = one.unchecked.popitem()
        finding = self.chance.choice(["happened", "not_happened"])
        self.story[-1] += f" {finding}"
        write.state = "doubted" if finding == "happened" else "void"
        await self.move(one, self.resume(one, **{finding: [one.run.calls[place].id]}))

    async def forget(self, one):
        assert await self.agent.forget(one.run) == 1
        one.status = "forgotten"

    async def move(self, one, going=None):
        """Let the turn go on until it asks the model or stops, and compare it with the rules."""
        if going:
            one.task = asyncio.create_task(going)
        asked = asyncio.create_task(self.model.asked.get())
        await asyncio.wait([asked, one.task], return_when=asyncio.FIRST_COMPLETED, timeout=30)
        if asked.done():
            one.reply = asked.result()
            assert one.status == "running"
            one.run = one.handle.run
        else:
            asked.cancel()
            one.run = one.task.result()
            assert one.run.status == one.status
        outcomes = [call.outcome for call in one.run.calls]
        assert len(outcomes) == len(one.outcomes) + len(one.open)
        for expected, outcome in zip(one.outcomes, outcomes, strict=False):
            assert expected in (outcome, None)


@pytest.fixture(params=["sqlite", "postgres", "no journal"])
def journal(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return tmp_path / "runs.db" if request.param == "sqlite" else None


@pytest.mark.timeout(120 + 2 * CONVERSATIONS)
async def test_random_conversations_follow_the_rules(journal):
    rows = Counter()
    for seed in range(CONVERSATIONS):
        conversation = Conversation(seed, journal, rows)
        async with conversation.agent:
            await conversation.play()
    assert set(rows) == {"first", "pending", "doubted", "meanwhile", "heard", "unheard"}, rows
