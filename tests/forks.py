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
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

# What a template imports. The MCP SDK stands apart, as it imports OpenTelemetry, which adds spans.
AGENT = ("callsheet.agent", "aiohttp", "pydantic.type_adapter", "pydantic.fields")
SERVER = ("callsheet.server.serve", "aiohttp")
MCP = (*AGENT, "mcp")


def start(arguments, *, cwd, stdin, stdout, stderr, env=None, imported=AGENT):
    """Like `subprocess.Popen([sys.executable, *arguments])`. The streams are open files."""
    return Fork(next(_templates(imported)), arguments, (stdin, stdout, stderr), cwd, env)


def mcp_server(*arguments):
    """Like `[sys.executable, *arguments]`, as the command of an MCP server on stdio.

    The command's own process only waits for the fork, which ends when its input is closed.
    """
    return [sys.executable, "-IS", __file__, next(_templates(MCP)), *map(str, arguments)]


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

    def __init__(self, template, arguments, streams, cwd=".", env=None):
        self.args, self.returncode = [str(argument) for argument in arguments], None
        env = dict(os.environ if env is None else env)
        command = {"arguments": self.args, "cwd": str(Path(cwd).resolve()), "env": env}
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(template)
            socket.send_fds(line, [b"."], [stream.fileno() for stream in streams])
            line.sendall(json.dumps(command).encode() + b"\n")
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
    """The path of a new template's socket, in a folder that only this user can enter."""
    command = [sys.executable, "-P", Path(__file__).with_name("fork_template.py"), *imported]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    folder = tempfile.TemporaryDirectory(prefix="callsheet-forks-")
    path = f"{folder.name}/socket"
    lifeline, other_end = socket.socketpair()
    with socket.create_server(path, family=socket.AF_UNIX) as listener, other_end:
        template = subprocess.Popen(command, stdin=listener, stdout=other_end, env=env)

    @atexit.register
    def stop():
        lifeline.shutdown(socket.SHUT_WR)
        template.wait()
        folder.cleanup()

    return path


if __name__ == "__main__":  # This is the command that `mcp_server` gives.
    sys.exit(Fork(sys.argv[1], sys.argv[2:], (sys.stdin, sys.stdout, sys.stderr)).wait())
