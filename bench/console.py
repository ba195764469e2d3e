"""How fast the console's list of runs opens as the journal grows: python -m bench.console

Two served journals are opened in turn in Chromium. Each figure is a median in milliseconds.
"""

import asyncio
import itertools
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from playwright.async_api import async_playwright

from bench.journal import another, get_weather
from callsheet import Agent
from callsheet.journal.stores import open_store
from callsheet.testing import Script, call

SIZES, TIMES, KEY = (100, 100_000), 21, "bench"
AGENT = "from callsheet import Agent\nfrom callsheet.testing import Script\nagent = Agent(Script())"
# The page's own clock, from the start of loading until the rows are there.
WATCH = f"""
sessionStorage.setItem("callsheet:/:key", "{KEY}");
window.opened = new Promise((resolve) => new MutationObserver(() => {{
  if (!document.querySelector("a.run-row")) return;
  const list = performance.getEntriesByType("resource").find((one) => one.name.endsWith("runs?"));
  resolve([performance.now(), list.duration]);
}}).observe(document, {{ childList: true, subtree: true }}));
"""


async def fill(path, size):
    agent = Agent(Script(call("get_weather", city="Beijing"), "21 degrees."), [get_weather])
    steps, store = (await agent.run("How warm is it in Beijing?")).steps, open_store(path)
    numbers = itertools.count()
    for _ in range(size // 100):
        await asyncio.gather(*(store.append(another(steps, numbers)) for _ in range(100)))
    await store.close()


@contextmanager
def served(path):
    command = [Path(sys.executable).with_name("callsheet"), "serve", "idle.py", "--port", "0"]
    command += ["--journal", path]
    env = os.environ | {"CALLSHEET_API_KEY": KEY}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=env, cwd=path.parent, text=True, **pipes) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
        finally:
            server.terminate()


async def measure(urls):
    times = [[] for _ in urls]
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page()
        await page.add_init_script(WATCH)
        for _ in range(TIMES):
            for url, found in zip(urls, times, strict=True):
                await page.goto(f"{url}/#/runs")
                found.append(await page.evaluate("window.opened"))
    return times


async def main(folder):
    (folder / "idle.py").write_text(AGENT)
    paths = [folder / f"{size}.db" for size in SIZES]
    for path, size in zip(paths, SIZES, strict=True):
        await fill(path, size)
    with ExitStack() as stack:
        times = await measure([stack.enter_context(served(path)) for path in paths])
    print("| Runs | Page load to 50 rows, ms | The list's request, ms |\n|---|---|---|")
    for size, found in zip(SIZES, times, strict=True):
        page, request = (statistics.median(column) for column in zip(*found, strict=True))
        print(f"| {size:,} | {page:.0f} | {request:.1f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
