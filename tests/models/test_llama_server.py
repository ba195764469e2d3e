"""The loop against a server that we didn't write: llama.cpp's own, on loopback."""

import shutil
import socket
import subprocess
import time
from contextlib import suppress
from http.client import HTTPConnection

import pytest

from callsheet import Agent, Model
from callsheet.models.local.files import DEFAULT, obtain
from examples.weather import get_current_weather
from tests.models.long_talk import hold_fifty_turns
from tests.models.weights import need_model

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def base_url():
    if not (program := shutil.which("llama-server")):
        pytest.skip("llama-server is not on PATH")
    need_model()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --jinja -c 2048 -np 1 -t 1 --offline --no-webui"
    options += " -fa off"  # Flash attention is slow on a CPU.
    with subprocess.Popen([program, "-m", obtain(DEFAULT), *options.split()]) as server:
        try:
            while not is_healthy(port):
                assert server.poll() is None, "llama-server stopped"
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_healthy(port):
    with suppress(ConnectionError):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/health")
        with connection.getresponse() as response:
            return response.status == 200
    return False


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_call_is_answered_from_its_result(base_url, streamed):
    model = Model("llamacpp:granite", base_url=base_url, temperature=0, max_tokens=64)
    question = "What is the weather in Tokyo?"
    async with Agent(model, [get_current_weather]) as agent:
        if streamed:
            run = [event async for event in agent.stream(question)][-1].run
        else:
            run = await agent.run(question)
    assert [call.arguments for call in run.calls] == [{"location": "Tokyo"}]
    assert "18" in run.answer
    assert run.usage.output_tokens > 0


async def test_a_conversation_goes_on_far_past_the_context(base_url):
    model = Model("llamacpp:granite", base_url=base_url, temperature=0, max_tokens=100)
    await hold_fifty_turns(model)
