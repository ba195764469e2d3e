"""The benchmark still runs, and gets right answers. What it measures is not judged here."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from bench import matrix, scripts, streams
from bench.cases import FEATURES
from bench.model import scripted_model
from callsheet import RunFailed


@pytest.fixture(scope="module")
def url():
    with scripted_model() as url:
        yield url


@pytest.mark.parametrize("feature", FEATURES)
def test_every_feature_of_the_matrix_gets_its_answer(url, feature):
    _, usual, case_for = FEATURES[feature]
    case = case_for(min(usual, 20))
    interface = next(name for name in matrix.INTERFACES if matrix.is_offered(feature, name))
    _, [sent] = asyncio.run(matrix.cell(url, [case], interface, "openai-chat", turns=1))
    assert sent


@pytest.mark.parametrize("interface", matrix.INTERFACES)
def test_every_interface_gets_past_a_wait_or_a_sub_agent(url, interface):
    feature = "approval" if matrix.is_offered("approval", interface) else "children"
    [ms], _ = asyncio.run(matrix.cell(url, [FEATURES[feature][2](2)], interface, "anthropic", 1))
    assert ms > 0


@pytest.mark.parametrize(
    ("feature", "without"),
    [("summarize", {"summarize": False}), ("declared", {"result_chars": 99})],
)
def test_a_row_fails_without_its_feature(url, feature, without):
    case = FEATURES[feature][2](20)._replace(**without)
    with pytest.raises(RunFailed):
        asyncio.run(matrix.cell(url, [case], "run", "openai-chat", turns=1))


def test_every_protocol_streams_the_right_answer(url):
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
