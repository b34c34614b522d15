"""The body of an OTLP trace export in, records of the call log out. No I/O, and no trust in the sender.

An export is a list of resources, each a list of scopes, each a list of spans. To decode one whole could take gigabytes,
as an empty span grows from 2 bytes to over 100. So those three lists are only split, which copies nothing, and the
spans that may be tokenpace's are decoded one at a time, by OpenTelemetry's protobuf classes.
"""

import base64
import itertools
import json
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from http import HTTPStatus
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc import code_pb2, status_pb2  # type: ignore[import-untyped]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span

from ..._core import catalog, names
from ..._export import calllog

PROTOBUF = "application/x-protobuf"
JSON = "application/json"
MAX_BODY = 64 << 20
"""Before and after decompression. It is the most that OTLP's senders put in one request."""
MAX_FIELDS = 500_000
"""Resources, scopes, spans and the fields beside them. An SDK's batch has 512 spans, and a Collector's 8,192."""
MAX_JSON_COMMAS = 2_500_000
"""They bound the items that a list can have. 64 MiB of tokenpace's spans have about 1.9 million."""
MAX_SPAN = 512 << 10
"""Of a larger span only the short fields are read. A span processor may have added a prompt to one of tokenpace's."""
_SHORT_FIELD = 1 << 10
_MOST_SHORT_FIELDS = MAX_SPAN // _SHORT_FIELD

_MARKS = (names.OUTCOME, names.SESSION_CALLS)
_MARKED = re.compile("|".join(map(re.escape, _MARKS)).encode())
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_FIGURES = {figure.name for figure in catalog.FIGURES.values()}
_COUNTS = {*names.STANDARD_USAGE, names.ATTEMPTS, names.SESSION_CALLS}
_LISTS = {names.RETRY_CAUSES, names.TOOL_CALLS}
_JSON_IDS = ("traceId", "spanId", "parentSpanId")
_VARINT, _LENGTH_DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
"""Protobuf's wire types."""


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status

    def body(self, content_type: str) -> bytes:
        """OTLP's form for a failure: a `Status` message, encoded as the request was."""
        status = status_pb2.Status(code=code_pb2.INVALID_ARGUMENT, message=f"tokenpace refused this request: {self}")
        return json_format.MessageToJson(status).encode() if content_type == JSON else bytes(status.SerializeToString())


def check_size(size: int) -> None:
    if size > MAX_BODY:
        raise _too_large(f"its body holds over {MAX_BODY >> 20} MiB")


def decompress(body: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return body
    if encoding not in _WINDOW_BITS:
        raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "its compression is neither gzip nor deflate")
    inflater = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        plain = inflater.decompress(body, MAX_BODY + 1)
    except zlib.error:
        raise _malformed(f"its body is not valid {encoding}") from None
    check_size(len(plain))
    if not inflater.eof or inflater.unused_data:
        raise _malformed(f"its body is not one whole {encoding} stream")
    return plain


def records(body: bytes, content_type: str) -> Iterator[dict[str, Any]]:
    """One for each call and each session. Other spans are passed over."""
    split, decode = (_split_json, _decode_json) if content_type == JSON else (_split_protobuf, _decode_protobuf)
    try:
        for encoded in split(body):
            if _MARKED.search(encoded):
                span = decode(encoded)
                if any(pair.key in _MARKS for pair in span.attributes):
                    yield _record(span)
    except (DecodeError, json_format.ParseError, AttributeError, IndexError, RecursionError, TypeError, ValueError):
        raise _malformed("its body is not an OTLP trace export") from None


def _malformed(reason: str) -> Refusal:
    return Refusal(HTTPStatus.BAD_REQUEST, reason)


def _too_large(reason: str) -> Refusal:
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"{reason}; lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE")


def _check_fields(count: int) -> None:
    if count > MAX_FIELDS:
        raise _too_large(f"it has over {MAX_FIELDS:,} resources, scopes and spans")


def _split_protobuf(body: bytes) -> list[memoryview]:
    parts, count = [memoryview(body)], 0
    for wanted in (
        ExportTraceServiceRequest.RESOURCE_SPANS_FIELD_NUMBER,
        ResourceSpans.SCOPE_SPANS_FIELD_NUMBER,
        ScopeSpans.SPANS_FIELD_NUMBER,
    ):
        messages, parts = parts, []
        for message in messages:
            for tag, content, _ in _fields(message):
                _check_fields(count := count + 1)
                if tag == wanted << 3 | _LENGTH_DELIMITED:
                    parts.append(content)
    return parts


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """For each: its tag, its undecoded content, and the whole of it."""
    end = 0
    while (first := end) < len(message):
        tag, start = _varint(message, first)
        if (wire_type := tag & 7) in _FIXED_SIZES:
            end = start + _FIXED_SIZES[wire_type]
        elif wire_type == _VARINT:
            _, end = _varint(message, start)
        else:
            size, start = _varint(message, start)
            end = start + size
        if tag < 8 or end > len(message) or wire_type not in (_VARINT, _LENGTH_DELIMITED, *_FIXED_SIZES):
            raise DecodeError
        yield tag, message[start:end], message[first:end]


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for index in range(10):
        value |= (data[start + index] & 0x7F) << 7 * index
        if data[start + index] < 0x80:
            return value, start + index + 1
    raise DecodeError


def _decode_protobuf(span: Any) -> Span:
    if len(span) > MAX_SPAN:
        span = b"".join(_short(field for _, _, field in _fields(span)))
    return Span.FromString(bytes(span))


def _short(fields: Iterable[Any]) -> list[Any]:
    return [field for field in itertools.islice(fields, _MOST_SHORT_FIELDS) if len(field) <= _SHORT_FIELD]


def _split_json(body: bytes) -> list[Any]:
    import msgspec  # Here, so that protobuf can be read without the cli extra.

    if body.count(b",") > MAX_JSON_COMMAS:
        raise _too_large(f"its JSON has over {MAX_JSON_COMMAS:,} commas")
    parts: list[Any] = [body]
    count = 0
    for wanted in ("resourceSpans", "scopeSpans", "spans"):
        decoder: Any = msgspec.json.Decoder(msgspec.defstruct("Layer", [(wanted, list[msgspec.Raw] | None, None)]))
        messages, parts = parts, []
        for message in messages:
            try:
                found = getattr(decoder.decode(message), wanted) or ()
            except msgspec.DecodeError as error:  # In msgspec 0.19 it is no ValueError.
                raise ValueError from error
            _check_fields(count := count + len(found))
            parts += found
    return parts


def _decode_json(span: Any) -> Span:
    fields = json.loads(_shortened_json(span) if len(span) > MAX_SPAN else bytes(span))
    # OTLP/JSON departs from protobuf's JSON only in its ids, which are hexadecimal and not base64.
    for key in _JSON_IDS:
        fields[key] = base64.b64encode(bytes.fromhex(fields.get(key) or "")).decode()
    return json_format.ParseDict(fields, Span(), ignore_unknown_fields=True)


def _shortened_json(span: Any) -> bytes:
    import msgspec

    scalars: list[Any] = [(key, str | int | None, None) for key in (*_JSON_IDS, "startTimeUnixNano")]
    wanted = msgspec.defstruct("Wanted", [*scalars, ("attributes", list[msgspec.Raw] | None, None)])
    found: Any = msgspec.json.decode(span, type=wanted)
    found.attributes = _short(found.attributes or ())
    return msgspec.json.encode(found)


def _record(span: Span) -> dict[str, Any]:
    values = ((pair.key, _value(pair.value)) for pair in span.attributes)
    attributes = {key: value for key, value in values if _fits(key, value)}
    ids = {names.TRACE_ID: span.trace_id, names.SPAN_ID: span.span_id, names.PARENT_SPAN_ID: span.parent_span_id}
    started = datetime.fromtimestamp(span.start_time_unix_nano / 1e9, timezone.utc)
    return calllog.entry(attributes | {key: value.hex() for key, value in ids.items() if any(value)}, started)


def _value(value: AnyValue) -> object:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [item.string_value for item in value.array_value.values if item.HasField("string_value")]
    return getattr(value, kind) if kind in ("string_value", "bool_value", "int_value", "double_value") else None


def _fits(key: str, value: Any) -> bool:
    """What rows and reports do arithmetic on must be a number, and JSON has no NaN."""
    if key in (names.LOG_TIME, names.LOG_FORMAT):
        return False
    if key in _COUNTS:
        return type(value) is int and value >= 0
    if key in _FIGURES:
        return type(value) in (int, float) and 0 <= value < 1e15
    if key in _LISTS or isinstance(value, list):
        return isinstance(value, list) and key != names.OPERATION
    if isinstance(value, float) and not math.isfinite(value):
        return False
    return value is not None
