"""Times the page in Chromium with 100,000 simulated calls, saved and live. Exits 1 if a step is over its limit."""

import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright
from report_scale import write_log

from tokenpace._cli.live.server import PageServer
from tokenpace._cli.page.live import LivePage

CALLS = 100_000
LIMITS = {"opens": 3, "has its plots too": math.inf, "filters": 1, "shows a new call": 2}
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
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        log, saved = Path(folder, "calls.jsonl"), Path(folder, "report.html")
        write_log(log, CALLS)
        with saved.open("wb") as file:
            subprocess.run([sys.executable, "-m", "tokenpace", "report", log, "--format=html"], stdout=file, check=True)
        print(f"saved page: {saved.stat().st_size / 1e6:.0f} MB")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        found = [("saved", *step) for step in steps(browser, saved.as_uri())]

        live, lines = LivePage("watch", None), log.read_text().splitlines()
        for line in lines:
            live.add(json.loads(line))
        server = PageServer(0, live)
        with server.serving():
            found += [("live", *step) for step in steps(browser, server.url, lambda: live.add(json.loads(lines[-1])))]
    for kind, step, seconds in found:
        print(f"{kind} page {step} in {seconds:.2f} s")
    return int(any(seconds > LIMITS[step] for _, step, seconds in found))


if __name__ == "__main__":
    sys.exit(main())
