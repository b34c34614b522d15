"""A collector's troubles never reach the app, and its counts catch up afterwards."""

import sys

import pytest
from support.apps import CHAT, CHAT_PATH
from support.collector import collecting
from support.commands import PATIENCE, eventually, running
from support.provider import chat

APP = f"""
import os, sys, time, httpx, tokenpace
tokenpace.instrument()
client = httpx.Client()
def calls(count):
    for _ in range(count):
        client.post(sys.argv[1], json={CHAT!r}).raise_for_status()
def step(name):
    print(name, flush=True)
    while not os.path.exists(name):
        time.sleep(0.01)
"""


@pytest.fixture
def collector():
    with collecting() as collector:
        yield collector


@pytest.fixture
def start(provider, collector, tmp_path):
    pytest.importorskip("httpx")
    url = provider.play(chat(0, 0, 3)).url + CHAT_PATH

    def start(code, **variables):
        variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
        return running(sys.executable, "-c", APP + code, url, cwd=tmp_path, **variables)

    return start


def test_counts_catch_up_after_a_restart_and_the_outage_costs_one_warning(collector, start, tmp_path):
    code = """
calls(5); print(tokenpace.flush(60)); step("stop")
calls(10); print(tokenpace.flush(60)); calls(10); print(tokenpace.flush(60)); step("start")
step("exit")
"""
    with start(code, OTEL_EXPORTER_OTLP_TIMEOUT=1, OTEL_METRIC_EXPORT_INTERVAL=200) as app:
        assert (app.out.next(), app.out.next(), [*collector.counts().values()]) == ("True", "stop", [5])
        collector.stop()
        (tmp_path / "stop").touch()
        assert [app.out.next() for _ in range(3)] == ["False", "False", "start"]
        collector.start()
        (tmp_path / "start").touch()
        eventually(lambda: [*collector.counts().values()] == [25])
        (tmp_path / "exit").touch()
        (warning,) = app.err.rest()
        assert app.wait(PATIENCE) == 0 and "could not send" in warning


def test_calls_go_on_while_the_collector_sits_on_an_export(collector, start, tmp_path):
    collector.answering.clear()
    code = 'calls(1); step("held"); calls(100); step("answer"); print(tokenpace.flush(60))'
    with start(code, OTEL_EXPORTER_OTLP_TIMEOUT=600, OTEL_METRIC_EXPORT_INTERVAL=200) as app:
        assert app.out.next() == "held" and collector.asked.wait(PATIENCE)
        (tmp_path / "held").touch()
        assert (app.out.next(), collector.posts) == ("answer", [])
        collector.answering.set()
        (tmp_path / "answer").touch()
        assert app.out.rest() == ["True"]
    assert ([*collector.counts().values()], len(collector.calls())) == ([101], 101)
