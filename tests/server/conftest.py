import os
from contextlib import ExitStack

import pytest

from tests.cluster.plans import follow_plan
from tests.provider import Provider
from tests.server.harness import Server
from tests.server.receiver import SECRET, Receiver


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


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def with_webhook(tmp_path_factory, receiver):
    """Serves a module's agent, whose model follows plans and whose webhook is `receiver`."""
    with ExitStack() as stack:

        def serve(module):
            provider = stack.enter_context(Provider())
            provider.default = follow_plan
            server = Server(tmp_path_factory.mktemp("hooked"), provider, module)
            stack.callback(server.stop)
            return server.start({"CALLSHEET_WEBHOOK_SECRET": SECRET}, webhook=receiver.url)

        yield serve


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
