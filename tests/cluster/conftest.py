import pytest

from tests.cluster.harness import Cluster
from tests.cluster.plans import follow_plan
from tests.cluster.temporal import TemporalServer
from tests.provider import Provider


@pytest.fixture(scope="session")
def temporal():
    with TemporalServer() as server:
        yield server


@pytest.fixture(scope="module")
def lasting(tmp_path_factory, postgres, temporal):
    with Provider() as provider:
        provider.default = follow_plan
        folder = tmp_path_factory.mktemp("cluster")
        cluster = Cluster(folder, provider, postgres.new_database(), temporal)
        yield cluster
        cluster.stop()


@pytest.fixture
def cluster(lasting, postgres, temporal):
    """Two servers and two workers. What a test kills is replaced for the next."""
    postgres.start()
    temporal.start()
    lasting.reset()
    return lasting.fill()


@pytest.fixture
def unstaffed(lasting):
    """One server and no workers."""
    lasting.reset()
    yield lasting.fill(servers=1, workers=0)
    for worker in lasting.workers:
        worker.kill()
