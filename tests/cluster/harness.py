"""Servers and workers in processes of their own, over one Postgres and one Temporal."""

import itertools
import json
import os
import re
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager, suppress

from tests.cluster.temporal import TemporalServer
from tests.postgres import Postgres
from tests.server.harness import KEY, ROOT, Client, Server, until

DESK = "tests.cluster.desk:agent"


class Member:
    """A server or a worker."""

    def __init__(self, command, folder, env):
        self.log = folder / f"output-{uuid.uuid4().hex[:8]}"
        with self.log.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *command], cwd=folder, env=env, stdout=output, stderr=output
            )

    @property
    def output(self):
        return self.log.read_text()

    @property
    def url(self):
        return re.search(r"Serving on (\S+)\n", self.output)[1]

    def ready(self):
        def announced():
            assert self.process.poll() is None, self.output
            return re.search(r"(Serving|Working) on .*\n", self.output)

        until(announced, 60)
        return self

    def logged(self, message):
        lines = (json.loads(line) for line in self.output.split("\n")[:-1] if line[:1] == "{")
        return [line for line in lines if line["message"] == message]

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


class Cluster(Server):
    """It has its own journal and task queue, and at first no members."""

    def __init__(self, folder, provider, journal, temporal):
        super().__init__(folder, provider)
        self.journal, self.temporal, self.queue = journal, temporal, uuid.uuid4().hex[:8]
        self.servers, self.workers = [], []

    def add_server(self, agent=DESK, *flags, module="callsheet"):
        self.servers.append(self._launch(module, "serve", agent, "--port", "0", *flags))
        return self.servers[-1]

    def add_worker(self, agent=DESK, *flags):
        self.workers.append(self._launch("callsheet", "worker", agent, *flags))
        return self.workers[-1]

    def _launch(self, *command):
        env = {name: value for name, value in os.environ.items() if "CALLSHEET_" not in name}
        env |= {"PYTHONPATH": str(ROOT), "DESK_MODEL_URL": self.provider.url}
        env |= {"CALLSHEET_API_KEY": KEY, "CALLSHEET_TEMPORAL_QUEUE": self.queue}
        env |= {"CALLSHEET_JOURNAL": self.journal, "CALLSHEET_TEMPORAL": self.temporal.address}
        return Member(command, self.folder, env)

    def fill(self, servers=2, workers=2, **how):
        """Replace the members that have ended, and wait for all."""
        for members in (self.servers, self.workers):
            members[:] = [one for one in members if one.process.poll() is None]
        while len(self.servers) < servers:
            self.add_server(**how)
        while len(self.workers) < workers:
            self.add_worker()
        for member in self.servers + self.workers:
            member.ready()
        return self

    def at(self, number):
        """A client of that one server."""
        self.clients.append(Client(self.servers[number].url, KEY))
        return self.clients[-1]

    @property
    def output(self):
        return "".join(member.output for member in self.servers + self.workers)

    def stop(self):
        super().stop()
        for member in self.servers + self.workers:
            member.kill()


class Balancer(socketserver.ThreadingTCPServer):
    """Gives each new connection to the next server."""

    daemon_threads, request_queue_size = True, 512

    def __init__(self, servers):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._ports = itertools.cycle([int(one.url.rpartition(":")[2]) for one in servers])
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, client, address):
        with socket.create_connection(("127.0.0.1", next(self._ports))) as server:
            threading.Thread(target=_pipe, args=(client, server), daemon=True).start()
            _pipe(server, client)


def _pipe(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


@contextmanager
def balanced_cluster(folder, provider):
    """Two servers behind one address and two workers, in place of the service's one server."""
    with Postgres() as postgres, TemporalServer() as temporal:
        cluster = Cluster(folder, provider, postgres.url(), temporal)
        try:
            cluster.fill(module="tests.cluster.desk")
            with Balancer(cluster.servers) as balancer:
                cluster.url = balancer.url
                yield cluster
                balancer.shutdown()
        finally:
            cluster.stop()
