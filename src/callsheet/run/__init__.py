"""The run layer. Other layers use only the names below, which `make lint` checks.

`Runs` is the door: it starts, resumes, watches and cancels runs, and gives a `Handle` for each.
To follow a call from there, read `loop.py`, then `dispatch.py`, then `attempt.py`.
Each name loads on first use, so a run pays for no part that only the service needs.
"""

from typing import TYPE_CHECKING

from callsheet.lazy_names import loader

if TYPE_CHECKING:
    from callsheet.run.conversations.edited_turns import withdraw_edited as withdraw_edited
    from callsheet.run.conversations.matching import Match as Match
    from callsheet.run.conversations.supplied import Supplied as Supplied
    from callsheet.run.direct import call_directly as call_directly
    from callsheet.run.direct import hang_up as hang_up
    from callsheet.run.log import not_found as not_found
    from callsheet.run.loop import failures as failures
    from callsheet.run.policies.guard import lacks_targets as lacks_targets
    from callsheet.run.process.handle import Handle as Handle
    from callsheet.run.process.lost_logins import end_if_login_is_lost as end_if_login_is_lost
    from callsheet.run.process.misfit import Misfit as Misfit
    from callsheet.run.process.misfit import misfit as misfit
    from callsheet.run.question import Question as Question
    from callsheet.run.question import read_question as read_question
    from callsheet.run.runs import Runs as Runs
    from callsheet.run.runs import is_a_child as is_a_child
    from callsheet.run.state import State as State
    from callsheet.run.tasks import spawn as spawn
    from callsheet.run.view import DO_NOT_ASK_AGAIN as DO_NOT_ASK_AGAIN
    from callsheet.run.view import Run as Run
    from callsheet.run.view import as_of as as_of
    from callsheet.run.waits.answers import Words as Words
    from callsheet.run.waits.answers import answer_in as answer_in
    from callsheet.run.waits.completion import complete_job as complete_job
    from callsheet.run.waits.completion import split_key as split_key
    from callsheet.run.waits.decisions import Decisions as Decisions
    from callsheet.run.waits.revocation import heed_revocation as heed_revocation
    from callsheet.run.watching.partials import with_partials as with_partials
    from callsheet.run.watching.retelling import pause_for as pause_for
    from callsheet.run.watching.retelling import stored_events as stored_events

_HOMES = {
    "DO_NOT_ASK_AGAIN": "view",
    "Decisions": "waits.decisions",
    "Handle": "process.handle",
    "Match": "conversations.matching",
    "Misfit": "process.misfit",
    "Question": "question",
    "Run": "view",
    "Runs": "runs",
    "State": "state",
    "Supplied": "conversations.supplied",
    "Words": "waits.answers",
    "answer_in": "waits.answers",
    "as_of": "view",
    "call_directly": "direct",
    "complete_job": "waits.completion",
    "end_if_login_is_lost": "process.lost_logins",
    "failures": "loop",
    "hang_up": "direct",
    "heed_revocation": "waits.revocation",
    "is_a_child": "runs",
    "lacks_targets": "policies.guard",
    "misfit": "process.misfit",
    "not_found": "log",
    "pause_for": "watching.retelling",
    "read_question": "question",
    "spawn": "tasks",
    "split_key": "waits.completion",
    "stored_events": "watching.retelling",
    "with_partials": "watching.partials",
    "withdraw_edited": "conversations.edited_turns",
}

if not TYPE_CHECKING:  # A type checker should still refuse a misspelt name.
    __getattr__ = loader(__name__, _HOMES)
