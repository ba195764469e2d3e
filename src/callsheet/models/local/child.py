"""The process that holds one model: it obtains the file, and runs llama.cpp's server on it.

It writes one line of JSON to its parent, and lives until the parent's end of its stdin closes.
"""

import json
import os
import secrets
import shutil
import socket
import threading
from pathlib import Path
from typing import Any, NoReturn

import psutil

from callsheet.errors import ModelError
from callsheet.models.local.files import obtain
from callsheet.models.local.markup import special_tokens

CONTEXT = 16_384  # llama.cpp lowers it to what the model was trained on


def main(source: str, folder: str) -> None:
    private = Path(folder)
    threading.Thread(target=_follow_parent, args=(private,)).start()
    parent = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        path = obtain(source)
        tokens, key = special_tokens(path), secrets.token_hex()
        server = _serve(path, private, key)
        hello = {"address": server.listening_address, "key": key, "tokens": tokens}
    except ModelError as error:
        hello = {"error": str(error)}
    except Exception as error:
        hello = {"error": f"Could not prepare {source}: {type(error).__name__}: {error}"}
    print(json.dumps(hello), file=parent, flush=True)
    threading.Event().wait()


def _follow_parent(private: Path) -> NoReturn:
    os.read(0, 1)
    shutil.rmtree(private, ignore_errors=True)
    os._exit(0)  # at once, even in the middle of a download or a reply


def _serve(path: Path, private: Path, key: str) -> Any:
    try:
        import xllamacpp
    except ImportError as error:
        raise ModelError(
            f"llama.cpp could not be loaded: {error}. On Linux it needs the system's OpenMP"
            " library: apt install libgomp1, or dnf install libgomp."
        ) from error

    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.n_ctx = _setting("CALLSHEET_LOCAL_CONTEXT", CONTEXT)
    threads = _setting("CALLSHEET_LOCAL_THREADS", _cores())
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    params.n_parallel = 1
    params.n_batch = 256  # a cancellation is noticed between batches
    params.cache_ram_mib = 512  # for the prompts of runs that take turns
    params.api_keys = [key]
    params.ui = params.endpoint_slots = params.warmup = params.prefill_assistant = False
    params.verbosity = 1  # errors
    if hasattr(socket, "AF_UNIX"):  # else, on Windows, a random loopback port
        params.hostnames = [str(private / "model.sock")]

    with (private / "log").open("a+", errors="replace") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        try:
            return xllamacpp.Server(params)
        except RuntimeError as error:
            log.seek(0)
            raise ModelError(f"llama.cpp could not load {path}: {log.readline()}") from error


def _cores() -> int:
    """Physical cores that this process may use. Past eight, memory is the limit."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 8
    return min(psutil.cpu_count(logical=False) or 1, allowed, 8)


def _setting(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").strip() or str(default)
    if not text.isdecimal() or int(text) < 1:
        raise ModelError(f"{variable} must be a whole number above 0, not {text!r}.")
    return int(text)
