"""A 20 MB PDF costs at most three times its size in memory, through each door that takes one."""

import re
import subprocess
import sys
from pathlib import Path


def test_a_large_pdf_is_not_copied_again_and_again():
    bench = Path(__file__).parents[2] / "bench" / "files.py"
    table = subprocess.check_output([sys.executable, bench], text=True)
    figures = [float(figure) for figure in re.findall(r"\| ([\d.]+) \|", table)]
    assert len(figures) == 4 and max(figures) <= 3, table
