"""What a new user does first: `make demo` in a clone, or an install from a wheel or a git URL."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.provider import Provider, calls, says

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.timeout(900)


def sh(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_demo_needs_only_python_git_and_make(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(Path(sys.executable).resolve())
    path = f"{tmp_path / 'bin'}:/usr/bin:/bin"
    assert not shutil.which("uv", path=path)
    env = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    env |= {"PATH": path, "CALLSHEET_CACHE": str(tmp_path / "cache")}
    sh("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    demo = sh("make", "demo", cwd=tmp_path / "clone", env=env)
    print(demo.stderr[-500:], demo.stdout)
    result = next(line for line in demo.stderr.splitlines() if line.startswith("← "))
    degrees = "".join(c if c.isdigit() else " " for c in result).split()[0]
    assert "→ get_current_weather(" in demo.stderr and degrees in demo.stdout.splitlines()[-1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_main_job(source, tmp_path):
    wanted = f"callsheet @ git+file://{ROOT}"
    if source == "wheel":
        sh("uv", "build", "--wheel", "--out-dir", tmp_path, ROOT)
        (wanted,) = tmp_path.glob("*.whl")
    sh("uv", "venv", "--python", sys.executable, tmp_path / "venv")
    sh("uv", "pip", "install", "--python", tmp_path / "venv", wanted)
    shutil.copy(ROOT / "examples/weather.py", tmp_path)
    command = [tmp_path / "venv/bin/callsheet", "run", "weather.py", "北京天气？"]
    with Provider() as provider:
        provider.script(calls(("get_current_weather", {"location": "北京"})), says("晴。"))
        flags = ["--json", "--model", "openai-chat:m", "--base-url", provider.url]
        run = json.loads(sh(*command, *flags, cwd=tmp_path).stdout)
    assert run["answer"] == "晴。" and run["calls"][0]["outcome"] == "ok"
    package = next((tmp_path / "venv/lib").glob("*/site-packages/callsheet"))
    assert (package / "py.typed").exists() and (package / "server/console/index.html").exists()
    without = subprocess.run([*command, "--model", "local"], cwd=tmp_path, capture_output=True)
    assert b"[local]" in without.stderr and b"Traceback" not in without.stderr
