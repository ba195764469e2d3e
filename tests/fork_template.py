"""A Python that imports the modules named in its arguments, and then forks a program on request.

`tests/forks.py` starts it with a listening socket as its standard input. Each connection brings a
program's three standard streams and its command, and takes back the pid and then the exit status.
"""

import gc
import importlib
import json
import os
import runpy
import select
import socket
import sys
import types
from contextlib import suppress


def next_program():
    """Serve requests until the tests end. This returns only in a fork, with what to run there."""
    with socket.socket(fileno=os.dup(0)) as listener:
        # Standard output is a socket that the tests hold open for as long as they run.
        while sys.stdout not in select.select([listener, sys.stdout], [], [])[0]:
            with listener.accept()[0] as tests:
                if not os.fork():
                    listener.close()
                    return fork_and_report(tests)
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    os._exit(0)


def fork_and_report(tests):
    """Only a parent learns how a process ended, so each program has a parent that waits for it."""
    streams = socket.recv_fds(tests, 1, 3)[1]
    with tests.makefile() as reader:
        command = json.loads(reader.readline())
        if not (pid := os.fork()):
            os.setsid()
            tests.sendall(b"%d\n" % os.getpid())
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
                os.close(stream)
            return command
        for stream in streams:
            os.close(stream)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with suppress(ConnectionError):
            tests.sendall(b"%d\n" % status)
        os._exit(0)


def reopen_streams():
    """The template's stream objects remember what kind of file they were opened on."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old = getattr(sys, name)
        mode, buffering = "w" if number else "r", 1 if name == "stderr" else -1
        new = os.fdopen(number, mode, buffering, old.encoding, old.errors, "\n", closefd=False)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def run(arguments, cwd, env):
    """Do what `python -m` or `python -c` would do with these arguments."""
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    reopen_streams()
    flag, program, *rest = arguments
    sys.argv = [flag, *rest]
    search = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:0] = [{"-m": cwd, "-c": ""}[flag], *search]
    if flag == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(program, vars(main))


if __name__ == "__main__":
    gc.disable()
    for module in sys.argv[1:]:
        importlib.import_module(module)
    gc.freeze()  # A fork would otherwise copy and walk all of this when it exits.
    gc.enable()
    run(**next_program())
