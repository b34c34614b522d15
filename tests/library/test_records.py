"""What leaves besides metrics: ids, standard names, the shared log and `on_call`."""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from support.apps import ask_openai, ask_openai_async
from support.commands import PATIENCE, finish, saved
from support.provider import chat, refusal
from support.telemetry import Backend

import tokenpace
from tokenpace._export import calllog, outlets


def call():
    with tokenpace.measure("tiny", provider="local") as measured:
        measured.token()


@pytest.mark.parametrize("tracer", ["sampling none", "no-op", "absent"])
def test_the_log_joins_calls_to_their_sessions_whatever_is_sampled(tmp_path, tracer):
    providers = {"sampling none": Backend(ALWAYS_OFF).tracer_provider, "no-op": trace.NoOpTracerProvider()}
    tokenpace.instrument(log_file=tmp_path / "log", tracer_provider=providers.get(tracer))
    with tokenpace.session("job"):
        call(), call()
    call()
    assert tokenpace.flush(PATIENCE)
    first, second, session, alone = lines = saved(tmp_path / "log")
    assert len({line["tokenpace.span_id"] for line in lines} - {"0" * 16}) == 4
    for line in first, second:
        assert line["tokenpace.parent_span_id"] == line["tokenpace.session.span_id"] == session["tokenpace.span_id"]
        assert line["tokenpace.trace_id"] == session["tokenpace.trace_id"] != alone["tokenpace.trace_id"]
    assert "tokenpace.parent_span_id" not in session | alone


def test_with_no_tracer_a_session_leaves_the_apps_own_trace_alone(backend, tmp_path):
    tokenpace.instrument(log_file=tmp_path / "log")
    tracer = backend.tracer_provider.get_tracer("app")
    with tracer.start_as_current_span("request"), tokenpace.session("job"):
        tracer.start_span("tool").end()
        call()
    assert tokenpace.flush(PATIENCE)
    tool, request = backend.spans()
    assert tool.parent == request.context
    assert {line["tokenpace.trace_id"] for line in saved(tmp_path / "log")} == {f"{request.context.trace_id:032x}"}


def test_on_call_gets_the_logs_lines_on_another_thread(provider, backend, tmp_path):
    got, threads = [], set()

    def slowly(line):
        time.sleep(0.05)
        got.append(line), threads.add(threading.current_thread())

    backend.instrument(on_call=slowly, log_file=tmp_path / "log")
    with tokenpace.session("job"):
        ask_openai_async(provider.play(refusal(429), chat(0, 0)))
    assert tokenpace.flush(PATIENCE) and len(got) == 2 and got == saved(tmp_path / "log")
    assert threading.current_thread() not in threads


def test_an_on_call_that_raises_costs_one_warning(backend, caplog):
    got = []
    backend.instrument(on_call=lambda line: got.append(line) or 1 / 0)
    call(), call()
    assert tokenpace.flush(PATIENCE) and len(got) == backend.total("calls") == 2
    assert len(caplog.records) == 1 and "ZeroDivisionError" in caplog.text


def test_an_on_call_that_hangs_holds_up_no_call_and_its_backlog_is_bounded(backend, caplog, monkeypatch):
    got, busy, released = [], threading.Event(), threading.Event()
    monkeypatch.setattr(outlets, "MOST_WAITING", 3)
    backend.instrument(on_call=lambda line: (busy.set(), released.wait(), got.append(line)))
    call()
    assert busy.wait(PATIENCE)
    for _ in range(9):
        call()
    assert backend.total("calls") == 10 and not tokenpace.flush(0.05)
    released.set()
    assert tokenpace.flush(PATIENCE) and len(got) == 4 and len(caplog.records) == 1


def test_spans_have_the_standard_name_for_the_first_token(provider, seen):
    ask_openai(provider.play(refusal(429), chat(0, 0)))
    found = seen.call()
    assert found["gen_ai.response.time_to_first_chunk"] == found["perceived_time_to_first_token"]
    assert "langfuse" in sys.modules or "langfuse.observation.completion_start_time" not in found
    assert not [name for name in seen.metrics() if name.startswith("gen_ai.")]


def test_spans_for_langfuses_otlp_endpoint_say_when_the_completion_started(backend, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1/api/public/otel")
    backend.instrument()
    call()
    began = datetime.fromisoformat(backend.call()["langfuse.observation.completion_start_time"]).timestamp()
    wait = backend.call()["perceived_time_to_first_token"]
    assert began == pytest.approx(backend.spans()[0].start_time / 1e9 + wait, abs=1e-5, rel=0)


def test_standard_names_are_left_to_another_instrumentors_span(seen):
    with seen.tracer_provider.get_tracer("other").start_as_current_span("chat") as span:
        span.set_attribute("gen_ai.operation.name", "chat")
        call()
    assert "gen_ai.response.time_to_first_chunk" not in seen.call()


def test_a_frozen_clock_changes_no_duration(seen):
    with pytest.importorskip("freezegun").freeze_time("2020-01-01"), tokenpace.measure("tiny", provider="local"):
        time.sleep(0.05)
    (span,) = seen.spans()
    assert 0.05 <= seen.call()["duration"] == pytest.approx((span.end_time - span.start_time) / 1e9, abs=1e-6)
    assert span.start_time / 1e9 == pytest.approx(1577836800, abs=PATIENCE, rel=0)  # As the app's other spans have it.


def test_processes_that_share_a_log_leave_no_blank_line(tmp_path):
    code = f"""
from tokenpace._export import calllog
for number in range(2000):
    calllog.append({str(tmp_path / "log")!r}, {{"number": number, "padding": "x" * 5000}})
"""
    with ThreadPoolExecutor() as threads:
        assert [done.stderr for done in threads.map(lambda _: finish(sys.executable, "-c", code), range(3))] == [""] * 3
    assert len(saved(tmp_path / "log")) == 6000


def test_a_writer_that_is_still_at_work_is_not_taken_for_a_dead_one(tmp_path, monkeypatch):
    def finishing_meanwhile(file, offset):
        monkeypatch.setattr(calllog, "_starts_line", starts_line)
        found = starts_line(file, offset)
        with log.open("a") as other:
            other.write("1}\n")
        return found

    log, starts_line = tmp_path / "log", calllog._starts_line
    log.write_text('{"n":')
    monkeypatch.setattr(calllog, "_starts_line", finishing_meanwhile)
    calllog.append(log, {"n": 2})
    assert [json.loads(line) for line in log.read_text().splitlines()] == [{"n": 1}, {"n": 2}]
