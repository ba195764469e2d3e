"""Decides whether a reply with no calls is the answer, and what to tell the model if it is not."""

from msgspec.structs import replace

from callsheet.errors import UsageError
from callsheet.jsontext import Json
from callsheet.messages import Reply
from callsheet.run.state import State
from callsheet.steps import Ended, Noted
from callsheet.subschemas import rewrite
from callsheet.tools.shape import Invalid, Parsed, Shape

CORRECTIONS = 2


def shape_of(output: object) -> Shape | None:
    """The checks for `output=`: a type, a JSON Schema, or None or `str` for plain text."""
    if isinstance(output, str):
        raise UsageError(f"output= takes a type or a JSON Schema, not the text {output!r:.60}.")
    if output is None or output is str:
        return None
    return Shape.of(dict if output == {} else output, strict=True)


def same_output(one: Json | None, other: Json | None) -> bool:
    """Whether two schemas ask for the same answer, however they describe it."""

    def bare(node: Json) -> Json:
        return {keyword: value for keyword, value in node.items() if keyword != "description"}

    return one == other or bool(one and other and rewrite(one, bare) == rewrite(other, bare))


def judge(state: State, shape: Shape | None, reply: Reply) -> Ended | Noted | Parsed:
    """The step that a reply with no calls leads to, or the typed answer that it holds."""
    if reply.finish == "refused":
        message = "The model refused to answer, or its provider filtered the reply."
        return Ended("failed", "refused", message, stopped_by=state.stopped_by)
    if reply.finish == "cut":
        message = "The model's reply was cut short. Raise max_tokens and resume, or ask for less."
        return Ended("failed", "limit", message, stopped_by="max_tokens")
    if reply.correction:
        return _correct(state, reply.correction, "The model's replies could not be read")
    if state.bound_by not in ("auto", "none") and not state.stopped_by:
        wanted = "one of the tools" if state.bound_by == "required" else state.bound_by
        return _correct(state, f"Call {wanted} before you answer.", "The model made no call")
    if shape and state.stopped_by:  # An object can't say that the work behind it is unfinished.
        return out_of(state.stopped_by)
    if shape:
        answer = shape.check(reply.text)
        if isinstance(answer, Invalid):
            problem = f"That answer is not valid: {answer.message} Reply with only the right JSON."
            return _correct(state, problem, "The model gave no valid answer", answer.message)
        return replace(done(answer), answer=pinned) if (pinned := shape.pinned(answer)) else answer
    return Ended("done", stopped_by=state.stopped_by)


def done(answer: Parsed) -> Ended:
    """The step that ends a run with this typed answer."""
    return Ended("done", mended=answer.json if answer.repairs else "")


def stored_answer(state: State, shape: Shape) -> Parsed | Invalid:
    """A finished run's typed answer, with the values that default factories made for it then."""
    answer = shape.check(state.text)
    if isinstance(answer, Parsed) and state.ended and state.ended.answer:
        pinned = shape.check(state.ended.answer)
        return replace(answer, value=pinned.value) if isinstance(pinned, Parsed) else answer
    return answer


def _correct(state: State, problem: str, summary: str, detail: str = "") -> Ended | Noted:
    if state.stopped_by:
        return out_of(state.stopped_by)
    if state.corrections < CORRECTIONS:
        return Noted("correction", problem)
    message = f"{summary}, even after {CORRECTIONS} corrections. {detail}"
    return Ended("failed", "output", message.strip())


def out_of(limit: str) -> Ended:
    message = f"The run spent its {limit} with no answer. Limits({limit}=...) allows more."
    return Ended("failed", "limit", message, stopped_by=limit)
