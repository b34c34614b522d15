"""What the protocols share: one connection is a `Dialogue`, and each response on it is a `Turn`.

A turn gives these events, in this order. All but the first and the last may come any number of times.

    OPENED       There is a call. It started at `turn.start`.
    DISPATCHED   `turn.dispatch` has changed, as when the request had to wait for an earlier one.
    ARRIVED      A frame of its reply has come: the message just read, or a run of earlier ones.
    DISOWNED     The frames so far were another turn's. `turn.reply` is a new one.
    ENDED        Its reply will tell no more. Or DISCARDED: no response was ever going to come.

An app may read a message long after it came, and send requests in between. So a request is held as under way until
a message is read that came after it. The protocols thus see both directions in the order in which they happened.

Routine messages are not parsed. They gather in a run, which is told when anything else happens. A message that comes
after the longest gap so far is told by itself, so that pauses are dated as if there were no runs.
"""

import abc
import enum
import math
from collections import deque
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from tokenpace._core.bounds import Bounds, exactly
from tokenpace._core.ledger import TICK
from tokenpace._core.reply import Content, Frame, Request
from tokenpace._wire.routine import Routine
from tokenpace._wire.tally import Tally

Trigger = Literal["request", "speech"]

_LONGEST_RUN = 32  # Messages. The ends of runs show whether the pace was even.


class Turn:
    def __init__(self, request: Request, start: Bounds, trigger: Trigger | None) -> None:
        self.request, self.trigger = request, trigger
        self.start = self.dispatch = start
        """With no trigger, this is only the first sign of the response."""
        self.is_open = False
        self.longest_gap = 0.0
        self.begin_reply()

    def begin_reply(self) -> None:
        self.tally = Tally(self.request)
        self.reply = self.tally.reply
        self.reply.streamed = True


class Step(enum.Enum):
    OPENED = enum.auto()
    DISPATCHED = enum.auto()
    ARRIVED = enum.auto()
    DISOWNED = enum.auto()
    ENDED = enum.auto()
    DISCARDED = enum.auto()


class Event(NamedTuple):
    step: Step
    turn: Turn
    frame: Frame = Frame(Content.NONE, 0, 0)
    """Of ARRIVED. It comes with its message's time, so it needs no offset."""
    arrival: Bounds | None = None
    """Of a frame that came before the message just read."""
    longest_gap: float = math.inf


class _Run:
    """The routine messages that have followed one that was parsed."""

    def __init__(self, turn: Turn, routine: Routine, arrival: Bounds) -> None:
        self._turn, self._routine, self._last = turn, routine, arrival
        self._sizes: list[int] = []
        self._longest_gap = 0.0

    def take(self, message: str, arrival: Bounds) -> list[Event] | None:
        """None unless the message is routine."""
        if not (size := self._routine.size(message)):
            return None
        gap = arrival.latest - self._last.latest
        is_longest = gap > self._turn.longest_gap
        events = self.told() if is_longest or len(self._sizes) >= _LONGEST_RUN else []
        self._sizes.append(size)
        self._longest_gap, self._last = max(self._longest_gap, arrival.latest - self._last.earliest), arrival
        if is_longest:
            self._turn.longest_gap = gap
            events += self.told()
        return events

    def told(self) -> list[Event]:
        if not (sizes := self._sizes):
            return []
        frame = Frame.run(self._routine.content, sizes, [0] * len(sizes))
        event = Event(Step.ARRIVED, self._turn, frame, self._last, self._longest_gap)
        self._sizes, self._longest_gap = [], 0.0
        return [event]


T = TypeVar("T", bound=Turn)


class Dialogue(abc.ABC, Generic[T]):
    is_spoken = True
    """The server may start a turn by itself, when it hears the user stop."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._under_way: deque[T] = deque()
        self._run: _Run | None = None

    def sent(self, message: str, at: float) -> list[Event]:
        if turn := self._request(message, exactly(at)):
            self._under_way.append(turn)
        return self._take_events()

    def received(self, message: str, arrival: Bounds) -> list[Event]:
        if self._run and not self._under_way and (events := self._run.take(message, arrival)) is not None:
            return events
        earlier = self._end_run()
        while self._under_way and self._under_way[0].start.latest <= arrival.latest + TICK:
            self._asked(self._under_way.popleft())
        self._read(message, arrival)
        events = self._take_events()
        if len(events) == 1 and events[0].step is Step.ARRIVED and self._may_count(turn := events[0].turn):
            routine = Routine.after(turn.tally, events[0].frame, "", message.encode(errors="replace"))
            self._run = _Run(turn, routine, arrival) if routine else None
        return earlier + events

    def closed(self) -> list[Event]:
        """Ends the turns whose outcome the messages have settled. The others end as the connection did."""
        return self._end_run() + self._take_events()

    def _end_run(self) -> list[Event]:
        run, self._run = self._run, None
        return run.told() if run else []

    def _may_count(self, turn: Turn) -> bool:
        """Whether routine messages may follow the one just read, and go by without `_read`."""
        return turn.tally.is_routine

    @abc.abstractmethod
    def _request(self, message: str, at: Bounds) -> T | None:
        """The turn that a message of the client asks for."""

    @abc.abstractmethod
    def _asked(self, turn: T) -> None:
        """From now on the server's messages may answer this request."""

    @abc.abstractmethod
    def _read(self, message: str, arrival: Bounds) -> None:
        """Takes in a message of the server."""

    def _open(self, turn: Turn) -> None:
        if not turn.is_open:
            turn.is_open = True
            self._events.append(Event(Step.OPENED, turn))

    def _dispatch(self, turn: Turn, at: Bounds) -> None:
        turn.dispatch = at
        self._tell(Event(Step.DISPATCHED, turn))

    def _waited(self, turn: Turn, until: Bounds) -> None:
        """The server could not start on `turn` before the response that ended at `until`."""
        asked = turn.dispatch
        if until.latest > asked.latest:
            self._dispatch(turn, Bounds(max(asked.earliest, until.earliest), until.latest, until.cause))

    def _arrived(self, turn: Turn) -> Frame:
        """The turn's tally has been told all that a message holds."""
        self._tell(Event(Step.ARRIVED, turn, frame := turn.tally.end_frame()))
        return frame

    def _end(self, turn: Turn, step: Step = Step.ENDED) -> None:
        self._tell(Event(step, turn))
        turn.is_open = False

    def _tell(self, event: Event) -> None:
        if event.turn.is_open:
            self._events.append(event)

    def _take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events


AnyDialogue = Dialogue[Any]
