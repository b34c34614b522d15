"""The adapter for urllib3-future, which niquests installs in urllib3's place. It does not use http.client.

Its pools are urllib3's, so that adapter sends the request. This one taps the function through which a response reads
its body. The library parses ahead of that function and may share a connection, so arrivals are dated by the heartbeat.
"""

import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from .._clock import now
from .._clock.link import Link
from .._guard import guarded, let_signals_through
from .attempt import Attempt
from .body import AnyBody
from .http_client_body import Tap
from .patch import Args, Keywords, Patch
from .scope import outbound

Piece = tuple[list[bytes], bool, Any]
"""Some of the body, whether that was its end, and its trailers."""

_SOURCE = "_LowLevelResponse__internal_read_st"
_PIECE = 65_536


def get_response(wrapped: Callable[..., Any], connection: Any, args: Args, kwargs: Keywords) -> Any:
    tap = (found := outbound()) and found.connection
    if not (isinstance(tap, Tap) and tap.reads_response and tap.connection() is connection):
        return wrapped(*args, **kwargs)
    sharing = _note_sent(tap.attempt, connection)
    response = wrapped(*args, **kwargs)
    if sharing and not tap.attempt.status:  # It calls itself after an interim response.
        _measure(response, tap.attempt, sharing)
    return response


class _Sharing:
    """Whether an HTTP/2 or HTTP/3 connection has been seen to carry another request alongside this one."""

    def __init__(self, connection: Any) -> None:
        self._connection, self._was_shared = weakref.ref(connection), False

    def __call__(self) -> bool:
        if connection := self._connection():
            self._was_shared |= len(connection._promises) + len(connection._pending_responses) > 1
        return self._was_shared


@guarded
def _note_sent(attempt: Attempt, connection: Any) -> _Sharing:
    attempt.connected(Link(is_shared=(sharing := _Sharing(connection))))
    attempt.sent()
    return sharing


@guarded
def _measure(response: Any, attempt: Attempt, sharing: _Sharing) -> None:
    headers, source = response.msg, getattr(response, _SOURCE)
    if not (body := attempt.responded(response.status, headers, headers.get("content-encoding", ""))):
        return
    if source:
        reader = _Reader(response, body, sharing)
        response.length = None if body.edits else response.length
        for name in body.untrue_headers:
            headers.discard(name)
        reader.read_ahead(attempt.wants_preview)
    else:
        body.exhausted()
    attempt.is_refused()  # Now, as urllib3 may try again by itself.


class _Reader:
    def __init__(self, response: Any, body: AnyBody, sharing: _Sharing) -> None:
        self._response, self._body, self._sharing = response, body, sharing
        self._source = getattr(response, _SOURCE)
        self._ahead: deque[Piece | Exception] = deque()
        self._passed = 0
        setattr(response, _SOURCE, self._take)
        response._stream_refill, response._read, response.close = self._take, self._read, self._close

    def __del__(self) -> None:
        self._body.dropped()

    def read_ahead(self, wanted: Callable[[], object]) -> None:
        try:
            while wanted():
                self._ahead.append(self._next(_PIECE, self._response._stream_id))
        except Exception as error:
            let_signals_through(error)
            self._ahead.append(error)

    def _read(self, *args: Any, **kwargs: Any) -> Any:
        data = type(self._response)._read(self._response, *args, **kwargs)
        if self._body.awaits_delivery:
            self._body.delivered(self._passed - self._response.data_in_count)
        return data

    def _close(self) -> None:
        self._body.closed()
        type(self._response).close(self._response)

    def _take(self, size: int | None, stream: int | None) -> Piece:
        """With no `size`, the source would return only at the body's end, which hides when its pieces came."""
        chunks: list[bytes] = []
        while True:
            piece = self._ahead.popleft() if self._ahead else self._next(_PIECE if size is None else size, stream)
            if isinstance(piece, Exception):
                raise piece
            chunks += piece[0]
            if piece[1] or (chunks and size is not None):
                self._passed += sum(map(len, chunks))
                return chunks, piece[1], piece[2]

    def _next(self, size: int, stream: int | None) -> Piece:
        body = self._body
        body.began = now()
        self._sharing()
        try:
            chunks, is_last, trailers = self._source(size, stream)
        except BaseException as error:
            if not ((held := body.closed(error)) and isinstance(error, Exception)):
                raise
            self._ahead.append(error)
            return [held], False, None
        passed = body.feed(b"".join(chunks)) + (body.exhausted() if is_last else b"")
        return [passed] if passed else [], is_last, trailers


_PATCHES = (Patch("HfaceBackend", "getresponse", get_response, needs=("_promises", "_pending_responses")),)
PATCHES = {"urllib3.backend.hface": _PATCHES, "urllib3_future.backend.hface": _PATCHES}
