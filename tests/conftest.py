import gc
import os
import sys

import pytest
from hypothesis import settings

from tests.provider import Provider

pytest_plugins = ["tests.postgres"]

# No chain of credentials may look for a cloud's metadata address, here or in a child process.
os.environ["NO_GCE_CHECK"] = os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["AZURE_TOKEN_CREDENTIALS"] = "EnvironmentCredential"

# Many container images set this. Each of some hundred child processes would then compile anew
# everything that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def provider():
    with Provider() as server:
        yield server


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One worker more than there are cores, since a worker often waits for a timer or a server."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The SDKs that tests import are a great many lasting objects, which the collector can skip."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # The service runs with the same threshold.
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI a skip is a failure, since CI installs every program that a test needs."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report
