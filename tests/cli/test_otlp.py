import contextlib
import gzip
import json
import tracemalloc
from types import SimpleNamespace

import pytest
from google.protobuf.json_format import MessageToJson
from hypothesis import given, settings
from hypothesis import strategies as st
from support.exports import CALL, SESSION, STARTED, export

from tokenpace._cli import otlp
from tokenpace._cli.saving import Saver
from tokenpace._cli.tally import Tally
from tokenpace._core import catalog, names

DESCRIPTOR = otlp.ExportTraceServiceRequest.DESCRIPTOR


def test_a_call_becomes_a_line_of_the_call_log():
    call = {**CALL, "gen_ai.request.stream": True, "gen_ai.response.finish_reasons": ["stop"], "region": "eu"}
    assert otlp.records(export(call), otlp.PROTOBUF) == [{"tokenpace.log_format": 1, "time": STARTED, **call}]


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


def within(*tags, body):
    """`body` as nested protobuf fields, the outermost first. Lengths are padded to four bytes."""
    for tag in reversed(tags):
        body = bytes([tag, *(len(body) >> shift & 0x7F | 0x80 for shift in (0, 7, 14)), len(body) >> 21]) + body
    return body


@pytest.mark.parametrize(
    ("content_type", "flood"),
    [
        (otlp.PROTOBUF, lambda: within(0x0A, 0x12, body=b"\x12\x00" * 8_000_000)),
        (otlp.PROTOBUF, lambda: within(0x0A, 0x12, 0x12, body=b"\x5a\x00" * 8_000_000)),
        (otlp.JSON, lambda: b'{"resourceSpans":[%s{}]}' % (b"{}," * 5_000_000)),
    ],
    ids=["spans", "events", "json"],
)
def test_a_flood_of_empty_parts_is_refused_before_it_is_decoded(content_type, flood, monkeypatch):
    monkeypatch.setattr(otlp, "ExportTraceServiceRequest", lambda: SimpleNamespace(DESCRIPTOR=DESCRIPTOR))
    monkeypatch.setattr(otlp, "json_format", SimpleNamespace(ParseError=ValueError))
    with pytest.raises(otlp.Refusal, match="spans and attributes"):
        otlp.records(flood(), content_type)


@pytest.mark.parametrize("content_type", [otlp.PROTOBUF, otlp.JSON])
def test_a_request_within_the_limit_on_parts_is_read(content_type, monkeypatch):
    request = otlp.ExportTraceServiceRequest.FromString(export(*[CALL] * 30))
    body = request.SerializeToString() if content_type == otlp.PROTOBUF else MessageToJson(request).encode()
    parts = 30 * (1 + len(CALL))
    monkeypatch.setattr(otlp, "_MAX_PARTS", parts + 40)  # The resource, the scope and the items of lists count too.
    assert len(otlp.records(body, content_type)) == 30
    monkeypatch.setattr(otlp, "_MAX_PARTS", parts - 1)
    with pytest.raises(otlp.Refusal, match="spans and attributes"):
        otlp.records(body, content_type)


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
