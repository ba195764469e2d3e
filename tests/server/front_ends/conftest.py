import shutil
import subprocess
import threading
from functools import partial
from pathlib import Path

import pytest

from tests.server.front_ends.clients import JavaScript
from tests.server.harness import ROOT

MODULES = ROOT / ".tools/node_modules"
INSTALL = "npm install --prefix .tools ai@7 @ai-sdk/openai@4 @ag-ui/client@1 zod@4"


@pytest.fixture(scope="session")
def node():
    if not (shutil.which("node") and (MODULES / "@ag-ui/client").exists()):
        pytest.skip(f"needs Node 22, and: {INSTALL}")
    command = ["node", Path(__file__).with_name("clients.mjs"), MODULES]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, encoding="utf-8", **pipes) as process:
        yield process
        process.kill()


@pytest.fixture
def use_chat(node):
    return partial(JavaScript, node, "useChat")


@pytest.fixture
def ag_ui(node):
    return partial(JavaScript, node, "ag-ui")


@pytest.fixture
def gate():
    yield (gate := threading.Event())
    gate.set()


@pytest.fixture
def boss(server):
    return server.caller("approve")
