import os

import pytest

from tests.provider import Provider
from tests.server.harness import Server


@pytest.fixture(scope="session")
def deployment(tmp_path_factory):
    """What is behind `server`: one process, or with CALLSHEET_TEST_CLUSTER a whole cluster."""
    with Provider() as provider:
        if os.environ.get("CALLSHEET_TEST_CLUSTER"):
            from tests.cluster.harness import balanced_cluster

            with balanced_cluster(tmp_path_factory.mktemp("cluster"), provider) as cluster:
                yield cluster
            return
        server = Server(tmp_path_factory.mktemp("served"), provider)
        try:
            yield server.start()
        finally:
            server.stop()


@pytest.fixture
def server(deployment):
    deployment.reset()
    return deployment


@pytest.fixture
def script(server):
    return server.provider.script


@pytest.fixture
def ann(server):
    """A caller with no scopes and no runs."""
    return server.caller()


@pytest.fixture
def own_server(tmp_path, provider):
    """A server that has not started, for tests of its options and its process."""
    server = Server(tmp_path, provider)
    yield server
    server.stop()
