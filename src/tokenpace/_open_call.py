"""A call in flight, with its span and its sessions."""

from collections.abc import Callable

from . import _context
from ._clock import now
from ._core import names
from ._core.call import Call, CallRecord
from ._core.figures import Attributes
from ._core.recent import RecentCalls
from ._core.reply import Request
from ._export.exporter import Exporter
from ._export.text import clean
from ._guard import guarded
from ._open_session import merge


class OpenCall:
    """Adapters report events to its `call`, and then `finish` it. It is published exactly once, however it ends."""

    def __init__(
        self,
        exporter: Exporter,
        open_calls: dict[int, "OpenCall"],
        recent: RecentCalls,
        request: Request,
        start: float,
        server: Attributes,
    ) -> None:
        """It stands in `open_calls` until it ends, and in `recent` afterwards."""
        self.call = Call(request, start)
        self._first_server, self.server = dict(server), dict(server)
        """May be corrected until the call ends."""
        self.usage_hidden = False
        """Only tokenpace saw the token counts, so no other instrumentor can report them."""
        self.on_abandon: Callable[[], None] | None = None
        """Called first if exit or `uninstrument` ends the call."""
        self._exporter, self._open_calls, self._recent = exporter, open_calls, recent

        blocks, model, parent = _context.entries(), clean(request.model), None
        known = {names.OPERATION: request.operation, names.MODEL: model, names.STREAM: request.stream, **server}
        self._sessions = [each for each in _context.sessions_in(blocks) if each.admit(exporter, self.call)]
        if self._sessions:
            known |= self._sessions[-1].passed_on()
            parent = self._sessions[-1].as_parent()
        self._labels = merge(_context.labels_in(blocks))  # Only now, as a web request finds its route in `admit`.
        name = f"{request.operation} {model}"
        self._recording = exporter.start(name, known, self._labels, start, call=True, parent=parent)
        open_calls[id(self)] = self

    def finish(self, at: float, *, cancelled: bool = False) -> None:
        if self._take() and (record := self.call.ended(at, cancelled=cancelled)):
            self._exporter.outside_collection(lambda: self._publish(record))

    def discard(self) -> None:
        """For what proves to be no call, such as a warm-up."""
        if self._take():
            self._recording.discard()
            for session in reversed(self._sessions):
                session.call_discarded(self.call)

    @guarded
    def abandon(self) -> None:
        if on_abandon := self.on_abandon:
            guarded(on_abandon)()
        self.finish(now())

    def _take(self) -> bool:
        """True for one caller only, even of several threads."""
        self.on_abandon = None  # It is likely to refer back to this call.
        return self._open_calls.pop(id(self), None) is not None

    @guarded
    def _publish(self, record: CallRecord) -> None:
        ended, lost_race = None, False
        try:
            corrected = self.server if self.server != self._first_server else {}
            found = {**corrected, **record.attributes}
            lost_race = any(session.lost_race(self.call, record) for session in self._sessions)
            if lost_race and names.WAIT_OUTCOME in found:
                found[names.WAIT_OUTCOME] = "interrupted"
            ended = self._recording.end(record.ended, found, record.events, usage_hidden=self.usage_hidden)
            self._recent.add(record.ended, ended.attributes, self._labels, lost_race=lost_race)
        finally:
            for session in reversed(self._sessions):
                session.call_ended(self.call, record, ended, lost_race=lost_race)
