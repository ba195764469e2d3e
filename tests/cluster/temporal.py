"""A throwaway Temporal server on loopback."""

import asyncio
import shutil
import socket
import subprocess
import tempfile
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from temporalio.client import Client

from callsheet.cluster.temporal import Temporal
from callsheet.errors import CallsheetError
from tests.server.harness import until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class TemporalServer:
    """For a `with` block. It keeps its port and its workflows across restarts."""

    def __init__(self):
        if not shutil.which("temporal"):
            pytest.skip("`temporal` is not on the PATH (conda-forge's temporalio-cli has it).")
        self.port, self.metrics_port, self.process = free_port(), free_port(), None
        self.address = f"127.0.0.1:{self.port}"

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="callsheet-temporal-"))
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()
        shutil.rmtree(self.folder)

    def start(self):
        if self.process:
            return
        command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        command += ["--port", str(self.port), "--metrics-port", str(self.metrics_port)]
        command += ["--db-filename", "temporal.db", "--sqlite-pragma", "synchronous=off"]
        with (self.folder / "output").open("ab") as output:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        until(self._answers, 60)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "output").read_text()
        try:
            socket.create_connection(("127.0.0.1", self.port)).close()
            return asyncio.run(Temporal(self.address).connect())
        except (OSError, CallsheetError):
            return False

    def ask(self, question):
        """Await `question(client)`."""

        async def ask():
            return await question(await Client.connect(self.address))

        return asyncio.run(ask())

    def actions(self):
        """The server's own count of what Temporal Cloud would bill."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.metrics_port}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        return sum(
            sample.value
            for family in families
            if family.name == "action"
            for sample in family.samples
            if sample.labels["namespace"] == "default"
        )
