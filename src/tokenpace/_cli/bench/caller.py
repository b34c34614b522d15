"""Makes one ordinary streamed call, and hands back what tokenpace measured of it."""

import asyncio
import json
import ssl
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

import httpx
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

import tokenpace

from ... import _options
from ..._core import names
from ..._telemetry import calllog
from ..._version import VERSION
from ..errors import UsageError
from . import apis, failures, prompts, targets
from .plan import Message, Target, Workload

_KEPT_BYTES = 64 * 1024
_KEEP_ALIVE = 90  # Longer than httpx's 5 s, or targets that take turns would connect anew for every call.


@dataclass
class Call:
    record: dict[str, Any]
    """Its line of the call log."""
    start: float
    first_token: float | None
    end: float
    """These three are the span's own times, in seconds."""
    reply: str = ""
    """Kept only where a conversation goes on."""
    problem: str = ""
    """Why it failed, for the terminal. It may quote the server, which may quote the prompt, so it is never saved."""

    @property
    def ok(self) -> bool:
        return self.record.get(names.OUTCOME) == "ok"


class _Spans(SpanProcessor):
    """Holds each call's span until the trial that made the call asks for it."""

    def __init__(self) -> None:
        self.by_parent: dict[int, ReadableSpan] = {}

    def on_end(self, span: ReadableSpan) -> None:
        if span.parent is not None and names.OUTCOME in (span.attributes or {}):
            self.by_parent[span.parent.span_id] = span


class Caller:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._spans = _Spans()
        # The OTEL_* variables are meant for the user's app. Here they must neither drop a call nor cut it short.
        limits = SpanLimits(max_span_attributes=1000, max_events=1000, max_span_attribute_length=1000)
        self._provider = TracerProvider(sampler=ALWAYS_ON, span_limits=limits, shutdown_on_exit=False)
        self._provider.add_span_processor(self._spans)
        self._tracer = self._provider.get_tracer(__name__)
        self._idle: dict[Target, list[httpx.AsyncClient]] = defaultdict(list)
        try:
            self._tls: ssl.SSLContext = httpx.create_ssl_context()
        except OSError as error:
            raise UsageError(f"cannot load the certificates that SSL_CERT_FILE names: {error}") from None

    async def __aenter__(self) -> "Caller":
        if _options.disabled():
            raise UsageError("nothing could be measured, as TOKENPACE_DISABLED or OTEL_SDK_DISABLED is set")
        try:
            tokenpace.instrument(
                tracer_provider=self._provider, meter_provider=NoOpMeterProvider(), request_usage=True, console=False
            )
        except ValueError as error:  # From a TOKENPACE_* variable.
            raise UsageError(str(error)) from None
        return self

    async def __aexit__(self, *_: object) -> None:
        for clients in self._idle.values():
            for client in clients:
                await client.aclose()
        tokenpace.uninstrument()

    async def call(self, target: Target, workload: Workload, messages: list[Message]) -> Call:
        content = json.dumps(apis.body(target, workload, messages)).encode()
        status, reply, error = 0, b"", None
        async with self._client(target) as client:
            with self._tracer.start_as_current_span("trial") as parent:
                try:
                    exchange = _exchange(client, target.url, content, whole=workload.turns > 1)
                    status, reply = await asyncio.wait_for(exchange, self._timeout)
                except (httpx.HTTPError, OSError, asyncio.TimeoutError) as raised:
                    error = raised
        span = self._spans.by_parent.pop(parent.get_span_context().span_id, None)
        if span is None:
            raise UsageError(f"tokenpace did not see the call to {target.endpoint}, so it cannot be measured")

        call = _measured(span)
        if isinstance(error, asyncio.TimeoutError):
            failures.fail(call.record, failures.TIMEOUT)
        elif call.ok:
            failures.check(call.record, prompts.fewest_tokens(messages))
        elif names.ERROR_TYPE not in call.record:
            failures.fail(call.record, type(error).__name__ if error else str(status))
        if not call.ok:
            call.problem = failures.explain(call.record, target, prompts.fewest_tokens(messages), status, reply, error)
        elif workload.turns > 1:
            call.reply = apis.reply_text(target.api, reply)
        return call

    @asynccontextmanager
    async def _client(self, target: Target) -> AsyncIterator[httpx.AsyncClient]:
        """One client for each call in flight: a shared pool does work for every connection on every request."""
        idle = self._idle[target]
        client = idle.pop() if idle else self._new_client(target)
        try:
            yield client
        finally:
            idle.append(client)

    def _new_client(self, target: Target) -> httpx.AsyncClient:
        try:
            return httpx.AsyncClient(
                headers={"content-type": "application/json", "user-agent": f"tokenpace/{VERSION}"}
                | apis.headers(target),
                verify=self._tls,
                timeout=httpx.Timeout(None, connect=20),
                limits=httpx.Limits(keepalive_expiry=_KEEP_ALIVE),
                trust_env=not targets.is_nearby(httpx.URL(target.url).host),
            )
        except (ImportError, ValueError, httpx.InvalidURL):
            raise UsageError("cannot use the proxy that HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names") from None


async def _exchange(client: httpx.AsyncClient, url: str, content: bytes, *, whole: bool) -> tuple[int, bytes]:
    """The status and the body. Unless `whole`, only as much is kept as may explain a failure."""
    kept = bytearray()
    async with client.stream("POST", url, content=content) as response:
        async for chunk in response.aiter_bytes():
            if whole or len(kept) < _KEPT_BYTES:
                kept += chunk
    return response.status_code, bytes(kept)


def _measured(span: ReadableSpan) -> Call:
    start, end = (span.start_time or 0) / 1e9, (span.end_time or 0) / 1e9
    events = {event.name: event.timestamp / 1e9 for event in span.events}
    record = calllog.entry(span.attributes or {}, datetime.fromtimestamp(start, timezone.utc))
    return Call(record, start, events.get("tokenpace.first_token"), events.get("tokenpace.end", end))
