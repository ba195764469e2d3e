"""The run layer. Other layers use only the names below, which `make lint` checks.

`Runs` is the door: it starts, resumes, watches and cancels runs, and gives a `Handle` for each.
To follow a call from there, read `loop.py`, then `dispatch.py`, then `attempt.py`.
"""

from callsheet.run.conversations.matching import Match
from callsheet.run.conversations.supplied import Supplied
from callsheet.run.log import not_found
from callsheet.run.loop import failures
from callsheet.run.policies.guard import lacks_targets
from callsheet.run.process.handle import Handle
from callsheet.run.process.lost_logins import end_if_login_is_lost
from callsheet.run.process.misfit import Misfit, misfit
from callsheet.run.question import Question, read_question
from callsheet.run.runs import Runs, is_a_child
from callsheet.run.state import State
from callsheet.run.tasks import spawn
from callsheet.run.view import DO_NOT_ASK_AGAIN, Run, as_of
from callsheet.run.waits.answers import Words, answer_in
from callsheet.run.waits.completion import split_key
from callsheet.run.waits.decisions import Decisions
from callsheet.run.waits.revocation import heed_revocation
from callsheet.run.watching.partials import with_partials
from callsheet.run.watching.retelling import pause_for, stored_events

__all__ = [
    "DO_NOT_ASK_AGAIN",
    "Decisions",
    "Handle",
    "Match",
    "Misfit",
    "Question",
    "Run",
    "Runs",
    "State",
    "Supplied",
    "Words",
    "answer_in",
    "as_of",
    "end_if_login_is_lost",
    "failures",
    "heed_revocation",
    "is_a_child",
    "lacks_targets",
    "misfit",
    "not_found",
    "pause_for",
    "read_question",
    "spawn",
    "split_key",
    "stored_events",
    "with_partials",
]
