import argparse
import contextlib
import gzip
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.exports import CALL, SESSION, STARTED, export, json_export

from tokenpace._cli.live import flags, otlp
from tokenpace._cli.live.feed import Feed
from tokenpace._core import catalog, names
from tokenpace._export import calllog


def records(body, content_type):
    return list(otlp.records(body, content_type))


def test_a_call_becomes_a_line_of_the_call_log():
    call = {**CALL, "gen_ai.request.stream": True, "gen_ai.response.finish_reasons": ["stop"], "region": "eu"}
    ids = {names.TRACE_ID: f"{1:032x}", names.SPAN_ID: f"{2:016x}"}
    assert records(export(call), otlp.PROTOBUF) == [
        {"tokenpace.log_format": calllog.FORMAT, "time": STARTED, **call, **ids}
    ]


def test_sessions_are_kept_and_other_spans_are_not():
    found = records(export({"http.route": "/"}, SESSION, {"gen_ai.request.model": "gpt"}), otlp.PROTOBUF)
    assert [record["tokenpace.session.name"] for record in found] == ["checkout"]


@pytest.mark.parametrize(("content_type", "encoded"), [(otlp.PROTOBUF, export), (otlp.JSON, json_export)])
def test_a_call_is_kept_whatever_the_size_of_a_prompt_that_was_added_to_its_span(content_type, encoded):
    prompt = {"prompt": "tokenpace.outcome " * (otlp.MAX_SPAN // 10)}
    assert records(encoded({**prompt, **CALL}, prompt), content_type) == records(encoded(CALL), content_type) != []


def test_json_is_read_with_its_hexadecimal_ids_and_quoted_integers():
    attributes = [
        {"key": "tokenpace.outcome", "value": {"stringValue": "ok"}},
        {"key": "tokenpace.usage.output_tokens", "value": {"intValue": "12"}},
    ]
    span = {"traceId": "5b8e" * 8, "spanId": "eee1" * 4, "kind": 3, "newField": 1, "attributes": attributes}
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()
    (record,) = records(body, otlp.JSON)
    assert record["tokenpace.usage.output_tokens"] == 12
    assert (record[names.TRACE_ID], record[names.SPAN_ID]) == ("5b8e" * 8, "eee1" * 4)


@pytest.mark.parametrize("body", [b"{", b"\xff", b"[" * 100_000, b'{"resourceSpans": 1}', b"null"], ids=range(5))
def test_malformed_json_is_refused(body):
    with pytest.raises(otlp.Refusal):
        records(body, otlp.JSON)


def test_fields_of_a_later_protocol_are_passed_over():
    later = b"\x78\x96\x01" + b"\x79" + bytes(8) + b"\x7d" + bytes(4) + b"\x7a\x02hi"
    assert records(later + export(CALL) + later, otlp.PROTOBUF) == records(export(CALL), otlp.PROTOBUF)


def test_an_attribute_cannot_replace_the_logs_own_keys():
    (record,) = records(export({**CALL, "time": "noon", "tokenpace.log_format": 9}), otlp.PROTOBUF)
    assert (record["time"], record["tokenpace.log_format"]) == (STARTED, calllog.FORMAT)


def test_an_over_compressed_body_is_never_inflated_in_full(monkeypatch):
    monkeypatch.setattr(otlp, "MAX_BODY", 1 << 20)
    body = gzip.compress(bytes(6 * otlp.MAX_BODY), 1)
    tracemalloc.start()
    try:
        with pytest.raises(otlp.Refusal):
            otlp.decompress(body, "gzip")
        assert tracemalloc.get_traced_memory()[1] < 3 * otlp.MAX_BODY
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content_type", "encoded", "limit", "value"),
    [
        (otlp.PROTOBUF, export, "MAX_FIELDS", 34),
        (otlp.JSON, json_export, "MAX_FIELDS", 32),
        (otlp.JSON, json_export, "MAX_JSON_COMMAS", json_export(*[CALL] * 30).count(b",")),
    ],
)
def test_a_request_is_read_up_to_each_limit_and_refused_past_it(content_type, encoded, limit, value, monkeypatch):
    monkeypatch.setattr(otlp, limit, value)
    assert len(records(encoded(*[CALL] * 30), content_type)) == 30
    with pytest.raises(otlp.Refusal, match=f"has over {value:,} "):
        records(encoded(*[CALL] * 31), content_type)


KEYS = [*CALL, *names.STANDARD_USAGE, names.ATTEMPTS, names.WITHHELD, names.ERROR_TYPE, names.SERVED_BY, "label"]
KEYS += [figure.name for figure in (catalog.PREFILL_SPEED, catalog.PROVIDER_DURATION, catalog.CONSUMER_LAG)]
VALUES = st.text() | st.floats() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.lists(st.text(), max_size=2)


def test_values_of_any_type_give_printable_rows_valid_json_and_a_summary():
    flags.add_shared(parser := argparse.ArgumentParser())
    feed = Feed(parser.parse_args(["--ttft", "1s"]), (shown := []).append)

    @settings(derandomize=True, deadline=None)
    @given(st.dictionaries(st.sampled_from(KEYS), VALUES))
    def add(attributes):
        (record,) = records(export({**CALL, **attributes}), otlp.PROTOBUF)
        feed.add(record)
        assert shown.pop().isprintable()
        json.dumps(record, allow_nan=False)

    add()
    assert "Ranking" in (summary := feed.summary()) and all(map(str.isprintable, summary.split("\n")))


@settings(derandomize=True, deadline=None)
@given(st.integers(0, len(export(CALL))), st.binary(max_size=8))
def test_a_damaged_export_is_read_or_refused(offset, damage):
    body = export(CALL)
    with contextlib.suppress(otlp.Refusal):
        assert len(records(body[:offset] + damage + body[offset + len(damage) :], otlp.PROTOBUF)) <= 1
