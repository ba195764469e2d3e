"""Holds a run to `Limits(cost=)` and to its caller's monthly budget.

A run with either is *metered*: each of its requests must get a price. The budget is read from the
journal before each request, so it holds across processes, and only requests under way can pass it.
"""

import time
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import reduce

from callsheet.errors import OverBudget, UsageError
from callsheet.journal.base import Journal, Store, month_of
from callsheet.limits import as_decimal
from callsheet.models.model import Model
from callsheet.run.state import State, StepsFor
from callsheet.steps import Noted, Opened, Step, status_after

BudgetOf = Callable[[Opened], float | None]  # What the run's caller may spend a month, as of now.


async def check(state: State, journal: Journal | None, models: Sequence[Model]) -> Decimal | None:
    """Raise unless a metered run may ask one of these models. Gives what is left of its budget."""
    if state.budget is not None and not isinstance(journal, Store):
        raise UsageError('A budget is kept in a journal: Agent(..., journal="runs.db").')
    for model in models:
        if not await model.has_price():
            fault, need = UsageError, "Limits(cost=)"
            if state.budget is not None:
                fault, need = OverBudget, "A caller with a budget"
            raise fault(f"{need} needs the price of {model.name}. {model.price_advice}")
    if state.budget is not None and isinstance(journal, Store):
        spent = await journal.spent(state.opened.owner, month_of(time.time()))
        if spent >= as_decimal(state.budget):
            raise OverBudget(
                f"The caller has spent its budget of ${state.budget:g} for this month. "
                "It is renewed on the 1st, at 00:00 UTC."
            )
        return as_decimal(state.budget) - spent
    return None


def with_budget(budget_of: BudgetOf | None, steps_for: StepsFor) -> StepsFor:
    """Have a run that goes on after a stop take up its caller's budget as that is now.

    It is a step, since the worker that drives the run may have no keys file.
    """
    if budget_of is None:
        return steps_for

    def renewed(state: State) -> list[Step]:
        steps = steps_for(state)
        then = reduce(lambda status, step: status_after(step, status), steps, state.status)
        if state.status == "running" or then != "running" or not state.opened.keyed:
            return steps
        budget = budget_of(state.opened)
        return steps if budget == state.budget else [*steps, Noted("budget", budget=budget)]

    return renewed
