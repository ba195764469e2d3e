"""The batch example, started twice."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.provider import fails, says

EXAMPLE = Path(__file__).parents[1] / "examples/extract.py"


def invoice(request):
    number = request["messages"][-1]["content"].split()[-1]
    return says(
        json.dumps({"number": number, "vendor": "甲", "day": "2027-01-02", "total": "1.50"})
    )


def test_a_second_start_asks_only_about_what_failed_or_changed(provider, tmp_path):
    def start():
        provider.requests.clear()
        env = os.environ | {"CALLSHEET_MODEL": "vllm:test", "VLLM_BASE_URL": provider.url}
        done = subprocess.run(
            [sys.executable, EXAMPLE, "."], cwd=tmp_path, env=env, capture_output=True
        )
        numbers = [json.loads(line)["number"] for line in done.stdout.splitlines()]
        return done.returncode, numbers, len(provider.requests)

    for number in "123":
        (tmp_path / f"{number}.txt").write_text(f"Invoice {number}")
    provider.default = lambda r: fails(402) if "Invoice 2" in str(r) else invoice(r)
    assert start() == (1, ["1", "3"], 3)

    provider.default = invoice
    (tmp_path / "3.txt").write_text("Invoice 4")
    assert start() == (0, ["1", "2", "4"], 2)
