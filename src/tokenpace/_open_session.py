"""A session in progress, with its span and its calls, and the part of it that the app is handed."""

import collections
import contextlib
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.context import Context

from ._clock import now
from ._clock.stalls import StallWatch
from ._core import catalog, names
from ._core.call import Call, CallRecord
from ._core.figures import Attributes
from ._core.session_wait import is_output
from ._core.sessions import SessionTally
from ._export.exporter import Ended, Exporter, Recording
from ._guard import guarded, warn_once

KEPT_CALLS = 1000

Labels = Mapping[str, str | None]
"""Those of one block. None removes the label of an outer block."""


def merge(blocks: Iterable[Labels]) -> dict[str, str]:
    labels = {name: value for block in blocks for name, value in block.items()}
    return {name: value for name, value in labels.items() if value is not None}


class Session:
    """What `with tokenpace.session(...)` and `tokenpace.current_session()` give."""

    def __init__(self) -> None:
        self._answered: float | None = None
        self._calls: collections.deque[Ended] = collections.deque(maxlen=KEPT_CALLS)
        self._ended: Ended | None = None

    def answered(self) -> None:
        """Says that the user has the start of the answer now, which ends the session's wait. The first time counts."""
        if self._answered is None:
            self._answered = now()

    @property
    def calls(self) -> list[dict[str, Any]]:
        """The newest 1,000 finished calls as the log's dicts, in the order in which they ended."""
        return [call.as_dict() for call in self._calls.copy()]

    @property
    def figures(self) -> dict[str, Any] | None:
        """The session's own dict, as the log has it. None until the session has ended."""
        return self._ended.as_dict() if self._ended else None


class OpenSession:
    """It is over, and is published, once its block has been left and its calls have ended."""

    def __init__(
        self,
        name: str,
        labels: Sequence[Labels],
        outer: Sequence["OpenSession"],
        *,
        conversation: str | None = None,
    ) -> None:
        """`labels` and `outer` are those of the blocks round it, outermost first."""
        self.name, self.handle = name, Session()
        self.left = False
        self.sees_output = False
        """Whether all that the session gives its user passes through `output`."""
        self.outer_trace = otel_context.get_current()
        """OpenTelemetry's context from before the session."""
        self._labels, self._outer, self._conversation = labels, outer, conversation
        self._start = self._latest = now()
        self._stalls = StallWatch()
        self._process = os.getpid()
        self._own_lock = threading.RLock()  # The garbage collector may end a call while its thread holds this.
        self._outcome, self._error = "ok", ""
        self._inner: set[OpenSession] = set()
        """The open sessions directly inside this one."""
        # From `begin` on. Most web requests never get that far.
        self._exporter: Exporter | None = None
        self._tally: SessionTally
        self._recording: Recording | None = None
        self._known: Attributes = {}

    @property
    def _lock(self) -> contextlib.AbstractContextManager[object]:
        """A forked child may have inherited it locked, and needs none: the session is its parent's to record."""
        return self._own_lock if self._process == os.getpid() else contextlib.nullcontext()

    @property
    def over(self) -> bool:
        return self.left and not (self._exporter and self._tally.open_calls)

    @property
    def span(self) -> trace.Span:
        return self._recording.span if self._recording else trace.INVALID_SPAN

    def begin(self, exporter: Exporter) -> bool:
        """Starts the span, unless it has been. False if the session is over."""
        with self._lock:
            if self._exporter is None and not self.over:
                self._outer = [each for each in self._outer if each.begin(exporter)]
                self._tally = SessionTally(self._start)
                self._exporter, parent = exporter, None
                if self._outer:
                    around = self._outer[-1]
                    self._known, parent = around.passed_on(), around.as_parent()
                    around._inner.add(self)
                self._known[names.SESSION] = self.name
                if self._conversation is not None:
                    self._known[names.CONVERSATION] = self._conversation
                self._recording = exporter.start(
                    self.name, self._known, merge(self._labels), self._start, call=False, parent=self._parent(parent)
                )
            return not self.over

    def admit(self, exporter: Exporter, call: Call) -> bool:
        """Counts a call in, unless it comes too late."""
        with self._lock:
            if self.begin(exporter):
                self._tally.open(call)
                return True
        self._warn_of_late_call()
        return False

    def passed_on(self) -> Attributes:
        """The attributes of what starts inside."""
        found = {**self._known, names.SESSION: self.name}
        if self._recording:
            found[names.SESSION_SPAN_ID] = self._recording.span_id
        return found

    def as_parent(self) -> Context | None:
        """The parent of a span that starts inside, if not the current span.

        A span that the app has opened since the session began stays the parent. A pool's thread has no current span.
        """
        current = trace.get_current_span()
        is_ours = current is trace.INVALID_SPAN or current is trace.get_current_span(self.outer_trace)
        return trace.set_span_in_context(self.span) if is_ours else None

    @guarded
    def output(self, chunk: object) -> None:
        """The user is about to be given `chunk`."""
        for inner in tuple(self._inner):
            if not inner.sees_output:
                inner.output(chunk)
        if self._exporter and self._tally.awaits_output and is_output(chunk):
            with self._lock:
                self._tally.output(now())

    def lost_race(self, call: Call, record: CallRecord) -> bool:
        with self._lock:
            return self._tally.lost_race(call, record)

    def call_ended(self, call: Call, record: CallRecord, ended: Ended | None, *, lost_race: bool) -> None:
        """`ended` is None if the call could not be published."""
        with self._lock:
            if ended:
                self.handle._calls.append(ended)
            self._tally.close(call, record, lost_race=lost_race)
            self._latest = max(self._latest, record.ended)
            self._end_if_over()

    def call_discarded(self, call: Call) -> None:
        with self._lock:
            self._tally.discard(call)
            self._end_if_over()

    @guarded
    def leave(self, outcome: str = "ok", error: str = "") -> None:
        """Says that the block has ended. Only the first time counts."""
        with self._lock:
            if not self.left:
                self.left, self._outcome, self._error, self._latest = True, outcome, error, now()
                self._stalls.note(self._latest)
                self._on_leaving()
                self._end_if_over()

    def _on_leaving(self) -> None:
        """For a kind of session that has more to do then."""

    def _parent(self, of_outer_session: Context | None) -> Context | None:
        """The parent of the session's own span. None stands for the current span."""
        return of_outer_session

    def _warn_of_late_call(self) -> None:
        warn_once(
            "late call",
            f"a call started after its session {self.name!r} had ended, so it is not part of it. In a web app, "
            "tokenpace.ASGIMiddleware or WSGIMiddleware keeps a session open until the response has been sent.",
        )

    def _end_if_over(self) -> None:
        if self.over:
            self._stalls.note(self._latest)
            self._stalls.stop()
            if self._outer:
                self._outer[-1]._inner.discard(self)
            if self._exporter and self._process == os.getpid():
                self._exporter.outside_collection(self._publish)

    def _describe(self) -> Attributes | None:
        """None if there is nothing to record."""
        found = self._tally.describe(self._latest, self._outcome, self.handle._answered, sees_output=self.sees_output)
        if (blocked := self._stalls.seconds) is not None:
            found[catalog.SESSION_BLOCKED_TIME.name] = min(blocked, found[catalog.SESSION_DURATION.name])
        if self._error:
            found[names.ERROR_TYPE] = self._error
        return found

    @guarded
    def _publish(self) -> None:
        if self._recording and (found := self._describe()):
            self.handle._ended = self._recording.end(min(self._latest, self._tally.cutoff), found)


def ending(error: BaseException | None) -> tuple[str, str]:
    """The outcome of a block that raised `error`, and its `error.type`."""
    if isinstance(error, Exception):
        return "error", type(error).__name__
    return "cancelled" if error else "ok", ""
