import contextlib
import gzip
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.exports import CALL, SESSION, STARTED, export, json_export

from tokenpace._cli.live import otlp
from tokenpace._cli.live.tally import Tally
from tokenpace._cli.saving import Saver
from tokenpace._core import catalog, names


def test_a_call_becomes_a_line_of_the_call_log():
    call = {**CALL, "gen_ai.request.stream": True, "gen_ai.response.finish_reasons": ["stop"], "region": "eu"}
    ids = {names.TRACE_ID: f"{1:032x}", names.SPAN_ID: f"{2:016x}"}
    assert otlp.records(export(call), otlp.PROTOBUF) == [{"tokenpace.log_format": 1, "time": STARTED, **call, **ids}]


def test_sessions_are_kept_and_other_spans_are_not():
    records = otlp.records(export({"http.route": "/"}, SESSION, {"gen_ai.request.model": "gpt"}), otlp.PROTOBUF)
    assert [record["tokenpace.session.name"] for record in records] == ["checkout"]


def test_json_is_read_with_its_hexadecimal_ids_and_quoted_integers():
    attributes = [
        {"key": "tokenpace.outcome", "value": {"stringValue": "ok"}},
        {"key": "tokenpace.usage.output_tokens", "value": {"intValue": "12"}},
    ]
    span = {"traceId": "5b8e" * 8, "spanId": "eee1" * 4, "kind": 3, "newField": 1, "attributes": attributes}
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()
    (record,) = otlp.records(body, otlp.JSON)
    assert record["tokenpace.usage.output_tokens"] == 12
    assert (record[names.TRACE_ID], record[names.SPAN_ID]) == ("5b8e" * 8, "eee1" * 4)


@pytest.mark.parametrize("body", [b"{", b"\xff", b"[" * 100_000, b'{"resourceSpans": 1}', b"null"], ids=range(5))
def test_malformed_json_is_refused(body):
    with pytest.raises(otlp.Refusal):
        otlp.records(body, otlp.JSON)


def test_an_attribute_cannot_replace_the_logs_own_keys():
    (record,) = otlp.records(export({**CALL, "time": "noon", "tokenpace.log_format": 9}), otlp.PROTOBUF)
    assert (record["time"], record["tokenpace.log_format"]) == (STARTED, 1)


def test_an_over_compressed_body_is_never_inflated_in_full():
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
        (otlp.PROTOBUF, export, "_MAX_RECORDS", 30),
        (otlp.JSON, json_export, "_MAX_RECORDS", 30),
        (otlp.JSON, json_export, "_MAX_JSON_PARTS", sum(map(json_export(*[CALL] * 30).count, (b"{", b"[")))),
    ],
)
def test_a_request_is_read_up_to_each_limit_and_refused_past_it(content_type, encoded, limit, value, monkeypatch):
    monkeypatch.setattr(otlp, limit, value)
    assert len(otlp.records(encoded(*[CALL] * 30), content_type)) == 30
    with pytest.raises(otlp.Refusal, match=f"it has over {value:,} "):
        otlp.records(encoded(*[CALL] * 31), content_type)


KEYS = [*CALL, *names.STANDARD_USAGE, names.ATTEMPTS, names.WITHHELD, names.ERROR_TYPE, names.SERVED_BY, "label"]
KEYS += [figure.name for figure in (catalog.PREFILL_SPEED, catalog.PROVIDER_DURATION, catalog.CONSUMER_LAG)]
VALUES = st.text() | st.floats() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.lists(st.text(), max_size=2)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES))
def test_values_of_any_type_give_a_printable_row_and_valid_json(attributes):
    (record,) = otlp.records(export({**CALL, **attributes}), otlp.PROTOBUF)
    tally = Tally(Saver(None))
    assert tally.add(record).isprintable()
    assert all(line.isprintable() for line in tally.summary().split("\n"))
    json.dumps(record, allow_nan=False)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, len(export(CALL))), st.binary(max_size=8))
def test_a_damaged_export_is_read_or_refused(offset, damage):
    body = export(CALL)
    with contextlib.suppress(otlp.Refusal):
        assert len(otlp.records(body[:offset] + damage + body[offset + len(damage) :], otlp.PROTOBUF)) <= 1
