"""Starts `python -m ...` or `python -c ...` without paying for the same imports each time.

The program is a real process, with its own session, folder, environment, streams and exit. It is
forked from a template that has imported the costly modules already. A test of what a program
imports, or of a setting that Python reads as it starts, must use `subprocess` instead.
"""

import atexit
import functools
import itertools
import json
import os
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

# What a template imports. The MCP SDK stands apart, as it imports OpenTelemetry, which adds spans.
AGENT = ("callsheet.agent", "aiohttp", "pydantic.type_adapter", "pydantic.fields")
SERVER = ("callsheet.server.serve", "aiohttp")
MCP = (*AGENT, "mcp")


def start(arguments, *, cwd, stdin, stdout, stderr, env=None, imported=AGENT):
    """Like `subprocess.Popen([sys.executable, *arguments])`. The streams are open files."""
    command = {
        "arguments": [str(argument) for argument in arguments],
        "cwd": str(Path(cwd).resolve()),
        "env": dict(os.environ if env is None else env),
    }
    ours, theirs = socket.socketpair()
    with theirs:
        descriptors = [file.fileno() for file in (theirs, stdin, stdout, stderr)]
        socket.send_fds(next(_templates(imported)), [b"."], descriptors)
    ours.sendall(json.dumps(command).encode() + b"\n")
    return Fork(arguments, ours)


def run(arguments, *, input="", **options):
    """Like `subprocess.run([sys.executable, *arguments], capture_output=True, text=True)`."""
    (stdin, keyboard), (output, stdout), (errors, stderr) = _pipe(), _pipe(), _pipe()
    with stdin, stdout, stderr:
        fork = start(arguments, stdin=stdin, stdout=stdout, stderr=stderr, **options)
    with output, errors, ThreadPoolExecutor() as readers:
        try:
            texts = [readers.submit(stream.read) for stream in (output, errors)]
            with suppress(BrokenPipeError), keyboard:
                keyboard.write(input)
            return subprocess.CompletedProcess(arguments, fork.wait(), *(t.result() for t in texts))
        except BaseException:  # The test timed out or was interrupted.
            with suppress(ProcessLookupError):
                os.killpg(fork.pid, signal.SIGKILL)
            raise


class Fork:
    """A running program, with the methods of `subprocess.Popen` that tests use."""

    def __init__(self, arguments, line):
        self.args, self.returncode = arguments, None
        with line:
            self._reports = line.makefile("rb", buffering=0)
        self.pid = int(self._reports.readline())

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            reports = select.poll()
            reports.register(self._reports, select.POLLIN)
            if not reports.poll(timeout and timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._reports:
                self.returncode = int(self._reports.readline())
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _pipe():
    reading, writing = os.pipe()
    return os.fdopen(reading, encoding="utf-8"), os.fdopen(writing, "w", encoding="utf-8")


@functools.cache
def _templates(imported):
    """Two templates take turns, so that a restarted program has a new hash seed, as in real use."""
    return itertools.cycle(_start_template(imported) for _ in range(2))


def _start_template(imported):
    command = [sys.executable, "-P", Path(__file__).with_name("fork_template.py"), *imported]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ours, theirs = socket.socketpair()
    with theirs:
        template = subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL, env=env)
    atexit.register(template.wait)
    atexit.register(ours.shutdown, socket.SHUT_WR)  # This runs first, and ends the template.
    return ours
