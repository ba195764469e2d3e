"""A served `desk` in a process of its own, and clients for it."""

import json
import os
import re
import signal
import socket
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from callsheet.server.keys import add_key, remove_key
from tests import forks

ROOT = Path(__file__).parents[2]
OPTIONS = {"port": 0, "keepalive_seconds": 1, "body_bytes": 200_000}
KEY = "the-single-key"


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)
    return found


def events(response):
    """The data of each server-sent event, with its `id` line as `n`."""
    n = None
    for line in response.iter_lines():
        if line.startswith("id: "):
            n = int(line[4:])
        elif line.startswith("data: {"):
            yield json.loads(line[6:]) | {"n": n}
            n = None


def text_of(told):
    return "".join(event["text"] for event in told if event["type"] == "text")


class Client(httpx2.Client):
    def __init__(self, url, key, name="owner"):
        headers = {"Authorization": f"Bearer {key}"}
        super().__init__(base_url=url, headers=headers, trust_env=False, verify=False, timeout=30)
        self.key, self.name = key, name

    def ask(self, question="Go.", headers=None, **body):
        return self.post("/api/agent", json={"question": question, **body}, headers=headers)

    @contextmanager
    def asking(self, question="Go.", headers=None, **body):
        body = {"question": question, "stream": True, **body}
        with self.stream("POST", "/api/agent", json=body, headers=headers) as response:
            yield events(response)

    def runs(self, **query):
        return self.get("/api/runs", params=query).json()["runs"]

    def run(self, id):
        return self.get(f"/api/runs/{id}").json()

    def await_status(self, id, status):
        return until(lambda: (run := self.run(id))["status"] == status and run)


class Server:
    """`folder` is where the tools run: it holds the keys, the effects and the gates."""

    def __init__(self, folder, provider, module="tests.server.desk"):
        self.folder, self.provider, self.module = folder, provider, module
        self.keys = folder / ".callsheet/keys.json"
        self.url, self.process, self.clients = None, None, []

    def start(self, env=None, **options):
        ours = {"PYTHONPATH": str(ROOT), "DESK_MODEL_URL": self.provider.url}
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("CALLSHEET_")}
        with (self.folder / "output").open("wb") as output, Path(os.devnull).open("rb") as nothing:
            self.process = forks.start(
                ["-m", self.module, json.dumps(OPTIONS | options)],
                cwd=self.folder,
                env=inherited | ours | {"CALLSHEET_API_KEY": KEY} | (env or {}),
                stdin=nothing,
                stdout=output,
                stderr=output,
                imported=forks.SERVER,
            )
        self.url = until(self._announced, 60)[1]
        assert self.client().get("/readyz").status_code == 200
        return self

    def _announced(self):
        assert self.process.poll() is None, self.output
        return re.search(r"Serving on (\S+)\n", self.output)

    def stop(self):
        for client in self.clients:
            client.close()
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def reset(self):
        for record in (self.provider.replies, self.provider.requests):
            record.clear()
        for file in (self.folder / "effects", *self.folder.glob("open-*")):
            file.unlink(missing_ok=True)

    @property
    def output(self):
        return (self.folder / "output").read_text()

    @property
    def effects(self):
        file = self.folder / "effects"
        return file.read_text().splitlines() if file.exists() else []

    def open(self, gate):
        (self.folder / f"open-{gate}").touch()

    def client(self, key=KEY, name="owner"):
        self.clients.append(Client(self.url, key, name))
        return self.clients[-1]

    def caller(self, *scopes, rate=None):
        """A client with a new name and key."""
        name = f"caller-{uuid.uuid4().hex[:8]}"
        return self.client(add_key(name, scopes, rate, self.keys), name)

    def lift_rate(self, caller):
        remove_key(caller.name, self.keys)
        caller.headers["Authorization"] = f"Bearer {add_key(caller.name, path=self.keys)}"

    @contextmanager
    def half_asked(self, client, body, headers=None, path="/api/agent"):
        """Send a request, read nothing, and hang up at the end of the block."""
        content, url = json.dumps(body), httpx2.URL(self.url)
        fields = {"Host": url.host, "Authorization": f"Bearer {client.key}", **(headers or {})}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        request = f"POST {path} HTTP/1.1\r\n{head}Content-Length: {len(content)}\r\n\r\n{content}"
        with socket.create_connection((url.host, url.port)) as connection:
            connection.sendall(request.encode())
            yield connection
