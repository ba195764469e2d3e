"""The SQL of the guard's facts, which `provenance.py` explains: the table `callsheet_values`."""

from collections.abc import Iterable, Sequence

from callsheet.journal import provenance
from callsheet.journal.codec import decode_step
from callsheet.journal.connection import Connection, marks, pages
from callsheet.journal.provenance import Fact, Rank, Where
from callsheet.journal.writes import find, no_such_run
from callsheet.steps import Step

PAGE = 500  # keys in one query


def post(db: Connection, conversation: int, run: int, steps: Sequence[Step]) -> None:
    _store(db, conversation, ((run, fact) for fact in provenance.facts_of(steps)))


def catch_up(db: Connection, conversation: int, runs: Iterable[int]) -> None:
    """Post all the stored steps of these runs."""
    sql = "SELECT body FROM callsheet_steps WHERE run = ? ORDER BY n"
    stored = {run: [decode_step(body) for (body,) in db.query(sql, run)] for run in runs}
    numbers = {steps[0].run: run for run, steps in stored.items() if steps}
    facts = provenance.in_order(stored.values())
    _store(db, conversation, ((numbers[fact.step.run], fact) for fact in facts))


def _store(db: Connection, conversation: int, facts: Iterable[tuple[int, Fact]]) -> None:
    db.each(
        "INSERT INTO callsheet_values VALUES (?, ?, ?, ?, ?) ON CONFLICT (conversation, key)"
        " DO UPDATE SET rank = excluded.rank, run = excluded.run, n = excluded.n"
        f" WHERE excluded.rank = {Rank.GIVEN:d}"
        f" OR (excluded.rank = {Rank.LISTED:d} AND callsheet_values.rank <> {Rank.USED:d})",
        [(conversation, fact.key, int(fact.rank), run, fact.step.n) for run, fact in facts],
    )


def vouched(db: Connection, run: str, values: Sequence[str]) -> set[str]:
    if not (numbers := find(db, run)):
        raise no_such_run(run)
    keys = provenance.keys_for(values)
    found: dict[str, Where] = {}
    for page in pages(keys, PAGE):
        rows = db.query(
            "SELECT key, run, n FROM callsheet_values"
            f" WHERE conversation = ? AND key IN ({marks(page)}) AND rank <> {Rank.USED:d}",
            numbers[1],
            *page,
        )
        found |= {key: (number, n) for key, number, n in rows}

    def read(where: Where) -> Step | None:
        rows = db.query("SELECT body FROM callsheet_steps WHERE run = ? AND n = ?", *where)
        return decode_step(rows[0][0]) if rows else None

    return provenance.vouched(values, found, read)


def forget(db: Connection, conversation: int, runs: Sequence[int]) -> None:
    """Delete the facts by which these runs vouch for values.

    The digests of what their model wrote stay, so that no later echo of those values is believed.
    """
    db.query(
        f"DELETE FROM callsheet_values WHERE conversation = ? AND run IN ({marks(runs)})"
        f" AND rank <> {Rank.USED:d}",
        conversation,
        *runs,
    )
