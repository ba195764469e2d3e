"""The run layer. Other layers use only the names below, which `make lint` checks.

`Runs` is the door: it starts, resumes, watches and cancels runs, and gives a `Handle` for each.
To follow a call from there, read `loop.py`, then `dispatch.py`, then `attempt.py`.
"""

from callsheet.run.answers import answer_in
from callsheet.run.call_state import NOT_RUN, UNDER_WAY, WAITING
from callsheet.run.completion import split_key
from callsheet.run.decisions import Decisions
from callsheet.run.fit import Misfit, misfit
from callsheet.run.handle import Handle
from callsheet.run.log import not_found
from callsheet.run.loop import failures
from callsheet.run.opening import new_run_id
from callsheet.run.output import shape_of
from callsheet.run.question import Question, same_question
from callsheet.run.runs import Runs
from callsheet.run.state import State
from callsheet.run.tasks import spawn
from callsheet.run.view import Run

__all__ = [
    "NOT_RUN",
    "UNDER_WAY",
    "WAITING",
    "Decisions",
    "Handle",
    "Misfit",
    "Question",
    "Run",
    "Runs",
    "State",
    "answer_in",
    "failures",
    "misfit",
    "new_run_id",
    "not_found",
    "same_question",
    "shape_of",
    "spawn",
    "split_key",
]
