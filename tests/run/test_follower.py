"""A follower hears of drafts and of steps by different ways, and must tell them in order."""

from callsheet import Agent
from callsheet.events import TextEvent
from callsheet.journal.base import Draft
from callsheet.run.log import Log
from callsheet.run.process.follower import Follower
from callsheet.run.state import State
from callsheet.run.watching.narrator import Narrator
from callsheet.steps import Result
from callsheet.testing import Script, call


def ship() -> None: ...


async def test_text_that_overtakes_a_result_is_told_after_it():
    async with Agent(Script(call("ship"), "Sent."), [ship], journal=":memory:") as agent:
        run = await agent.run("Go.")
        known = run.steps[: next(step.n for step in run.steps if isinstance(step, Result))]
        log, told = Log(run.journal, State(known), len(known)), []
        narrator = Narrator(known, told.append)
        log.subscribe(narrator.catch_up)
        follower = Follower(log, narrator)
        follower.relay(Draft(1, 0, TextEvent("Se")))
        await follower.follow()
    assert told[0].type == "result"
    assert "".join(event.text for event in told[1:]) == "Sent."
