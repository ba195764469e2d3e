"""/v1, as Vercel's AI SDK sees it. Each test asks twice: whole, then streamed."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.provider import calls, fails, says
from tests.server.harness import ROOT
from tests.server.test_chat import SHIP, saying

MODULES = ROOT / ".tools/node_modules"
pytestmark = pytest.mark.skipif(
    not (shutil.which("node") and (MODULES / "@ai-sdk/openai-compatible").exists()),
    reason="needs Node 22, and: npm install --prefix .tools ai@7 @ai-sdk/openai-compatible@3 zod@4",
)


def ask(server, caller):
    program = Path(__file__).with_name("ai_sdk.mjs")
    command = ["node", program, MODULES, f"{server.url}/v1", caller.key]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def test_its_tools_and_ours_each_run_once(server, ann, script):
    script(*[calls(SHIP, ("where", {"who": "Ann"})), says("Sent to Paris.")] * 2)
    assert ask(server, ann) == [{"ran": [{"who": "Ann"}], "text": "Sent to Paris."}] * 2
    assert (server.effects, len(ann.runs())) == (["ship tea"] * 2, 2)


@pytest.mark.parametrize("preamble", [None, "Shipping."])
def test_a_provider_failure_after_a_write_gives_one_write(server, ann, script, preamble):
    script(*[saying(preamble, calls(SHIP)), fails(500), fails(500)] * 6)
    assert ["A write had started" in one["error"] for one in ask(server, ann)] == [True, True]
    assert server.effects == ["ship tea"] * 2
