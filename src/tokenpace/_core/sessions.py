"""Adds the calls of one session up into the session's figures. It reads no clock: every event comes with its time."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from . import catalog, names
from .bounds import trusted
from .call import Call, CallRecord
from .figures import Attributes
from .session_wait import SessionWait, first_text

RACE_MARGIN = 0.25
"""Seconds that an app may take to drop the loser of a race, once the race is decided."""


class _Rivals(NamedTuple):
    """The calls that had their first token while another was waiting for its own."""

    number: int = 0
    first_token: float = math.inf
    first_end: float = math.inf

    def plus(self, token: float, ended: float = math.inf) -> "_Rivals":
        return _Rivals(self.number + 1, min(self.first_token, token), min(self.first_end, ended))

    def beat(self, dropped: float) -> bool:
        """Whether they are why the waiting call was dropped then, and not a deadline.

        An app may take a lone rival for the winner at any point of its reply. Several may be a batch, in which some
        call or other is always being answered, so only the first token of all and the first end decide a race.
        """
        if self.number == 1:
            return self.first_token <= dropped <= self.first_end + RACE_MARGIN
        return any(at <= dropped <= at + RACE_MARGIN for at in (self.first_token, self.first_end))


@dataclass(slots=True)
class _Meanwhile:
    """What has happened in the session while one call was open."""

    output: float | None = None
    """The first output after the call's first text."""
    rivals: _Rivals = field(default_factory=_Rivals)
    """Those that have ended."""


class SessionTally:
    def __init__(self, start: float) -> None:
        self._start = start
        self.open_calls: dict[Call, _Meanwhile] = {}
        self.calls = 0
        self.cutoff = math.inf
        """What a call does after this moment is no part of the session."""
        self.awaits_output = False
        """False while further output would change no figure, which is so for nearly every chunk of a stream."""
        self._wait, self._split = SessionWait(), _TimeSplit()
        self._first_tokens, self._first_token_time = 0, 0.0
        self._tokens, self._provider_time = 0, 0.0

    def open(self, call: Call) -> None:
        self.open_calls[call], self.awaits_output = _Meanwhile(), True

    def discard(self, call: Call) -> None:
        """What was opened proved to be no call."""
        del self.open_calls[call]

    def output(self, at: float) -> None:
        """The session has given its user something."""
        self._wait.output(at)
        self.awaits_output = False
        for call, meanwhile in self.open_calls.copy().items():  # A copy, as a finalizer may end a call.
            if meanwhile.output is None:
                if first_text(call) is not None:
                    meanwhile.output = at
                else:
                    self.awaits_output = True

    def lost_race(self, call: Call, record: CallRecord) -> bool:
        """Whether the app dropped a call with no token because another was answered first."""
        if record.attributes[names.OUTCOME] != "cancelled" or _had_token(call, record):
            return False
        rivals = self.open_calls[call].rivals
        for other in self.open_calls.copy():
            token = _first_token(other)
            if token is not None and token >= record.start and _writes_tokens(other):
                rivals = rivals.plus(token)
        return rivals.beat(record.ended)

    def close(self, call: Call, record: CallRecord, *, lost_race: bool = False) -> None:
        self.calls, self.awaits_output = self.calls + 1, True
        meanwhile, found = self.open_calls.pop(call), record.attributes
        is_interrupted = not lost_race and found.get(names.WAIT_OUTCOME) == "interrupted"
        is_wasted = found[names.OUTCOME] != "ok" and not (_had_token(call, record) or is_interrupted)
        self._split.add(record, self.cutoff, is_wasted=is_wasted)
        if not self.open_calls:
            self._split.settle()
        if not lost_race:
            self._wait.call_ended(record, "interrupted" if is_interrupted else found[names.OUTCOME])
        if _writes_tokens(call) or call.request.operation == "speech":
            self._wait.add_reply(call, record, meanwhile.output, self.cutoff)
        if not _writes_tokens(call):
            return
        self._note_rival(call, record)
        if catalog.TIME_TO_FIRST_TOKEN.name in found:
            self._first_tokens += 1
            self._first_token_time += found[catalog.TIME_TO_FIRST_TOKEN.name]
        if catalog.THROUGHPUT.name in found:
            self._tokens += found[names.OUTPUT_TOKENS]
            self._provider_time += found[catalog.PROVIDER_DURATION.name]

    def describe(
        self, ended: float, outcome: str = "ok", answered: float | None = None, *, sees_output: bool = False
    ) -> Attributes:
        """`outcome` says how the session's own block ended, and `answered` when the app said that it had answered."""
        ended = min(ended, self.cutoff)
        duration = ended - self._start
        found: Attributes = {catalog.SESSION_DURATION.name: duration, names.SESSION_CALLS: self.calls}
        if answered is None or answered > ended:
            answered = self._wait.answered(outcome, sees_output)
        if answered is not None:
            found[catalog.SESSION_TIME_TO_FIRST_TEXT.name] = answered - self._start
            found |= {catalog.SESSION_TEXT_WAIT.name: answered - self._start, names.TEXT_OUTCOME: "token"}
        # A session whose search failed never got as far as asking for text, but its user went unanswered all the same.
        elif (self._wait.asked_for_text and not self._wait.missed_text) or (self.calls and outcome == "error"):
            found[catalog.SESSION_TEXT_WAIT.name] = duration
            found[names.TEXT_OUTCOME] = self._wait.why_unanswered(outcome, self.cutoff)
        if self.calls:
            found |= self._split.describe(duration)
        if self._first_tokens:
            found[catalog.SESSION_MEAN_TIME_TO_FIRST_TOKEN.name] = self._first_token_time / self._first_tokens
        if self._provider_time:
            found[catalog.SESSION_THROUGHPUT.name] = self._tokens / self._provider_time
        return found

    def _note_rival(self, call: Call, record: CallRecord) -> None:
        token = _first_token(call)
        if token is None and record.attributes[names.OUTCOME] == "ok":  # A whole reply has all its tokens at its end.
            token = record.ended
        if token is not None:
            for other, meanwhile in self.open_calls.copy().items():
                if other.start <= token:
                    meanwhile.rivals = meanwhile.rivals.plus(token, record.ended)


def _writes_tokens(call: Call) -> bool:
    return call.request.operation not in names.OTHER_OPERATIONS


def _first_token(call: Call) -> float | None:
    """When the app read it. The call may still be open."""
    return call.attempts[-1].first_token_read if call.attempts else None


def _had_token(call: Call, record: CallRecord) -> bool:
    """Whether one arrived, even if the app never read it."""
    return _first_token(call) is not None or catalog.TIME_TO_FIRST_TOKEN.name in record.attributes


class _TimeSplit:
    """Where the time went. A moment in which one call is retrying and another is with its model is model time."""

    def __init__(self) -> None:
        self._model, self._retrying, self._either = _Union(), _Union(), _Union()
        self._model_doubt = self._retry_doubt = 0.0

    def add(self, record: CallRecord, cutoff: float, *, is_wasted: bool) -> None:
        """`is_wasted`: the call failed or was given up before its first token, so its last attempt is a retry too."""
        first, last, end = (min(at, cutoff) for at in (record.first_dispatch, *record.with_provider))
        doubt = max(record.with_provider_doubt - (record.with_provider[1] - end), 0.0)
        self._model_doubt += doubt  # Also for a wasted call, whose reply may have been lying unread.
        self._either.add(first, end)
        if is_wasted:
            self._retrying.add(first, end)
            self._retry_doubt += doubt
        else:
            self._retrying.add(first, last)
            self._model.add(last, end)

    def settle(self) -> None:
        """For when no call is open. No later call can overlap the earlier ones, so a long session keeps no list."""
        for union in (self._model, self._retrying, self._either):
            union.settle()

    def describe(self, duration: float) -> Attributes:
        model, doubt, found = self._model.length(), self._model_doubt, {}
        other, retry = max(duration - model, 0.0), max(self._either.length() - model, 0.0)
        # A call's end is dated late. That can hide another call's retries only where the two overlap.
        hidden = min(doubt, self._retrying.length() - retry)
        if trusted(model, doubt):
            found[catalog.SESSION_MODEL_TIME.name] = model
        if trusted(other + doubt, doubt):
            found[catalog.SESSION_OTHER_TIME.name] = other
        if trusted(retry + hidden, hidden + self._retry_doubt):
            found[catalog.SESSION_RETRY_TIME.name] = retry
        return found


class _Union:
    """The time that some intervals cover between them."""

    def __init__(self) -> None:
        self._settled = 0.0
        self._intervals: list[tuple[float, float]] = []

    def add(self, start: float, end: float) -> None:
        if end > start:
            self._intervals.append((start, end))
            if len(self._intervals) % 1000 == 0:  # Bounds the list where calls always overlap, and so never settle.
                self._merge()

    def settle(self) -> None:
        self._settled, self._intervals = self.length(), []

    def length(self) -> float:
        self._merge()
        return self._settled + sum(end - start for start, end in self._intervals)

    def _merge(self) -> None:
        merged: list[tuple[float, float]] = []
        for start, end in sorted(self._intervals):
            if merged and start <= merged[-1][1]:
                start, earlier_end = merged.pop()
                end = max(end, earlier_end)
            merged.append((start, end))
        self._intervals = merged
