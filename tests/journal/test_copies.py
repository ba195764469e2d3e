"""Forgetting a run leaves no copy of its text in the runs around it."""

import pytest

from callsheet import Agent, Caller, File, Limits, RunFailed, tool
from callsheet.exports import export
from callsheet.jsontext import encode
from callsheet.messages import ToolResult
from callsheet.testing import Script, call, fail
from tests.run.windowed import Windowed, said

SECRET = "PLUM-7731"


def reset() -> str:
    """Set a new password."""
    return SECRET


async def holds_it(agent, *runs):
    return [SECRET in encode(await export(agent.runner.store, run.id)).decode() for run in runs]


async def test_a_skip_loses_the_result_that_it_quoted(journal_url):
    model = Script("Hi.", call("reset"), "Done.", call("reset"), "It was done.", "Yes.")
    async with Agent(model, [reset], journal=journal_url) as agent:
        start = await agent.run("Hi")
        first, again = [await agent.run("Reset", after=start) for _ in range(2)]
        assert await holds_it(agent, again) == [True]
        await agent.forget(first)
        last = await agent.run("Sure?", after=again)
        assert await holds_it(agent, last) == [False] and SECRET not in said(model.requests[-1])
        assert (await agent.get(again.id)).calls[0].outcome == "skipped"
        # The history has changed under the earlier replies, so their signatures no longer hold.
        assert model.requests[-1].stale == len(model.requests[-1].messages) - 1


async def stored(agent):
    """Every step in the journal, as text."""
    rows = await agent.runner.store.writer.do(
        lambda db: (
            db.query("SELECT body FROM callsheet_steps")
            + db.query("SELECT body FROM callsheet_files")
        )
    )
    return b"".join(body for (body,) in rows).decode()


@pytest.mark.parametrize("when", ["afterwards", "while the script runs"])
@pytest.mark.parametrize("use", ["print(code)", "code.lower()", "raise ValueError(code)"])
async def test_a_scripts_output_goes_with_the_result_that_it_was_given(journal_url, use, when):
    @tool(read_only=True)
    async def pause() -> None:
        if when != "afterwards":
            await agent.forget(first)

    script = call("run_code", code=f"code = await reset()\nawait pause()\n{use}")
    model = Script("Hi.", call("reset"), "Done.", script, "It was done.", "Yes.")
    async with Agent(model, [reset, pause], journal=journal_url, code=True) as agent:
        start = await agent.run("Hi")
        first = await agent.run("Reset", after=start)
        again = await agent.run("Reset", after=start)
        assert SECRET in again.calls[0].result.upper()
        await agent.forget(first)
        await agent.run("Sure?", after=again)
        assert SECRET not in (await stored(agent) + said(model.requests[-1])).upper()
        assert use in await stored(agent)  # The model wrote the script, so that stays.


async def test_a_script_that_repeats_its_own_write_keeps_its_output(journal_url):
    script = call("run_code", code="await reset()\nawait reset()")
    async with Agent(
        Script("Hi.", script, "Done."), [reset], journal=journal_url, code=True
    ) as agent:
        start = await agent.run("Hi")
        run = await agent.run("Reset", after=start)
        await agent.forget(start)
        assert SECRET in (await agent.get(run.id)).calls[0].result


async def test_an_agent_that_a_tool_ran_loses_the_result_that_it_quoted(journal_url):
    async with Agent(Script(call("reset"), "Done."), [reset], journal=journal_url) as helper:

        async def ask() -> str:
            return (await helper.run("Reset")).answer

        model = Script("Hi.", call("reset"), "Done.", call("ask"), "It was done.")
        async with Agent(model, [reset, ask], journal=journal_url) as agent:
            start = await agent.run("Hi")
            first, again = [await agent.run("Reset", after=start) for _ in range(2)]
            assert again.children[0].calls[0].outcome == "skipped"
            await agent.forget(first)
            assert SECRET not in await stored(agent)


async def test_a_forgotten_agent_leaves_no_text_in_the_run_whose_tool_ran_it(journal_url):
    made = []

    def save(code: str) -> list:
        made.append(code)
        return [code, File.from_bytes(code.encode(), "text/plain", name="code.txt")]

    async def ask() -> str:
        await helper.run(SECRET, caller=Caller("bob"))
        return "Asked."

    helper = Agent(Script(call("save", code=SECRET), SECRET), [save], journal=journal_url)
    model = Script(call("ask"), fail(401), "Hm.")
    async with helper, Agent(model, [ask, save], journal=journal_url) as agent:
        with pytest.raises(RunFailed):
            await agent.run("Go", id="outer", caller=Caller("ann"))
        assert await agent.forget(caller="bob") == 1
        assert SECRET not in await stored(agent) and "bob" not in await stored(agent)
        model.replies.insert(0, call("save", code=SECRET))
        run = await agent.resume("outer")
        assert (run.calls[1].outcome, made) == ("skipped", [SECRET])


async def test_an_agent_that_a_tool_ran_is_forgotten_with_its_parent(journal_url):
    async with Agent(Script("Hm.", "Noted."), journal=journal_url) as helper:

        async def ask(question: str) -> str:
            return (await helper.run(question)).answer

        other = await helper.run("Unrelated")
        model = Script(call("ask", question=SECRET), "Done.")
        async with Agent(model, [ask], journal=journal_url) as agent:
            await agent.run(SECRET, caller=Caller("ann"))
            assert await agent.forget(caller="ann") == 1
        assert [one.id for one in await helper.runs()] == [other.id]


async def test_updates_and_news_of_later_turns_lose_their_text(journal_url):
    model = Script(call("reset"), "Soon.", "Done.", "Yes.")
    async with Agent(model, [tool(reset, approval=True)], journal=journal_url) as agent:
        waiting = await agent.run("Reset", thread="t")
        private = await agent.run("My card is CARD-4111", thread="t")
        await agent.resume(waiting, approve=waiting.pending)
        later = await agent.run("Done?", thread="t")
        await agent.forget(private)
        assert "CARD" not in str((await agent.get(waiting.id)).steps)
        await agent.forget(waiting)
        assert await holds_it(agent, later) == [False]


@pytest.mark.parametrize("when", ["afterwards", "while the copy is made"])
@pytest.mark.parametrize("copy", ["recall", "summary"])
async def test_recalled_text_and_summaries_go_with_their_turn(journal_url, copy, when):
    async def forget_now():
        if when != "afterwards":
            await agent.forget(first)

    class Summing(Script):
        async def send(self, request, sink):
            self.replies.append(SECRET if SECRET in said(request) else "Rain.")
            if "earlier summary" in said(request):
                await forget_now()
            return await super().send(request, sink)

    async def forgetting(call, ctx, proceed):
        result = await proceed()
        await forget_now()
        return result

    def answer(request):
        last = request.messages[-1]
        is_asked = not isinstance(last, ToolResult) and last.text == "Look."
        return call("recall", query="password") if is_asked else "Noted."

    model, summarize = Windowed(9000, answer), copy == "summary" and Summing()
    options = {"limits": Limits(history_chars=1000), "middleware": [forgetting]}
    async with Agent(model, journal=journal_url, summarize=summarize, **options) as agent:
        first = await agent.run(f"My password is {SECRET}", thread="t")
        for question in [*["rain " * 60] * 8, *["Look."] * (copy == "recall")]:
            run = await agent.run(question, thread="t")
        assert await holds_it(agent, run) == [when == "afterwards"]
        await agent.forget(first)
        run = await agent.run("Hello", thread="t")
        assert await holds_it(agent, run) == [False] and SECRET not in said(model.requests[-1])
        assert copy == "recall" or "summary of them: Rain." in said(model.requests[-1])
