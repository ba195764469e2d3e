import pytest

from callsheet.journal.stores import open_store


@pytest.fixture
async def store(journal_url):
    store = open_store(journal_url)
    yield store
    await store.close()


@pytest.fixture
async def other(journal_url):
    """A second store on the same journal, which shares no connection with the first."""
    store = open_store(journal_url)
    yield store
    await store.close()
