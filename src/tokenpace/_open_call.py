"""A call in flight, with its span and its sessions."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from . import _context
from ._clock import now
from ._core import names
from ._core.call import Call, CallRecord
from ._core.figures import Attributes
from ._core.reply import Request
from ._export.text import clean
from ._guard import guarded

if TYPE_CHECKING:
    from ._runtime import Runtime


class OpenCall:
    """It is published exactly once, however it ends."""

    def __init__(self, runtime: "Runtime", request: Request, start: float, server: Attributes) -> None:
        self.call = Call(request, start)
        self._first_server, self.server = dict(server), dict(server)
        """May be corrected until the call ends."""
        self.usage_hidden = False
        """Only tokenpace saw the token counts, so no other instrumentor can report them."""
        self.on_abandon: Callable[[], None] | None = None
        """Called first if exit or `uninstrument` ends the call."""
        self._runtime, self._membership = runtime, _context.join(runtime)
        model, membership = clean(request.model), self._membership
        known = {names.OPERATION: request.operation, names.MODEL: model, names.STREAM: request.stream, **server}
        self._recording = runtime.exporter.start(
            f"{request.operation} {model}",
            {**known, **membership.attributes},
            membership.labels,
            start,
            call=True,
            parent=membership.parent,
        )
        runtime.open_calls[id(self)] = self

    def finish(self, at: float, *, cancelled: bool = False) -> None:
        if self._take() and (record := self.call.ended(at, cancelled=cancelled)):
            if self._runtime.collecting():
                self._runtime.defer(lambda: self._publish(record))
            else:
                self._publish(record)

    def discard(self) -> None:
        """For what proves to be no call, such as a warm-up."""
        if self._take():
            self._recording.discard()
            self._membership.discard()

    @guarded
    def abandon(self) -> None:
        if on_abandon := self.on_abandon:
            guarded(on_abandon)()
        self.finish(now())

    def _take(self) -> bool:
        """True for one caller only, even of several threads."""
        self.on_abandon = None  # It is likely to refer back to this call.
        return self._runtime.open_calls.pop(id(self), None) is not None

    @guarded
    def _publish(self, record: CallRecord) -> None:
        try:
            corrected = self.server if self.server != self._first_server else {}
            found = {**corrected, **record.attributes}
            self._recording.end(record.ended, found, record.events, usage_hidden=self.usage_hidden)
        finally:
            self._membership.call_ended(self.call.request, record)
