"""Sums up when the tokens of one reply arrived: its ends, its pauses, and whether it came at the model's own pace.

A proxy that buffers changes when tokens arrive, and not when they were written. Two of its marks can be seen:

- The *first flight* is what arrives together with the first token. It was written before the clock started.
- A *backlog* that is drained arrives much faster than the rest of the reply, which then comes as it is written.
"""

import bisect
import math
from typing import NamedTuple

from .bounds import TOLERANCE, Bounds, trusted
from .reply import Content, Frame

_TOGETHER = 0.01  # Frames that arrive within so many seconds of another are in its flight.
_BUFFERED = 0.2  # A first flight with more than this share of the reply leaves too little to go by.
_DRAINING = 2.5  # A model slows down as its context grows, but not by this factor within one reply.
_POINT_SPACING = 1.03  # A point is kept when the content or the time has grown by this factor: some hundreds in all.
_SPREAD = 0.05  # A flight may take so many seconds to get here.
_FEW_FRAMES = 8  # A model may write so many in that time.
_TOKENS_IN_A_FRAME = 1.25  # Up to this mean, a frame is taken to be one token.


class _Point(NamedTuple):
    """How much had arrived by a time."""

    at: float
    size: int
    frames: int


class Stretch:
    """The frames from one that is the first of its kind up to the newest."""

    def __init__(self, frame: Frame, arrival: Bounds) -> None:
        self.first = self.last = arrival
        self.first_size = self.size = frame.size
        self.frames = 1
        self._flight_ends = arrival.latest + _TOGETHER
        self._points: list[_Point] = []  # Ends of past flights: the first, and those on either side of a long pause.

    def add(self, frame: Frame, arrival: Bounds) -> None:
        if arrival.earliest > self._flight_ends:
            self._flight_ends, start, points = arrival.latest + _TOGETHER, self.first.latest, self._points
            if (
                not points
                or self.size >= _POINT_SPACING * points[-1].size
                or arrival.latest - start >= _POINT_SPACING * (points[-1].at - start)
            ):
                points.append(self._newest())
        self.last = arrival
        self.size += frame.size
        self.frames += frame.count

    def _newest(self) -> _Point:
        return _Point(self.last.latest, self.size, self.frames)

    def first_flight(self, tokens: float, first_frame: float | None = None) -> float:
        """How many of the stretch's `tokens` came with the first, beyond what an even pace explains.

        `first_frame` is the provider's count for the first frame. Without one, its share of the content decides.
        """
        if not first_frame:
            first_frame = max(tokens * self.first_size / self.size, 1) if self.size and tokens > self.frames else 1
        later = max(tokens - first_frame, 0)
        return first_frame + round(later * self._flight_share(later))

    def _flight_share(self, later_tokens: float) -> float:
        """Of what followed the first frame."""
        flight, time = self._points[0] if self._points else self._newest(), self.last.latest - self.first.latest
        if flight.frames == 1:
            return 0.0
        if time <= _TOGETHER:
            return 1.0
        start = _Point(self.first.latest, self.first_size, 1)
        return max(self._share(start, flight, later_tokens) - (flight.at - start.at) / time, 0.0)

    def drained_backlog(self, tokens: int | None) -> bool:
        """Whether a good part came far faster than the rest, with the first flight and one stall left out."""
        start, *later = *self._points, self._newest()
        time, tokens = self.last.latest - start.at, tokens or self.size
        if time <= 0 or self.size == start.size:
            return False
        shares = [self._share(start, point, tokens) for point in later]
        leads = [share - (point.at - start.at) / time for point, share in zip(later, shares, strict=True)]
        turn = leads.index(max(leads))
        least_lead = max(TOLERANCE, TOLERANCE / time, 1 / tokens)  # One token that comes early is no backlog.
        # The drain may have ended before the turn, if the flight after it was only partly of the backlog.
        ahead = [index for index in range(turn + 1) if leads[index] > least_lead]
        draining = _DRAINING * _pace_without_stall(later[turn:], shares[turn:]) if ahead else math.inf
        return any(shares[index] > draining * (later[index].at - start.at) for index in ahead)

    def _share(self, start: _Point, point: _Point, tokens: float) -> float:
        """Of what came after `start`, the share that had come by `point`.

        Frames are the better measure where each is a token, since a token of prose has four times the characters
        of one of digits or of Chinese.
        """
        if tokens <= _TOKENS_IN_A_FRAME * self.frames or self.size == start.size:
            return (point.frames - start.frames) / (self.frames - start.frames)
        return (point.size - start.size) / (self.size - start.size)


class _Longest:
    """The longest of several times, each of which is known only within limits."""

    def __init__(self) -> None:
        self._least = self._dated = self._most = 0.0

    def note(self, least: float, dated: float, most: float) -> None:
        self._least, self._dated, self._most = max(self._least, least), max(self._dated, dated), max(self._most, most)

    def value(self) -> float | None:
        return self._dated if trusted(self._dated, max(self._most - self._dated, self._dated - self._least)) else None


class Tokens:
    def __init__(self) -> None:
        self.all: Stretch | None = None
        self.answer: Stretch | None = None
        """All but reasoning."""
        self.audio: Stretch | None = None
        self.last_content = Content.NONE
        self._pause, self._audio_gap = _Longest(), _Longest()

    def add(self, frame: Frame, arrival: Bounds, longest_gap: float = math.inf, audio_rate: int | None = None) -> None:
        """`longest_gap` limits the pauses inside a run. `audio_rate` is in bytes a second."""
        if self.all:
            least, dated, most = _apart(self.all.last, arrival)
            if frame.count > 1:  # Some pause in a run is at least as long as their mean.
                least, dated = least / frame.count, dated / frame.count
                most = max(min(most, longest_gap), dated)
            self._pause.note(least, dated, most)
        if frame.content == Content.AUDIO:
            self._note_playback(arrival, audio_rate)
            self.audio = _extended(self.audio, frame, arrival)
        if frame.content > Content.REASONING:
            self.answer = _extended(self.answer, frame, arrival)
        self.all, self.last_content = _extended(self.all, frame, arrival), frame.content

    def fell_silent(self, until: float, audio_rate: int | None) -> None:
        """The reply was not finished, and no further token had come by `until`."""
        if self.all:
            silence = until - self.all.last.latest
            self._pause.note(silence, silence, silence)
        self._note_playback(Bounds(until, until), audio_rate)

    def _note_playback(self, more_audio: Bounds, audio_rate: int | None) -> None:
        """Each silence delays the rest of the playback, so in all they last as long as the latest piece was late."""
        if self.audio and audio_rate:
            played = self.audio.size / audio_rate
            self._audio_gap.note(*(time - played for time in _apart(self.audio.first, more_audio)))

    def buffered(self, tokens: int | None) -> bool:
        """Whether over a fifth of the reply was in the first flight. One token is no flight, however few there are."""
        if not self.all:
            return False
        tokens = tokens or max(self.all.size, self.all.frames)
        flight = self.all.first_flight(tokens)
        return flight >= 2 and flight > _BUFFERED * tokens

    def longest_pause(self) -> float | None:
        return self._pause.value() if self.all else None

    def audio_gap(self) -> float | None:
        return self._audio_gap.value() if self.audio else None


def _pace_without_stall(points: list[_Point], shares: list[float]) -> float:
    """Share a second, from the first of these points to the last, without the step that slows it most.

    A step is a pause together with the flight that ends it, as a proxy may have been gathering that flight meanwhile.
    So a step of many frames that brings most of the content is not taken for a stall.
    """
    time, share = points[-1].at - points[0].at, shares[-1] - shares[0]
    paces = [share / time]
    for start, before in enumerate(points[:-1]):
        end = bisect.bisect(points, (points[start + 1].at + _SPREAD,), start + 2) - 1
        brought, rest = shares[end] - shares[start], time - (points[end].at - before.at)
        if points[end].frames - before.frames <= _FEW_FRAMES or brought <= share / 2:
            paces.append((share - brought) / rest if rest > 0 else math.inf)
    return max(paces)


def _apart(before: Bounds, after: Bounds) -> tuple[float, float, float]:
    """The time between two moments: at least, as dated, and at most."""
    return after.earliest - before.latest, after.latest - before.latest, after.latest - before.earliest


def _extended(stretch: Stretch | None, frame: Frame, arrival: Bounds) -> Stretch:
    if stretch is None:
        return Stretch(frame, arrival)
    stretch.add(frame, arrival)
    return stretch
