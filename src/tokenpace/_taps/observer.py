"""Watches one attempt with the clock, the heartbeat and the kernel, and writes its times into the `Attempt`."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from .._core.arrival import Arrivals, Bounds, refutes
from .._core.timeline import Attempt
from .._guard import guarded
from . import kernel
from .pulse import NEVER, Pulse, ThreadPulse

_SAMPLE_EVERY, _SAMPLE_WHILE_LAGGING = 0.04, 0.01
_JUST_SAMPLED = 0.001
_CHUNK_FRAMING, _TLS_FRAMING = 6, 22


class Observer:
    def __init__(self, attempt: Attempt, pulse: Pulse) -> None:
        self._attempt, self._pulse = attempt, pulse
        self.began = attempt.dispatch
        """When the app began the read that is under way."""
        self.arrivals = Arrivals(attempt.dispatch)
        self.next_sample = NEVER
        self.is_shared: Callable[[], bool] | None = None
        """For HTTP/2: says whether the connection has carried another stream alongside this one."""
        self.is_dispatched = self.is_sent = self._widened = False
        self._socket: Any = None
        self._sampled = 0.0
        pulse.watch(self)
        self._lost = pulse.lost(attempt.dispatch)

    def dispatched(self, *, new_connection: bool) -> None:
        if new_connection or not self.is_dispatched:
            self._attempt.new_connection = new_connection
        if not self.is_dispatched:
            self.is_dispatched = True
            self._attempt.dispatch = self.began = now = perf_counter()
            self.arrivals.dispatched(now)
            self._lost = self._pulse.lost(now)

    @guarded
    def sent(self) -> None:
        self.is_sent, self.began = True, perf_counter()
        self.written()
        if kernel.AVAILABLE:
            self._pulse.relax(self)

    @guarded
    def written(self) -> None:
        """A client that goes on writing the request after `sent` says with this when it has finished."""
        now = perf_counter()
        held_up = self._pulse.lost(now) - self._lost + self._pulse.sluggishness()
        self._attempt.dispatch_doubt = max(min(held_up, now - self._attempt.dispatch), 0.0)

    @guarded
    def use_socket(self, connection: Any, *, encrypted: bool) -> None:
        self._socket = connection
        self.arrivals.framing = _CHUNK_FRAMING + encrypted * _TLS_FRAMING

    @guarded
    def socket_done(self) -> None:
        """For a client that reads ahead: it has the whole reply, and the connection may now serve another."""
        self._sample(final=True)
        self._socket = None

    @guarded
    def headers_read(self, now: float) -> None:
        self.read(now, 0, False)
        self._sample()
        self.began = now
        if not self._sampled:
            self._pulse.watch(self)  # Closely again, as the kernel will not help.

    def reading(self) -> None:
        """The app is about to read. This runs for every frame, so it does without the guard's extra call."""
        self.began = now = perf_counter()
        if now >= self.next_sample:
            self._sample()
            self.began = perf_counter()

    def is_waiting_since(self, when: float) -> bool:
        return when >= self.began >= self.arrivals.returned

    def read(self, returned: float, size: int, frame: bool) -> None:
        began, pulse = self.began, self._pulse
        if pulse.proven < began:
            self.arrivals.read(began, returned, 0.0, size, frame)
        else:
            self.arrivals.read(began, returned, self._proof(returned), size, frame)
            self.next_sample = max(self.next_sample, self.arrivals.needs_no_sample_until(size))
        if returned >= pulse.early:
            pulse.beat_before(returned + (returned - began))

    def _proof(self, returned: float) -> float:
        """The heartbeat's, unless the kernel shows that this thread alone was held up, with its data at hand."""
        proven = min(self._pulse.proven, returned)
        sample = kernel.sample(self._socket) if self._socket and isinstance(self._pulse, ThreadPulse) else None
        return 0.0 if sample and refutes(sample, proven) else proven

    def date(self, *, frame: bool, last: bool) -> None:
        """Dates what the last read has added to the reply. `last`: if it held a `frame`, that may be the end."""
        attempt, arrivals, reply = self._attempt, self.arrivals, self._attempt.reply
        if attempt.first_answer:
            is_dated = arrivals.has_fresh_end()
        else:  # Before the first token a sample serves later too, for a frame that waits in the client's own buffer.
            is_dated = arrivals.is_prompt() and (reply.first_token or arrivals.returned - self._sampled < _JUST_SAMPLED)
        if not is_dated:
            self._sample()
        if frame and self.is_shared and self.is_shared():
            attempt.shared_connection = True
        if reply.first_token and not attempt.first_token:
            attempt.first_token = self._checked(arrivals.first_token(reply.opening_bytes))
            attempt.first_token_read = arrivals.returned
        if reply.first_answer and not attempt.first_answer:
            attempt.first_answer = self._checked(arrivals.bounds())
            if self._socket:
                self._pulse.relax(self)
        if frame and last:
            attempt.end = self._checked(arrivals.end_bounds())

    def _checked(self, bounds: Bounds) -> Bounds:
        # On a shared connection a read can wait for another stream's, with its own data at hand.
        return bounds._replace(earliest=self._attempt.dispatch) if self._attempt.shared_connection else bounds

    @guarded
    def _sample(self, *, final: bool = False) -> None:
        self.next_sample = NEVER
        sample = kernel.sample(self._socket) if self._socket else None
        if sample is None:
            self._socket = None
            return
        self.arrivals.sample(sample, final)
        lagging = not final and self.arrivals.lagging(sample)
        if lagging and not self._widened:
            self._widened = True
            kernel.widen(self._socket)
        self._sampled = sample.at
        is_flowing = sample.at - sample.last_data < _SAMPLE_EVERY
        self.next_sample = sample.at + (_SAMPLE_WHILE_LAGGING if lagging and is_flowing else _SAMPLE_EVERY)

    @guarded
    def stop(self) -> None:
        """The connection may be another call's from now on."""
        self._socket, self.next_sample = None, NEVER
        self._pulse.release(self)
        if self._attempt.outcome is None:
            proven = self._pulse.proven if self._pulse.proven >= self.began > self.arrivals.returned else 0.0
            self._attempt.last_waited = max(proven, self.arrivals.bounds().earliest)

    def sum_up(self, inflation: float | None) -> None:
        attempt = self._attempt
        if attempt.end and not attempt.shared_connection:
            attempt.longest_pause = self.arrivals.longest_pause()
            attempt.buffered = self.arrivals.buffered(attempt.end.latest, attempt.reply.closing_bytes, inflation)
