"""A collector that is down or silent for thousands of calls."""

import json
import sys

import pytest
from support.apps import CHAT, CHAT_PATH
from support.collector import collecting
from support.commands import running
from support.provider import chat

pytestmark = pytest.mark.soak

APP = f"""
import gc, json, statistics, sys, time, httpx, tokenpace
tokenpace._core.recent.MOST_KEPT = 1000  # Or it would still be filling at the last count.
tokenpace.instrument()
client = httpx.Client()
def call():
    start = time.perf_counter()
    client.post(sys.argv[1], json={CHAT!r}).raise_for_status()
    return time.perf_counter() - start
medians, blocks = [], []
for _ in range(4):
    medians.append(statistics.median(call() for _ in range(2500)))
    gc.collect()
    blocks.append(sys.getallocatedblocks())
print(json.dumps([statistics.median(medians), blocks]), flush=True)
while not tokenpace.flush(30):
    pass
"""


def endure(url, trouble):
    with collecting() as collector:
        if trouble == "down":
            collector.stop()
        elif trouble == "silent":
            collector.answering.clear()
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_METRIC_EXPORT_INTERVAL": 1000}
        with running(sys.executable, "-c", APP, url, **variables) as app:
            median, blocks = json.loads(app.out.next())
            collector.start() if trouble == "down" else collector.answering.set()
            return median, blocks, app.err.rest(), sum(collector.counts().values())


def test_calls_are_no_slower_memory_is_bounded_and_counts_catch_up(provider, say):
    pytest.importorskip("httpx")
    url = provider.play(chat(0, 0, 3)).url + CHAT_PATH
    results = {trouble: endure(url, trouble) for trouble in ("none", "down", "silent")}
    for trouble, (median, blocks, log, counted) in results.items():
        say(f"{trouble=}: median call {median * 1000:.2f} ms, {blocks=}, {len(log)} lines logged, {counted=}")
    for median, blocks, log, counted in results.values():
        assert median < 1.25 * results["none"][0] and counted == 10_000
        assert blocks[-1] < 1.1 * max(blocks[:2])
        # Our one warning, and the SDK's own about its full queue, which it repeats every 20 seconds.
        assert len([line for line in log if "full" not in line]) <= 1 and len(log) < 10, log[:10]
