"""Times saving a million simulated calls as HTML, and the page in Chromium: that one, and a live one of 100,000 calls.

python benchmarks/page_scale.py [--calls 1000000] [--keep calls.jsonl]

Exits 1 if a step is over its limit.
"""

import argparse
import itertools
import json
import math
import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright
from report_scale import measure, write_log

from tokenpace._cli.analysis.objective import Limits, Objective
from tokenpace._cli.live.page_server import PageServer
from tokenpace._cli.page.live import MOST_CALLS, LivePage

LIMITS = {"is written": 12, "opens": 3, "has its plots too": math.inf, "filters": 1, "shows a new call": 2}
PAINTED = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
# The browser notes this itself, as it answers nobody while it draws the plots.
NOTE_FIRST_SCREEN = """
requestAnimationFrame(function look() {
  if (document.querySelector("main table")) setTimeout(() => (window.painted = performance.now()));
  else requestAnimationFrame(look);
});
"""


def seconds_until_changed(page, selector, act):
    before, start = page.evaluate("at => document.querySelector(at)?.textContent", selector), time.perf_counter()
    act()
    while page.evaluate("at => document.querySelector(at)?.textContent", selector) == before:
        time.sleep(0.01)
    page.evaluate(PAINTED)
    return time.perf_counter() - start


def steps(browser, url, add_call=None):
    page = browser.new_page(viewport={"width": 1360, "height": 900})
    page.add_init_script(NOTE_FIRST_SCREEN)
    plotted = seconds_until_changed(page, ".plot .trace", lambda: page.goto(url))
    yield "opens", page.evaluate("window.painted") / 1000
    yield "has its plots too", plotted
    if add_call:
        yield "shows a new call", seconds_until_changed(page, "#extent", add_call)
    region = page.get_by_label("region", exact=True)
    yield "filters", seconds_until_changed(page, "#tabs", lambda: region.select_option(label="eu-west"))
    page.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="keep the log here, and use it as it is if it exists")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        log, saved = arguments.keep or Path(folder, "calls.jsonl"), Path(folder, "report.html")
        if not log.exists():
            write_log(log, arguments.calls)
        seconds, status = measure(log, ["--format", "html", "--ttft", "60s", "--objective", "90"], saved)
        if status:
            return status
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        found = [("saved", "is written", seconds), *(("saved", *step) for step in steps(browser, saved.as_uri()))]

        live = LivePage("watch", Objective(Limits(ttft=6.0)))
        with log.open() as lines:
            for record in map(json.loads, itertools.islice(lines, MOST_CALLS)):
                live.add(record)
        server = PageServer(live)
        with server.serving():
            found += [("live", *step) for step in steps(browser, server.url, lambda: live.add(record))]
    for kind, step, seconds in found:
        print(f"{kind} page {step} in {seconds:.2f} s")
    return int(any(seconds > LIMITS[step] for _, step, seconds in found))


if __name__ == "__main__":
    sys.exit(main())
