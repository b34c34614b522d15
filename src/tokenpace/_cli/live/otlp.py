"""The body of an OTLP trace export in, records of the call log out. No I/O, and no trust in the sender."""

import base64
import json
import math
import zlib
from collections.abc import Iterator
from datetime import datetime, timezone
from http import HTTPStatus
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from ..._core import catalog, names
from ..._export import calllog

PROTOBUF = "application/x-protobuf"
JSON = "application/json"
MAX_BODY = 4 << 20
"""Before and after decompression, as in a Collector's gRPC receiver. An SDK's batch of 512 calls is about 1 MiB."""

_MAX_RECORDS = 10_000
_MAX_SPAN = 64 << 10
_MAX_JSON_PARTS = 200_000
"""Objects and lists. A real export of the largest size has about half as many."""
_MARKS = (names.OUTCOME, names.SESSION_CALLS)
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_FIGURES = {figure.name for figure in catalog.FIGURES.values()}
_COUNTS = {*names.STANDARD_USAGE, names.ATTEMPTS, names.SESSION_CALLS}
_LISTS = {names.RETRY_CAUSES, names.TOOL_CALLS}


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def malformed(reason: str) -> Refusal:
    return Refusal(HTTPStatus.BAD_REQUEST, reason)


def check_size(size: int) -> None:
    if size > MAX_BODY:
        raise _too_large(f"its body holds over {MAX_BODY >> 20} MiB; lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE")


def decompress(body: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return body
    if encoding not in _WINDOW_BITS:
        raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "its compression is neither gzip nor deflate")
    inflater = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        plain = inflater.decompress(body, MAX_BODY + 1)
    except zlib.error:
        raise malformed(f"its body is not valid {encoding}") from None
    check_size(len(plain))
    if not inflater.eof or inflater.unused_data:
        raise malformed(f"its body is not one whole {encoding} stream")
    return plain


def records(body: bytes, content_type: str) -> list[dict[str, Any]]:
    """One for each call and each session. Other spans are passed over."""
    found: list[dict[str, Any]] = []
    try:
        for span in _json_spans(body) if content_type == JSON else _protobuf_spans(body):
            if any(pair.key in _MARKS for pair in span.attributes):
                found.append(_record(span))
            if len(found) > _MAX_RECORDS:
                raise _too_large(f"it has over {_MAX_RECORDS:,} calls")
    except (DecodeError, json_format.ParseError, AttributeError, RecursionError, TypeError, ValueError):
        raise malformed("its body is not an OTLP trace export") from None
    return found


def _too_large(reason: str) -> Refusal:
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)


def _envelope() -> Any:
    """A message type that leaves its first two fields undecoded. It fits each layer of an export above the spans."""
    file = descriptor_pb2.FileDescriptorProto(name="envelope.proto")
    fields, field = file.message_type.add(name="Envelope").field, descriptor_pb2.FieldDescriptorProto
    for number, name in enumerate(("first", "second"), 1):
        fields.add(name=name, number=number, type=field.TYPE_BYTES, label=field.LABEL_REPEATED)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())["Envelope"]


_Envelope = _envelope()


def _protobuf_spans(body: bytes) -> Iterator[Span]:
    """Decodes only spans that may be tokenpace's, one at a time: an empty one grows from 2 bytes to 170."""
    marks = [mark.encode() for mark in _MARKS]

    def ours(parts: Any) -> Iterator[bytes]:
        return (part for part in filter(None, parts) if any(mark in part for mark in marks))

    for resource in ours(_Envelope.FromString(body).first):
        for scope in ours(_Envelope.FromString(resource).second):
            for span in ours(_Envelope.FromString(scope).second):
                # A larger one is another library's, with a prompt that speaks of tokenpace.
                if len(span) <= _MAX_SPAN:
                    yield Span.FromString(span)


def _json_spans(body: bytes) -> Iterator[Span]:
    if body.count(b"{") + body.count(b"[") > _MAX_JSON_PARTS:
        raise _too_large(f"it has over {_MAX_JSON_PARTS:,} objects and lists")

    def inside(message: Any, field: str) -> Any:
        """Protobuf's JSON allows a field's own name too."""
        return message.get(field) or message.get(field.replace("S", "_s")) or ()

    for resource in inside(json.loads(body), "resourceSpans"):
        for scope in inside(resource, "scopeSpans"):
            for fields in inside(scope, "spans"):
                # OTLP/JSON departs from protobuf's JSON only in its ids, which are hexadecimal and not base64.
                for key in ("traceId", "spanId", "parentSpanId"):
                    fields[key] = base64.b64encode(bytes.fromhex(fields.get(key) or "")).decode()
                if (span := json_format.ParseDict(fields, Span(), ignore_unknown_fields=True)).ByteSize() <= _MAX_SPAN:
                    yield span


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
