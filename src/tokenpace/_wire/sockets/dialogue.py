"""What the protocols share: one connection is a `Dialogue`, and each response on it is a `Turn`.

A turn gives these events, in this order. All but the first and the last may come any number of times.

    OPENED       There is a call. It started at `turn.start`.
    DISPATCHED   `turn.dispatch` has changed, as when the request had to wait for an earlier one.
    ARRIVED      The message just read was a frame of its reply.
    ENDED        Its reply will tell no more. Or DISCARDED: no response was ever going to come.

An app may read a message long after it came, and send requests in between. So a request is held as under way until
a message is read that came after it. The protocols thus see both directions in the order in which they happened.
"""

import abc
import enum
from collections import deque
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from tokenpace._core.bounds import Bounds, exactly
from tokenpace._core.ledger import TICK
from tokenpace._core.reply import Content, Frame, Request
from tokenpace._wire.tally import Tally

Trigger = Literal["request", "speech"]


class Turn:
    def __init__(self, request: Request, start: Bounds, trigger: Trigger | None) -> None:
        self.request, self.trigger = request, trigger
        self.start = self.dispatch = start
        """With no trigger, this is only the first sign of the response."""
        self.tally = Tally(request)
        self.reply = self.tally.reply
        self.reply.streamed = True
        self.is_open = False


class Step(enum.Enum):
    OPENED = enum.auto()
    DISPATCHED = enum.auto()
    ARRIVED = enum.auto()
    ENDED = enum.auto()
    DISCARDED = enum.auto()


class Event(NamedTuple):
    step: Step
    turn: Turn
    frame: Frame = Frame(Content.NONE, 0, 0)
    """Of ARRIVED. It comes with its message's time, so it needs no offset."""


T = TypeVar("T", bound=Turn)


class Dialogue(abc.ABC, Generic[T]):
    is_spoken = True
    """The server may start a turn by itself, when it hears the user stop."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._under_way: deque[T] = deque()

    def sent(self, message: str, at: float) -> list[Event]:
        if turn := self._request(message, exactly(at)):
            self._under_way.append(turn)
        return self._take_events()

    def received(self, message: str, arrival: Bounds) -> list[Event]:
        while self._under_way and self._under_way[0].start.latest <= arrival.latest + TICK:
            self._asked(self._under_way.popleft())
        self._read(message, arrival)
        return self._take_events()

    def closed(self) -> list[Event]:
        """Ends the turns whose outcome the messages have settled. The others end as the connection did."""
        return self._take_events()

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

    def _arrived(self, turn: Turn) -> None:
        """The turn's tally has been told all that a message holds."""
        self._tell(Event(Step.ARRIVED, turn, turn.tally.end_frame()))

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
