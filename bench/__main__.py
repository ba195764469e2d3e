"""Times callsheet against a scripted model on loopback, and prints Markdown tables."""

import argparse
import os
import platform
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from bench import matrix, peers, scripts, streams
from bench.model import scripted_model
from bench.tables import print_table

OPEN_FILES = 16_384  # A server with 5,000 runs has two sockets for each.
USUAL_PARTS = ("peers", "interfaces", "protocols", "streams", "code", "help")
# Each of these modules is a program of its own, which runs only if `--parts` names it.
PROGRAMS = (
    *("service", "journal", "ledger", "history", "chat", "guard", "files", "waiting"),
    *("console", "cluster", "questions", "code_trial"),
)
CHOICES = {
    "parts": (*USUAL_PARTS, *PROGRAMS),
    "contenders": peers.PINS,
    "workloads": peers.WORKLOADS,
    "features": matrix.FEATURES,
    "interfaces": matrix.INTERFACES,
    "protocols": matrix.PROTOCOLS,
}


def time_help(turns):
    def wall(*command):
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return (time.perf_counter() - began) * 1000

    commands = {
        "callsheet --help": (Path(sys.executable).with_name("callsheet"), "--help"),
        "python -c pass": (sys.executable, "-c", "pass"),
    }
    yield ["Command", "ms on the clock"]
    for name, command in commands.items():
        yield [f"`{name}`", median(wall(*command) for _ in range(turns))]


def main():
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    for flag, names in CHOICES.items():
        options = {"choices": names, "default": list(names), "help": ", ".join(names)}
        parser.add_argument(f"--{flag}", nargs="+", metavar="NAME", **options)
    parser.set_defaults(parts=USUAL_PARTS, features=None)
    quick = "3 turns for each figure, not 9, and a smaller crowd"
    parser.add_argument("--quick", action="store_true", help=quick)
    args = parser.parse_args()
    turns = 3 if args.quick else 9

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
    print(f"Python {platform.python_version()}, {platform.system()}, {os.cpu_count()} cores")
    with scripted_model() as url:
        if "peers" in args.parts:
            print_table(peers.compare(url, args.contenders, args.workloads, turns))
        if "interfaces" in args.parts:
            columns = {name: (name, "openai-chat") for name in args.interfaces}
            features = args.features or matrix.FEATURES
            print_table(matrix.tabulate(url, features, columns, turns, args.quick))
            if reasons := matrix.why_not_offered(features, columns):
                print("\nn/a means that the interface doesn't offer the feature:\n")
                print(*(f"- {reason}" for reason in reasons), sep="\n")
        if "protocols" in args.parts:
            ways = [(way, name) for name in args.protocols for way in ("run", "stream")]
            columns = {f"{name}, {way}": (way, name) for way, name in ways}
            features = args.features or matrix.ON_THE_WIRE
            print_table(matrix.tabulate(url, features, columns, turns, args.quick))
        if "streams" in args.parts:
            print_table(streams.tabulate(url, turns))
    if "code" in args.parts:
        print_table(scripts.tabulate(turns))
    if "help" in args.parts:
        print_table(time_help(turns))
    for name in (part for part in args.parts if part in PROGRAMS):
        print(f"\n## {name}", flush=True)
        subprocess.run([sys.executable, "-m", f"bench.{name}"], check=True)


if __name__ == "__main__":
    main()
