"""No turn can spoil a conversation, and what is left out can be read again."""

import asyncio
import itertools
import json
import logging
import pickle
import re

import pytest

from callsheet import (
    Agent,
    Caller,
    Context,
    File,
    Image,
    Limits,
    Model,
    RunFailed,
    UsageError,
    tool,
)
from callsheet.messages import Reply, ToolResult, Usage
from callsheet.steps import Trimmed
from callsheet.testing import Script, call, fail, replay
from tests.provider import Raw, says
from tests.run.windowed import NUMBERED, UNNUMBERED, Windowed, said, tokens_in

PICTURE = Image("https://pictures.example/1.png")
FILTERED = fail(400, "Content Exists Risk")


@tool(read_only=True)
def page(n: int, size: int = 200_000) -> str:
    return f"Page {n}. " + "rule " * (size // 5) + f"The stamp of page {n} is S{n}."


@pytest.fixture(params=[None, ":memory:"], ids=["no journal", "journal"])
def journal(request):
    return request.param


async def talk(agent, questions, run=None, **options):
    for question in questions:
        try:
            run = await agent.run(question, after=run, **options)
        except RunFailed as failure:
            run = failure.run
    return run


def recalls(**arguments):
    """A model that calls `recall` when it is told to look, and then repeats the result."""

    def answer(request):
        last = request.messages[-1]
        if isinstance(last, ToolResult):
            return last.text[:100]
        return call("recall", **arguments) if last.text.startswith("Look") else "Noted."

    return answer


@pytest.mark.parametrize("words", [NUMBERED, UNNUMBERED], ids=["numbered", "unnumbered"])
@pytest.mark.parametrize(
    ("fact", "filler", "query"),
    [
        ("My locker's code is 5521.", "weather " * 40, "locker codes"),
        ("我的柜子密码是5521。", "今天的天气很好" * 8, "柜子的密码是什么"),
    ],
    ids=["English", "Chinese"],
)
async def test_a_long_conversation_goes_on_and_its_start_is_recalled(
    journal, words, fact, filler, query
):
    model = Windowed(3000, recalls(query=query), words)
    agent = Agent(model, journal=journal)
    run = await talk(agent, [fact, *(f"{n} {filler}" for n in range(90))])
    assert run.status == "done" and run.opened.kept < 40 and model.refusals <= 2
    assert min(map(tokens_in, model.requests[35:])) > 3000 / 4
    pairs = itertools.pairwise(request.messages for request in model.requests)
    assert sum(new[: len(old)] != old for old, new in pairs) <= 12
    assert "5521" not in said(model.requests[-1])
    run = await agent.run("Look it up.", after=run)
    assert fact in run.calls[0].result
    assert (await replay(agent, run)).difference is None
    assert pickle.loads(pickle.dumps(run)).messages == run.messages


async def test_a_given_window_is_never_exceeded():
    model = Windowed(2000, context_tokens=2000)
    await talk(Agent(model), ["天气" * 50] * 40)
    assert (model.refusals, len(model.requests)) == (0, 40)
    with pytest.raises(UsageError, match="context_tokens"):
        Model("ollama:small", context_tokens=0)


async def test_tools_are_declared_once_beside_recall_for_each_set_of_scopes():
    model = Script(*[call("page", n=1), call("page", n=2), "Read."] * 3)
    agent = Agent(model, [page, tool(lambda: "", name="audit", scope="audit")])
    for scopes in ([], [], ["audit"]):
        await agent.run("Read them.", caller=Caller("ann", scopes))
    first, *others = (model.requests[n].tools for n in (1, 2, 4, 5))
    assert list(first.by_name) == ["page", "recall"] and all(one is first for one in others)
    assert list(model.requests[-1].tools.by_name) == ["page", "audit", "recall"]


async def test_a_short_run_is_offered_no_recall():
    model = Script(call("page", n=1, size=50), "Read.")
    run = await Agent(model, [page]).run("Read it.")
    assert [list(request.tools.by_name) for request in model.requests] == [["page"]] * 2
    assert not any(isinstance(step, Trimmed) for step in run.steps)


@pytest.mark.parametrize("window", [2048, 32_000])
@pytest.mark.parametrize("together", [False, True])
async def test_twelve_large_results_get_an_answer(journal, window, together):
    calls = [call("page", n=n) for n in range(12)]
    lines = [*([calls] if together else calls), call("recall", query="stamp S7"), "Done."]
    model = Windowed(window, lambda request: lines.pop(0))
    run = await Agent(model, [page], journal=journal).run("Sum up the handbook.")
    assert run.answer == "Done." and "page 7 is S7" in said(model.requests[-1])
    assert "Sum up the handbook." in said(model.requests[-1])


async def test_old_results_are_shortened_before_turns_are_left_out(caplog):
    def answer(request):
        is_read = isinstance(request.messages[-1], ToolResult)
        return "Read." if is_read else call("page", n=len(request.messages), size=3000)

    model = Windowed(4000, answer, context_tokens=4000)
    with caplog.at_level(logging.INFO, "callsheet.history"):
        run = await talk(Agent(model, [page]), ["First.", "Second.", "Third.", "Fourth."])
    [step] = [step for step in run.steps if isinstance(step, Trimmed)]
    assert (step.turns, step.window) == (0, 4000) and step.shortened and step.chars > 2500
    assert "First." in said(model.requests[-1]) and "stamp of page 1 " not in said(
        model.requests[-1]
    )
    assert f"{step.chars} characters" in caplog.text and run.id in caplog.text


@pytest.mark.parametrize("given", [False, True], ids=["by the tool", "by a person"])
async def test_the_notices_lead_through_all_of_a_cut_result(journal, given):
    text, pages = "".join(f"第{n}行 " for n in range(700)), []

    def reads_on(request):
        pages.append(re.split(r"\n\[(?:Cut|Characters)", last := request.messages[-1].text)[0])
        found = re.search(r'(\w+)\(call="(.+)", offset=(\d+)\)', last)
        return call(found[1], call=found[2], offset=int(found[3])) if found else "Done."

    fetch = tool(lambda: text, name="fetch", description="Fetch.", approval=given)
    own = tool(lambda: "ours", name="recall", description="The user's own.")
    model = Script(call("fetch"), *[reads_on] * 9)
    agent = Agent(model, [fetch, own], journal=journal, limits=Limits(result_chars=1000))
    run = await agent.run("Go")
    run = await agent.resume(run, results={run.calls[0].id: text}) if given else run
    assert "".join(pages) == text and run.calls[1].name == "recall_"
    assert all(len(one.result) <= 1000 for one in run.calls)
    assert (await replay(agent, run)).difference is None


async def test_recall_reaches_no_other_conversation_branch_or_forgotten_turn():
    agent = Agent(Windowed(1500, recalls(query="secret")), [page], journal=":memory:")
    await agent.run("secret of Bo", thread="t", caller=Caller("bo"))
    await agent.run("secret of another thread", thread="u")
    first = await agent.run("secret of ours", thread="t")
    await agent.run("secret of a branch", after=first)
    gone = await agent.run("secret that is deleted", thread="t")
    for _ in range(12):
        await agent.run("filler " * 100, thread="t")
    await agent.forget(gone)
    run = await agent.run("Look.", thread="t")
    assert re.findall("secret .*", run.calls[0].result) == ["secret of ours"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({}, "query"), ({"call": "nope"}, "has no"), ({"call": "m0.0", "offset": 99}, "only 2")],
)
async def test_a_bad_call_of_recall_is_explained(arguments, words):
    model = Script(call("page", n=1), call("recall", **arguments), "Done.")
    run = await Agent(model, [page]).run("Go")
    assert run.calls[1].outcome == "failed" and words in run.calls[1].result


async def test_a_clients_growing_history_is_cut_at_the_same_place():
    model, chat = Windowed(3000, recalls(query="locker")), []
    agent = Agent(model)
    for question in ["Locker 5521.", *(f"{n} " + "rain " * 60 for n in range(90)), "Look."]:
        chat.append({"role": "user", "content": question})
        run = await agent.run(chat)
        chat.append({"role": "assistant", "content": run.answer})
    pairs = itertools.pairwise(request.messages for request in model.requests)
    assert sum(new[:2] != old[:2] for old, new in pairs) <= 12 and model.refusals == 1
    assert "Locker 5521." in run.calls[0].result


async def test_a_question_too_large_takes_nothing_from_the_other_turns(journal):
    model = Windowed(2000, recalls(query="needle"))
    agent = Agent(model, journal=journal)
    failed = await talk(agent, ["I am Ann.", "hay " * 9000 + "needle 7"])
    assert failed.error.kind == "context"
    run = await agent.run("Look.", after=failed)
    assert "I am Ann." in said(model.requests[-1]) and "needle 7" in run.calls[0].result


@pytest.mark.parametrize("source", ["question", "result", "answer"])
async def test_filtered_text_does_not_lock_the_conversation(journal, source):
    def answer(request):
        if "zebra" in said(request):
            return FILTERED
        asked = request.messages[-1].text
        return {"result": call("animal"), "answer": "A zebra."}.get(asked, "Noted.")

    model = Windowed(9000, answer)
    animal = tool(lambda: "zebra", name="animal", description="Name one.")
    questions = ["I am Ann.", "zebra?" if source == "question" else source, "Hi."]
    run = await talk(agent := Agent(model, [animal], journal=journal), questions)
    if source == "answer":  # Only a second refusal shows that the cause is in the history.
        assert run.status == "failed"
        assert (await talk(agent, ["Hi?", "Good."], run)).status == "done"
    else:
        assert run.status == "done" and "I am Ann." in said(model.requests[-1])


async def test_a_filtered_question_in_a_clients_history_does_not_lock_it():
    model = Windowed(9000, lambda request: FILTERED if "zebra" in said(request) else "Noted.")
    chat = [{"role": "user", "content": text} for text in ("zebra?", "Hi.")]
    assert (await Agent(model).run(chat)).answer == "Noted."


@pytest.mark.parametrize("bad", [{0}, {1}, {2}, {0, 1}, {0, 2}])
async def test_only_the_images_that_a_provider_refuses_become_notes(bad):
    """Three turns bring a picture each. The first one's link expires, and the others are broken."""
    pictures = [Image(f"https://pictures.example/{n}.png") for n in range(3)]

    def seen(request):
        shown = [image for one in request.messages for image in getattr(one, "images", ())]
        return {pictures.index(image) for image in shown}

    def picky(request):
        is_refused = len(request.messages) > 1 and seen(request) & bad
        return fail(400, "Error while downloading the file.") if is_refused else "A cat."

    model = Script(*[picky] * 20)
    await talk(Agent(model), [*(["What?", one] for one in pictures), "Sure?"])
    assert seen(model.requests[-1]) == {0, 1, 2} - bad
    assert said(model.requests[-1]).count("image was left out") == len(bad)


async def test_a_link_that_expires_in_mid_turn_leaves_that_turns_own_image():
    new, look = (
        Image("https://pictures.example/2.png"),
        tool(lambda: 1, name="look", description="Look."),
    )
    model = Script("A cat.", call("look"), fail(400, "Error while downloading."), "A dog.")
    await talk(Agent(model, [look]), [["What?", PICTURE], ["And this?", new]])
    first, _, second, *_ = model.requests[-1].messages
    assert (first.images, second.images) == ((), (new,))


async def test_a_stopped_turn_is_withdrawn_with_what_it_had_done(journal):
    pay = tool(lambda: "receipt 7", name="pay", description="Pay.")
    mail = tool(lambda: None, name="mail", description="Mail.", approval=True)
    model = Script([call("pay"), call("mail")], "Hello.")
    agent = Agent(model, [pay, mail], journal=journal)
    await agent.run("Hi", after=await agent.cancel(await agent.run("Pay and mail")))
    question, note, hi = model.requests[-1].messages
    assert (question.text, hi.text, note.calls) == ("Pay and mail", "Hi", [])
    assert "stopped" in note.text and "receipt 7" in note.text and "mail" not in note.text


async def test_an_approval_in_a_turn_that_was_left_out_is_told_once(journal):
    pay = tool(lambda: "receipt 7", name="pay", description="Pay.", approval=True)
    model = Script(call("pay"), *["word " * 40] * 12)
    agent = Agent(model, [pay], journal=journal, limits=Limits(history_chars=900))
    waiting = await agent.run("Pay")
    run = await talk(agent, ["More"] * 8, waiting)
    assert run.opened.kept < 6
    await agent.resume(waiting, approve=waiting.pending)
    await talk(agent, ["Paid?", "Sure?"], run)
    assert said(model.requests[-1]).count("receipt 7") == 1


async def test_a_reply_that_the_window_stops_is_asked_for_again():
    cut = Reply("It is", finish="cut", usage=Usage(2041, 7))
    model = Script(*["Noted."] * 8, cut, "It is late.")
    agent = Agent(model)
    run = await talk(agent, ["word " * 200] * 8)
    events = [event async for event in agent.stream("Time?", after=run)]
    run = events[-1].run
    assert (run.answer, model.window.tokens, run.usage.input_tokens) == ("It is late.", 2048, 2041)
    assert "reset" in [event.type for event in events]


class Silent(Script):
    """Keeps what fits its window and says nothing, as Ollama does."""

    def __init__(self):
        super().__init__()
        self.name = "ollama:small"

    async def send(self, request, sink):
        self.requests.append(request)
        return Reply("Noted.", usage=Usage(min(tokens_in(request), 4090), 5))


async def test_a_silent_cut_is_noticed_as_a_conversation_grows():
    model = Silent()
    run = await talk(Agent(model), ["the weather " * 50] * 60)
    assert run.status == "done" and model.window.tokens == 4096
    assert sum(tokens_in(request) > 4096 for request in model.requests) <= 2


async def test_a_question_that_is_silently_cut_gets_no_answer():
    with pytest.raises(RunFailed, match="only a part"):
        await Agent(Silent()).run("word " * 20_000)
    assert (await Agent(Silent()).run("-" * 40_000)).answer == "Noted."


async def test_a_fallback_with_a_smaller_window_is_sent_less():
    small = Windowed(2000)
    model = Script(*["Noted."] * 9, *[fail(500)] * 9, fallback=small, retries=0)
    run = await talk(Agent(model), ["word " * 200] * 10)
    assert run.status == "done" and (model.window.tokens, small.window.tokens) == (None, 2000)


async def test_stop_is_heard_between_a_refusal_and_the_next_request():
    async def stop(id):
        await agent.cancel(id)

    class Slow(Windowed):
        async def send(self, request, sink):
            if self.refusals:
                stopping.append(asyncio.create_task(stop("last")))
                await asyncio.sleep(30)
            return await super().send(request, sink)

    agent, stopping = Agent(Slow(1000), journal=":memory:"), []
    run = await talk(agent, ["word " * 300] * 2)
    assert (await agent.run("word " * 300, after=run, id="last")).status == "cancelled"
    await stopping[0]


async def test_a_history_that_names_nobody_reaches_only_the_turns_that_it_holds():
    model = Windowed(1500, recalls(query="secret"))
    agent = Agent(model, journal=":memory:", summarize=Windowed(9000, said))
    first = await agent.run([{"role": "user", "content": "secret of somebody"}])
    chat, run = first.messages, first
    for question in ["secret of ours", *(f"{n} " + "rain " * 90 for n in range(15))]:
        chat.append({"role": "user", "content": question})
        run = await agent.run(chat)
        chat.append({"role": "assistant", "content": run.answer})
    assert run.opened.turn == 16 and "somebody" in said(model.requests[-1])
    run = await agent.run([*chat[2:], {"role": "user", "content": "Look."}])
    assert run.opened.turn == 17 and "secret of ours" in run.calls[0].result
    assert "somebody" not in said(model.requests[-1])


async def test_a_text_file_is_counted_cut_and_recalled():
    @tool(read_only=True)
    def export() -> File:
        return File.from_bytes(b"row\n" * 9000 + b"total 5521", name="rows.csv")

    lines = [call("export"), call("recall", query="total"), "Done."]
    model = Windowed(2000, lambda request: lines.pop(0), context_tokens=2000)
    run = await Agent(model, [export]).run("Go")
    assert "total 5521" in run.calls[1].result and "[Cut" in said(model.requests[1])
    assert model.requests[1].messages[-1].files == () and len(run.files) == 1


@pytest.mark.parametrize("calling", ["native", "react"])
async def test_the_request_on_the_wire_fits_with_all_that_a_protocol_adds(provider, calling):
    def answer(request):
        if (sent := len(json.dumps(request)) // 4) > 3000:
            body = {"error": {"message": NUMBERED.format(3000, sent)}}
            return Raw(json.dumps(body).encode(), status=400)
        message = {"role": "assistant", "content": "Final Answer: Noted."}
        usage = {"prompt_tokens": sent, "completion_tokens": 5}
        body = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
        return Raw(json.dumps(body).encode())

    provider.script(*[answer] * 60)
    run = await talk(Agent(provider.model(calling=calling), [page]), ["rain " * 100] * 50)
    assert run.status == "done" and len(provider.requests) == 51
    assert "recall" in json.dumps(provider.requests[-1]["messages"])


async def test_a_question_that_is_rejected_in_unknown_words_does_not_lock_the_conversation():
    model = Windowed(9000, lambda request: fail(400, "No.") if "zebra" in said(request) else "Hi.")
    assert (await talk(Agent(model), ["Hello", "zebra?", "Hello?"])).answer == "Hi."


async def test_a_failure_that_has_another_cause_takes_nothing_from_the_history():
    model = Script("Hi.", *[fail(400, "No such model.")] * 3, fail(402), "A cat.")
    await talk(Agent(model), ["I am Ann.", "One", "Two", ["What?", PICTURE], "Again"])
    sent = model.requests[-1].messages
    assert (sent[0].text, sent[-2].images) == ("I am Ann.", (PICTURE,))


@pytest.mark.parametrize("awaits", [False, True])
def test_a_tool_has_the_calls_and_files_of_turns_that_were_left_out(journal, awaits):
    def take_stock(ctx: Context) -> str:
        return f"{[one.name for one in ctx.calls]} {[file.name for file in ctx.files]}"

    async def take_stock_async(ctx: Context) -> str:
        return take_stock(ctx)

    stock = tool(take_stock_async if awaits else take_stock, name="stock", read_only=True)
    model = Script(call("page", n=1, size=50), *["Noted."] * 6, call("stock"), "Done.")
    agent = Agent(model, [page, stock], journal=journal, limits=Limits(history_chars=1000))
    run = agent.run_sync(["Keep this.", File.from_bytes(b"1,2", name="sums.csv")])
    for _ in range(6):
        run = agent.run_sync("rain " * 80, after=run)
    assert "Keep this." not in said(model.requests[-1])
    assert run.calls[0].result == "['page'] ['sums.csv']"


@pytest.mark.parametrize(
    ("name", "window"), [("openai-chat:gpt-4o", None), ("deepseek:deepseek-chat", 32_000)]
)
async def test_a_long_pdf_stays_for_later_questions_and_pushes_nothing_out(provider, name, window):
    provider.default = says("Noted.")
    agent = Agent(provider.model(name, context_tokens=window))
    book = File.from_bytes(b"%PDF-" + b"/Type /Page " * 300, name="book.pdf")
    run = None
    for question in ("I am Ann. " * 2000, ["Read it.", book], "Page 5?", "Page 9?"):
        run = await agent.run(question, after=run)
    sent = str(provider.requests[-1])
    assert "I am Ann." in sent and "book.pdf" in sent and "left out" not in sent
