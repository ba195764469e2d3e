"""Callers of one name in different tenants, through the library."""

import pytest

from callsheet import Agent, Caller, Context, UsageError
from callsheet.errors import IdTaken, RunNotFound
from callsheet.testing import Script, call

OURS, THEIRS, PLAIN = Caller("ann", tenant="a"), Caller("ann", tenant="b"), Caller("ann")


async def test_namesakes_share_no_thread_and_no_ledger(journal_url):
    paid = []

    def pay(ctx: Context) -> str:
        """Pay."""
        paid.append((ctx.caller.tenant, len(ctx.calls)))
        raise TimeoutError  # In one conversation, the next such call would wait for a person.

    async with Agent(Script(*[call("pay"), "Done."] * 3), [pay], journal=journal_url) as agent:
        runs = [await agent.run("Pay.", thread="t", caller=one) for one in (OURS, THEIRS, PLAIN)]
    assert paid == [("a", 0), ("b", 0), (None, 0)]
    assert [(run.tenant, run.opened.parent) for run in runs] == [
        ("a", None),
        ("b", None),
        (None, None),
    ]


@pytest.mark.parametrize("owner", [OURS, PLAIN, None])
async def test_another_tenant_can_neither_follow_nor_join_a_run(tmp_path, owner):
    async with Agent(Script("Hello."), journal=tmp_path / "runs.db") as agent:
        with pytest.raises(RunNotFound) as missing:
            await agent.run("And?", after="first", caller=THEIRS)
        await agent.run("Hello.", id="first", caller=owner)
        with pytest.raises(RunNotFound) as hidden:
            await agent.run("And?", after="first", caller=THEIRS)
        assert str(hidden.value) == str(missing.value)
        with pytest.raises(IdTaken):
            await agent.run("Hello.", id="first", caller=THEIRS)


async def test_lists_and_forgetting_tell_namesakes_apart(journal_url):
    callers = [OURS, THEIRS, PLAIN, Caller("bo", tenant="a"), Caller("a\xffann")]
    async with Agent(Script(*"12345"), journal=journal_url) as agent:
        for caller in callers:
            await agent.run("Hello.", caller=caller)

        async def owners(**filters):
            return [line.owner for line in reversed(await agent.runs(**filters))]

        assert await owners() == [caller.owner for caller in callers]
        assert await owners(caller=OURS) == await owners(caller="ann", tenant="a") == [("ann", "a")]
        assert await owners(caller="ann") == [("ann", None)]
        assert await owners(tenant="a") == [("ann", "a"), ("bo", "a")]
        assert await owners(tenant="") == []
        assert await agent.forget(caller="ann") == 1
        assert await agent.forget(tenant="a") == 2
        assert await owners() == [("ann", "b"), ("a\xffann", None)]
        with pytest.raises(UsageError, match="not of the tenant"):
            await agent.forget(caller=THEIRS, tenant="a")


@pytest.mark.parametrize("tenant", ["", 7, b"a"])
def test_an_empty_tenant_is_not_taken_for_none_which_reaches_all(tenant):
    with pytest.raises(UsageError, match="A tenant must be text"):
        Caller("ann", ["admin"], tenant=tenant)


async def test_recall_finds_nothing_in_a_namesakes_thread(tmp_path):
    def page() -> str:
        """Read a page that is too long to be shown whole."""
        return "Words. " * 10_000

    search = [call("page"), call("recall", query="password"), "Done."]
    script = Script("Noted.", *search, *search)
    async with Agent(script, [page], journal=tmp_path / "runs.db") as agent:
        await agent.run("The password is SWORDFISH.", thread="t", caller=OURS)
        for caller in (THEIRS, OURS):
            found = (await agent.run("Search.", thread="t", caller=caller)).calls[-1]
            assert (found.outcome, "SWORDFISH" in found.result) == ("ok", caller is OURS)
