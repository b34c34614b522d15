"""Makes one ordinary streamed call, and hands back what tokenpace measured of it."""

import asyncio
import contextlib
import gc
import json
import os
import re
import sys
import time
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, NamedTuple

import aiohttp
import httpx
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from yarl import URL

import tokenpace

from ..._core import catalog, names
from ..._export import calllog
from .. import measuring
from ..errors import UsageError
from . import apis, failures, prompts
from .plan import Prompt, Target, Workload

_KEPT_BYTES = 16 * 1024
_KEEP_ALIVE = 90  # Longer than aiohttp's 15 s, or targets that take turns would connect anew for every call.
_READS_PER_SECOND = 2000  # For all streams together. tokenpace dates a token by its arrival, however late it is read.
_LONGEST_PAUSE = 0.25
_ALLOCATIONS_PER_COLLECTION = 1_000_000
_TOKEN = re.compile(rb'"(?:content|text|delta|thinking|reasoning|reasoning_content)": ?"[^"]')


class CallOrder(NamedTuple):
    target: Target
    body: bytes
    expected: failures.Expected
    keep_reply: bool

    @classmethod
    def of(cls, target: Target, workload: Workload, prompt: Prompt) -> "CallOrder":
        body = apis.body(target, workload, prompt)
        expected = failures.Expected(prompts.fewest_tokens(prompt.messages), apis.most_output_tokens(body, prompt))
        return cls(target, json.dumps(body).encode(), expected, keep_reply=workload.turns > 1)


@dataclass
class MeasuredCall:
    record: dict[str, Any]
    """Its line of the call log."""
    start: float
    end: float
    """The span's own times, in seconds."""
    reply: str = ""
    """Kept only where a conversation goes on."""
    problem: str = ""
    """Why it failed, for the terminal. It may quote the server, which may quote the prompt, so it is never saved."""

    @property
    def ok(self) -> bool:
        return self.record.get(names.OUTCOME) == "ok"

    @property
    def first_token(self) -> float | None:
        wait = self.record.get(catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.name)
        return None if wait is None else self.start + wait


@dataclass
class _Transfer:
    request: CallOrder
    status: int = 0
    body: bytearray = field(default_factory=bytearray)
    """Unless the reply is wanted, only its end, which may explain a failure."""
    error: Exception | None = None


class _Spans(SpanProcessor):
    """Holds each call's span until the trial that made the call asks for it."""

    def __init__(self) -> None:
        self.by_parent: dict[int, ReadableSpan] = {}

    def on_end(self, span: ReadableSpan) -> None:
        if span.parent is not None and names.OUTCOME in (span.attributes or {}):
            self.by_parent[span.parent.span_id] = span


class Caller:
    """Makes calls from this process."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._spans = _Spans()
        # The OTEL_* variables are meant for the user's app. Here they must neither drop a call nor cut it short.
        limits = SpanLimits(max_span_attributes=1000, max_events=1000, max_span_attribute_length=1000)
        self._provider = TracerProvider(sampler=ALWAYS_ON, span_limits=limits, shutdown_on_exit=False)
        self._provider.add_span_processor(self._spans)
        self._tracer = self._provider.get_tracer(__name__)
        self._in_flight = 0
        try:
            self._tls = httpx.create_ssl_context()
        except OSError as error:
            raise UsageError(f"cannot load the certificates that SSL_CERT_FILE names: {error}") from None

    async def __aenter__(self) -> "Caller":
        measuring.check()
        measuring.start(self._provider, NoOpMeterProvider())
        _allow_many_connections()
        # A full garbage collection holds the GIL for about a tenth of a second, in which no token can be timed.
        self._usual_thresholds = gc.get_threshold()
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        self._kept_connections = self._session(keepalive_timeout=_KEEP_ALIVE)
        self._new_connections = self._session(force_close=True)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._kept_connections.close()
        await self._new_connections.close()
        tokenpace.uninstrument()
        gc.set_threshold(*self._usual_thresholds)

    def _session(self, **keeping: Any) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls, **keeping),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=20),
            cookie_jar=aiohttp.DummyCookieJar(),  # A load balancer's cookie would send every user to one server.
        )

    def cpu_times(self) -> dict[int, float]:
        """The seconds of CPU that each calling process has used so far, by its id."""
        return {os.getpid(): time.process_time()}

    async def call(self, request: CallOrder) -> MeasuredCall:
        call, transfer = await self._send(self._kept_connections, request)
        if _met_closed_connection(call, transfer):
            call, transfer = await self._send(self._new_connections, request)

        record, status, error = call.record, transfer.status, transfer.error
        if error and status < 300:
            failures.note_error(record, error)
        elif call.ok:
            failures.check(record, request.expected)
        elif names.ERROR_TYPE not in record:
            failures.fail(record, str(status))
        if not call.ok:
            body = bytes(transfer.body)
            call.problem = failures.explain(record, request.target, request.expected, status, body, error)
        elif request.keep_reply:
            call.reply = apis.reply_text(request.target.api, bytes(transfer.body))
        return call

    async def _send(self, session: aiohttp.ClientSession, request: CallOrder) -> tuple[MeasuredCall, _Transfer]:
        transfer = _Transfer(request)
        with self._tracer.start_as_current_span("trial") as parent:
            self._in_flight += 1
            try:
                await asyncio.wait_for(self._stream(session, transfer), self._timeout)
            except (aiohttp.ClientError, OSError, asyncio.TimeoutError) as error:
                transfer.error = error
            finally:
                self._in_flight -= 1
        span = self._spans.by_parent.pop(parent.get_span_context().span_id, None)
        if span is None:
            raise UsageError(f"tokenpace did not see the call to {request.target.endpoint}, so it cannot be measured")
        start, end = (span.start_time or 0) / 1e9, (span.end_time or 0) / 1e9
        record = calllog.entry(span.attributes or {}, datetime.fromtimestamp(start, timezone.utc))
        return MeasuredCall(record, start, end), transfer

    async def _stream(self, session: aiohttp.ClientSession, transfer: _Transfer) -> None:
        """Reads the first token and the end at once, as a user waits for those, and the frames between in batches."""
        target, body = transfer.request.target, transfer.request.body
        url, headers = URL(target.url, encoded=True), apis.headers(target)
        async with session.post(url, data=body, headers=headers, proxy=target.proxy, allow_redirects=False) as response:
            transfer.status = response.status
            ended = asyncio.get_running_loop().create_future()
            response.content.on_eof(lambda: ended.set_result(None))
            flowing = False
            while data := await response.content.readany():
                transfer.body += data
                if not transfer.request.keep_reply:
                    del transfer.body[:-_KEPT_BYTES]
                flowing = flowing or bool(_TOKEN.search(data))
                if flowing and not ended.done():
                    await asyncio.wait([ended], timeout=min(self._in_flight / _READS_PER_SECOND, _LONGEST_PAUSE))


def _met_closed_connection(call: MeasuredCall, transfer: _Transfer) -> bool:
    """Whether a request went down a kept connection just as the server closed it, and so was never a call.

    llama.cpp closes after each stream without saying so, and on a busy machine the next request wins the race.
    """
    dropped = transfer.error is not None and failures.cause_of(transfer.error) == failures.BROKEN
    kept = call.record.get(names.NEW_CONNECTION) is False
    return dropped and kept and not transfer.status and call.end - call.start < 1


def _allow_many_connections() -> None:
    """The usual soft limit on open files, 256 on macOS, would pass for a server that refuses connections."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
