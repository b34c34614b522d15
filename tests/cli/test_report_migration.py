"""The files in logs/ stand for the logs that users have kept. Never change one: give a later format its own."""

import json

import pytest
from support.call_logs import FORMAT_1, FORMAT_2, by_group, call, document, report, session, stream, write

from tokenpace._cli.analysis import reader
from tokenpace._core import catalog, names
from tokenpace._export import calllog

OLD = {names.LOG_FORMAT: 1}


def test_the_current_format_has_a_file():
    assert json.loads(FORMAT_2.read_text().splitlines()[0])[names.LOG_FORMAT] == calllog.FORMAT


def reported(found):
    return {key for group in (*found["groups"], *found["sessions"]) for key in group["figures"]}


def logged(path):
    return {key for key in catalog.FIGURES if f'"tokenpace.{key}"' in path.read_text()}


def test_a_format_1_log_opens_whole():
    found = document(FORMAT_1, "--by", "model", "--min-calls", 1)
    groups, sessions = by_group(found["groups"]), by_group(found["sessions"])
    assert {name: group["calls"] for name, group in groups.items()} == {"small": 5, "thinker": 2, "tiny": 1}
    assert (found["left_out"]["damaged_lines"], found["left_out"]["impossible_values"]) == (0, 0)
    assert groups["small"]["figures"]["time_to_first_token"]["p50"] == 0.5
    assert groups["thinker"]["figures"]["stream_wait"]["max"] == 30
    assert (sessions["checkout"]["mean_other_time"], sessions["search"]["unanswered"]) == (2.5, 1)
    renamed = {"unanswered_wait", "session.unanswered_wait", "session.time_to_first_token"}
    assert reported(found) >= logged(FORMAT_1) - renamed | {"duration", "server.prefill_speed", "session.text_wait"}


def test_a_format_2_log_opens_whole():
    found = document(FORMAT_2, "--by", "model", "--ttft", "2s")
    assert (found["left_out"]["damaged_lines"], found["left_out"]["impossible_values"]) == (0, 0)
    assert reported(found) >= logged(FORMAT_2) - {"operation.duration"}
    overall = found["objective"]["groups"][-1]
    assert (overall["limits"]["ttft"]["within"], overall["limits"]["ttft"]["judged"]) == (4, 5)
    assert overall["not_judged"] == {"given_up": 1, "interrupted": 1}
    assert [(tool["by"], tool["p50"]) for tool in found["tools"]] == [({"tools": "look_up_order"}, 3)]


def test_older_lines_are_brought_up_to_date():
    spoken = {"perceived_time_to_first_token": 0.5, "time_to_first_audio": 4.0, "overhead": 0.25, "retry_time": 0.0}
    parts = {"overhead": 0.25, "retry_time": 1.0, "provider_duration": 2.0, "consumer_lag": 0.5}
    cases = [
        (call(perceived_time_to_first_token=1.5, **parts), (1.5, "token", 3.75)),
        (call(more={names.STREAM: False}, **parts), (None, None, 3.25)),
        (call(outcome="cancelled", unanswered_wait=1.5), (1.5, "cancelled", 1.5)),
        (call(outcome="error", unanswered_wait=0.5), (0.5, "error", 0.5)),
        (call(stream_wait=0.5, wait_outcome="token", **spoken), (4.25, "token", None)),
        (session(duration=9.0, time_to_first_token=1.0), (1.0, "token", 9.0)),
        (session(duration=9.0, time_to_first_token=1.0, time_to_first_text=3.0), (3.0, "token", 9.0)),
        (session(duration=9.0, unanswered_wait=9.0), (9.0, "cancelled", 9.0)),
        (session(duration=9.0, unanswered_wait=9.0, more={names.ERROR_TYPE: "OSError"}), (9.0, "error", 9.0)),
        (
            session(duration=9.0, time_to_first_token=1.0, text_wait=9.0, more={names.TEXT_OUTCOME: "empty"}),
            (9.0, "empty", 9.0),
        ),
    ]
    log = reader.of_records({names.LOG_TIME: "2026-03-02T09:00:00Z"} | OLD | record for record, _ in cases)
    assert log.everything.select("wait", "wait_outcome", "duration") == [expected for _, expected in cases]


@pytest.mark.parametrize(("old_format", "status"), [(1, 0), (2, 1)])
def test_a_figure_that_changed_its_meaning_is_not_compared_across_formats(tmp_path, old_format, status):
    def run(name, first_text, more):
        return write(
            tmp_path / name, [stream(more=more), session(more=more, duration=9.0, time_to_first_text=first_text)] * 20
        )

    result = report(run("new", 3.0, {}), "--baseline", run("old", 0.5, {names.LOG_FORMAT: old_format}))
    assert result.status == status
    assert ("defined differently in another log format" in result.out) == (old_format == 1)
