"""The benchmark still runs, and gets right answers. What it measures is not judged here."""

import asyncio
import subprocess
import sys
from pathlib import Path

from bench import scripts, streams
from bench.model import scripted_model


def test_every_protocol_streams_the_right_answer():
    with scripted_model() as url:
        assert len(asyncio.run(streams.measure(url, words=5, turns=1))) == 5


def test_a_script_adds_up_records_in_two_requests_and_a_twentieth_of_the_bytes():
    _, *rows = scripts.tabulate(turns=1, runs=1)
    _, native, *scripted = ((int(row[1]), int(row[2].replace(",", ""))) for row in rows)
    assert [(requests, 20 * sent <= native[1]) for requests, sent in scripted] == [(2, True)] * 2


def test_the_benchmark_prints_its_tables():
    flags = (
        "--quick --parts peers protocols --contenders callsheet --workloads stream --features runs"
    )
    command = [sys.executable, "-m", "bench", *flags.split()]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "\n| callsheet | " in done.stdout
    assert "\n| 1 run with one call | " in done.stdout
