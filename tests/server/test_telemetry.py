from contextlib import suppress

import pytest

from callsheet import Agent, RunFailed
from callsheet.server.telemetry import Telemetry
from callsheet.testing import Script, fail


@pytest.mark.parametrize("last", ["Done.", fail(400)])
async def test_a_failed_attempt_counts_against_the_model_that_made_it(last):
    spare = Script(fail(500), last)
    spare.name = "openai-chat:spare"
    agent, telemetry = Agent(Script(fail(500), fail(400), fallback=spare)), Telemetry()
    agent.runner.observers.append(telemetry.observe)
    with suppress(RunFailed):
        await agent.run("Go.")
    counts = [
        telemetry.registry.get_sample_value("callsheet_model_retries_total", {"model": name})
        for name in ("openai-chat:script", "openai-chat:spare")
    ]
    assert counts == [2, 1]
