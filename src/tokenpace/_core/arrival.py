"""When did a frame reach this machine? Turns observations of one reply into an earliest and a latest time.

The time of the app's read is late whenever the app is slower than the model, so these rules stand in for it:

- A frame arrived no later than the read that returned it, or than the kernel's stamp of the data that held it.
- It arrived no earlier than the last moment at which a read is proven to have been waiting on an empty connection.
  A read that merely took long proves nothing, as a blocked event loop or a held GIL has the same effect. The proof
  comes from a heartbeat.
- The last frame is the last data on the connection, so the kernel's stamp is its exact time, whatever the app did.
- Once the receive buffer may have filled, the sender was held up, and nothing later says when it was ready.
"""

from typing import NamedTuple

TOLERANCE = 0.05
"""A figure is withheld when its doubt is over both this many seconds and this share of it."""

INSTANT = 0.0002
"""A read that returns sooner had its data at hand."""

_COARSE = 0.01  # The kernel counts in ticks of up to this long.
_TRAILER = 64  # Bytes that may come long after the last frame: a chunked body's terminator, a TLS alert.
_USABLE = 0.4  # Of a receive buffer's nominal size, the share that is sure to be left for data.
_USUAL_BUFFER = 131_072  # Assumed where the kernel tells nothing.
_SIP = 16_384  # Far less than that share.
_FEW = 16
_WAITED = 0.002  # A read that takes longer seems to have waited.
_TOGETHER = 0.01  # Frames that come within this time came together.
_BURST_ENDS = 16
_USUAL_CLOSING = 1024
_BUFFERED = 0.2


def trusted(value: float, doubt: float) -> bool:
    return doubt <= TOLERANCE or doubt <= TOLERANCE * (value - doubt)


def refutes(sample: "Sample", proven: float) -> bool:
    """Whether a read that has returned cannot have been waiting at `proven`, as nothing has arrived since."""
    return sample.last_data < proven - _COARSE


class Bounds(NamedTuple):
    earliest: float
    latest: float
    cause: str = "busy_process"
    """What is to blame if the two lie far apart."""

    @property
    def doubt(self) -> float:
        return self.latest - self.earliest


class Sample(NamedTuple):
    """The kernel's view of a connection. Byte counts are those on the wire, over the connection's whole life."""

    at: float
    last_data: float
    received: int
    unread: int
    capacity: int
    memory: int
    """What the unread data takes of `capacity`, with the kernel's own overhead."""


class Arrivals:
    def __init__(self, dispatched: float) -> None:
        self.framing = 0  # About how many bytes the wire adds to each read.
        self.bytes = self.reads = self._bytes_at_sample = self._bytes_at_floor = 0
        self._reading = 0.0  # Time inside reads since the floor. The rest was the app's.
        self._filled = False

        self._sample: Sample | None = None  # The newest.
        self._ceiling: Sample | None = None  # The oldest that covers all that has left the kernel.
        self._growth: Sample | None = None  # The newest that brought more than a trailer,
        self._growth_is_exact = False  # and whether the sender had been free until then.
        self._sealed = False

        self._first_token = 0.0
        self._opening = 0
        self._in_burst = False  # Until a wait is proven, frames may have come together with the first token.
        self._burst_ends: list[tuple[int, float]] = []  # Bytes read, and when, each time that it seemed to be over.
        self._burst_sample: Sample | None = None

        self._pause = self._longest_pause = self._longest_possible_pause = 0.0
        self.dispatched(dispatched)

    def dispatched(self, now: float) -> None:
        self.returned = self._floor = self._caught_up = self._blind_since = now
        self._last_frame: float | None = None  # None if that was the last read, so `at_hand` need not keep it.

    def read(self, began: float, returned: float, proven: float, size: int, frame: bool) -> None:
        """Notes one read. `proven` is the heartbeat's: a read pending since before then had nothing to return then."""
        took = returned - began
        last_frame = self.returned if self._last_frame is None else self._last_frame
        if self._in_burst and (proven >= began or took > _WAITED):
            self._follow_burst(began, took, proven)
        if proven >= began:
            self._waited(began, returned, proven, returned - last_frame)
        else:
            self._reading += took
            if took <= TOLERANCE:
                self._pause += took
                if took > _WAITED:
                    self._caught_up = returned
        self.returned = returned
        self.bytes += size
        self.reads += 1
        self._last_frame = None if frame else last_frame
        if frame:
            if self._pause > self._longest_pause:
                self._longest_pause = self._pause
            if returned - self._blind_since > self._longest_possible_pause:
                self._longest_possible_pause = returned - self._blind_since
            self._pause = 0.0
            self._blind_since = self._caught_up

    def at_hand(self, returned: float, size: int) -> None:
        """A cheaper `read`, for an instant one with a frame in it that follows another frame."""
        self.returned = returned
        self.bytes += size
        self.reads += 1

    def _waited(self, began: float, returned: float, proven: float, pause: float) -> None:
        if self._sample is None and began - self._floor > TOLERANCE:
            self._filled |= self.bytes - self._bytes_at_floor > _USABLE * _USUAL_BUFFER
        if self._filled:
            self._reading += returned - began
            return
        self._floor, self._bytes_at_floor, self._reading = proven, self.bytes, returned - proven
        if trusted(pause, returned - proven):
            self._pause, self._caught_up = pause, returned

    def sample(self, sample: Sample, final: bool = False) -> None:
        """Notes the kernel's view. `final` says that the whole reply has left the kernel, so none will follow."""
        previous, self._sample, self._sealed = self._sample, sample, final
        taken, self._bytes_at_sample = sample.received - sample.unread, self.bytes
        room = _USABLE * sample.capacity
        stale = sample.at - self._floor > TOLERANCE
        # An event loop can empty a full buffer in one gulp, so what left it unwatched counts as well.
        if stale and taken - (previous.received - previous.unread if previous else 0) > room:
            self._filled = True
        if self._growth is None or sample.received - self._growth.received > _TRAILER:
            self._growth, self._growth_is_exact = sample, not self._filled
        if stale and (sample.unread > room or sample.memory > 2 * room):
            self._filled = True
        if self._ceiling is None or taken > self._ceiling.received:
            self._ceiling = sample
        if self._in_burst and self._burst_sample is None:
            self._burst_sample = sample if sample.at - self._first_token > _TOGETHER else None

    def is_prompt(self) -> bool:
        """Whether the last read is already dated as closely as the kernel could."""
        return self.returned - self._floor <= _COARSE

    def needs_no_sample_until(self, size: int) -> float:
        """An app that keeps up needs samples only so that `sample` does not take what it has read for one gulp.

        `size` is that of the last read, as a few more like it will come meanwhile.
        """
        return self._floor + TOLERANCE if self.bytes + _FEW * size - self._bytes_at_sample < _SIP else 0.0

    def has_fresh_end(self) -> bool:
        """Whether the newest data that the kernel has shown is too close to the last read for a sample to add to it."""
        return self._growth is not None and self.returned - self._growth.last_data <= _COARSE and not self._filled

    def lagging(self, sample: Sample) -> bool:
        return sample.unread > 0 and sample.at - self._floor > TOLERANCE

    def bounds(self) -> Bounds:
        """For a frame that the last read completed."""
        latest = self.returned
        if self._ceiling and self._sampled_since_read():
            latest = max(self._earlier(self._ceiling.last_data), self._floor)
        away = self.returned - self._floor - self._reading
        slow = away > TOLERANCE or away > self._reading
        return Bounds(min(self._floor, latest), latest, "slow_consumer" if slow else "busy_process")

    def end_bounds(self) -> Bounds:
        """For the same, if it is the reply's last."""
        growth = self._growth
        is_current = self._sampled_since_read() or self.has_fresh_end()
        if growth and self._growth_is_exact and is_current and growth.last_data > self._floor - _COARSE:
            arrived = self._earlier(growth.last_data)
            return Bounds(min(growth.last_data, arrived), arrived)
        return self.bounds()

    def _sampled_since_read(self) -> bool:
        return self._sealed or (self._sample is not None and self._sample.at >= self.returned)

    def _earlier(self, stamp: float) -> float:
        return stamp if stamp < self.returned - _COARSE else self.returned

    def first_token(self, opening_bytes: int) -> Bounds:
        """Says that the last read held the first token, whose frame ended `opening_bytes` into the body."""
        bounds = self.bounds()
        self._first_token, self._opening, self._in_burst = bounds.latest, opening_bytes, True
        # If it was read late, any pause may lie among the frames that piled up behind it.
        unseen = self.returned - bounds.earliest
        self._blind_since = self._caught_up = bounds.earliest if unseen > TOLERANCE else self.returned
        self._longest_pause, self._longest_possible_pause = 0.0, unseen
        return bounds

    def _follow_burst(self, began: float, took: float, proven: float) -> None:
        over = proven >= began and proven - self._first_token > _TOGETHER
        if over or took > _WAITED:
            self._burst_ends.append((self.bytes, self.returned))
            self._in_burst = not over and len(self._burst_ends) < _BURST_ENDS

    def longest_pause(self) -> float | None:
        """None if a longer one could have passed while nobody was reading."""
        possible = self._longest_possible_pause
        return self._longest_pause if trusted(possible, possible - self._longest_pause) else None

    def buffered(self, end: float, closing_bytes: int = 0, inflation: float | None = 1.0) -> bool:
        """Whether over a fifth of the stream came with its first token, beyond what an even pace explains.

        `inflation` is the size of the body divided by its size on the wire, if that is known.
        """
        echo = max(closing_bytes - _USUAL_CLOSING, 0)  # Some formats end by repeating the prompt and the reply.
        first, total = self._first_token, self.bytes - self._opening - echo
        if end <= first or total <= 0:
            return False
        early = [(min((size - self._opening) / total, 1), by) for size, by in self._burst_ends]
        if self._burst_sample and self._sample and inflation:
            # An app that reads slowly never meets the end of the burst, but the kernel's count shows it.
            since = 0 if self._sealed else self.bytes - self._bytes_at_sample
            unsampled = max(since / inflation - self._sample.unread, 0)
            later = max(self._sample.received + unsampled - self._burst_sample.received - echo / inflation, 0)
            early.append((1 - later / (total / inflation + self.reads * self.framing), self._burst_sample.last_data))
        return any(share - max(0.0, by - first) / (end - first) > _BUFFERED for share, by in early)
