"""`measure`: the same figures for a model that has no connection to watch."""

import operator
from types import TracebackType
from typing import TYPE_CHECKING, Any

from .. import _runtime
from .._clock import now
from .._core import names
from .._core.bounds import Bounds, exactly
from .._core.reply import Content, Frame, Reply, Request
from .._export.text import clean
from .._guard import Ignoring, guarded, warn_once

if TYPE_CHECKING:
    from .._open_call import OpenCall

_ANSWER, _REASONING, _WHOLE = Frame(Content.TEXT, 1, 0), Frame(Content.REASONING, 1, 0), Frame(Content.NONE, 0, 0)


class measure:
    """Measures one call to a model in the process or over gRPC, as a block or from `start` to `end` or `cancel`.

    Times are those at which the app calls `token`, so a slow loop round it reads as a slow model.
    A call without `token` is one that does not stream. With `count_tokens`, each `token` is exactly one token.
    """

    _open: "OpenCall | None" = None

    def __init__(self, model: str, *, provider: str, count_tokens: bool = False) -> None:
        self._model, self._provider, self._count_tokens = model, provider, count_tokens
        self._reply = Reply()
        self._tokens = self._reasoning_tokens = 0
        self._last_token = 0.0

    def __enter__(self) -> "measure":
        return self.start()

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.end(error)

    async def __aenter__(self) -> "measure":
        return self.start()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.end(error)

    def __del__(self) -> None:
        """A handler that never ran must not keep the call, and its session, open."""
        if self._open:
            guarded(self._finish)(forgotten=True)

    def start(self) -> "measure":
        """Starts the clock. The call takes the labels and sessions that hold here, wherever it ends."""
        self.cancel()
        self._start()
        return self

    @guarded
    def token(self, *, reasoning: bool = False) -> None:
        """Says that a piece of output has just arrived."""
        if opened := self._open:
            at, frame = now(), _REASONING if reasoning else _ANSWER
            opened.call.arrived(frame, exactly(at))
            opened.call.read(frame.content, at)
            self._reply.streamed = True
            self._tokens, self._last_token = self._tokens + 1, at
            if reasoning:
                self._reply.reasoning_streamed = True
                self._reasoning_tokens += 1

    def usage(
        self,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cached_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        **unknown: object,
    ) -> None:
        """Gives the model's own counts. Input includes the cached tokens, and output includes reasoning."""
        counts = {
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "cached_tokens": cached_tokens,
            "reasoning_tokens": reasoning_tokens,
        }
        if unknown:
            warn_once("usage names", f"usage() ignores {', '.join(unknown)}. It takes {', '.join(counts)}.")
        for name, given in counts.items():
            if (count := _as_count(given)) is not None:
                setattr(self._reply, name, count)
            elif given is not None:
                shown = repr(given[:40]) if isinstance(given, str) else f"this {type(given).__name__}"
                warn_once(f"usage {name}", f"usage() ignores {name}, as {shown} is no count of tokens.")

    @guarded
    def end(self, error: BaseException | str | None = None) -> None:
        """Ends the call, as failed if `error` is an exception or an error code. Only the first ending counts."""
        if error is None:
            self._finish(complete=True)
        elif isinstance(error, Exception):
            self._finish(error=type(error).__name__)
        elif isinstance(error, BaseException):  # Such as asyncio's CancelledError.
            self._finish()
        else:
            self._finish(error=clean(error))

    @guarded
    def cancel(self) -> None:
        """Ends the call as one that the app gave up."""
        self._finish()

    @guarded
    def _start(self) -> None:
        self._reply, self._tokens, self._reasoning_tokens = Reply(), 0, 0
        if runtime := _runtime.current:
            request = Request("chat", clean(self._model), stream=True)
            if opened := runtime.open_call(request, now(), {names.PROVIDER: clean(self._provider)}):
                opened.call.dispatched(now())
                opened.call.responded(self._reply)
                self._open, self._last_token = opened, opened.call.start

    def _finish(self, *, complete: bool = False, error: str | None = None, forgotten: bool = False) -> None:
        at, reply = now(), self._reply
        opened, self._open = self._open, None
        if not opened:
            return
        if self._count_tokens and self._tokens and reply.output_tokens is None:
            reply.output_tokens = self._tokens
            reply.reasoning_tokens = reply.reasoning_tokens or self._reasoning_tokens or None
        if complete and not reply.streamed:
            opened.call.request = opened.call.request._replace(stream=False)
            opened.call.arrived(_WHOLE, exactly(at))
        reply.finished = complete
        # Nobody was listening to a forgotten call, so its last silence may not be the model's.
        opened.call.attempt_ended(Bounds(self._last_token if forgotten else at, at), exhausted=complete, error=error)
        opened.finish(at)


def _as_count(value: Any) -> int | None:
    with Ignoring(Exception):  # Arrays and tensors refuse in ways of their own.
        if not isinstance(value, bool) and 0 <= (count := operator.index(value)) < 2**63:
            return count
    return None
