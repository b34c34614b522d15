"""The process's latest calls, kept so that the app can ask how they went."""

import collections
import itertools
import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from . import catalog, names

MOST_KEPT = 10_000

_KEYS = [key for key in catalog.FIGURES if not key.startswith("session.")]
_NAMES = [catalog.FIGURES[key].name for key in _KEYS]
_PACKED = struct.Struct(f"{len(_KEYS)}d")


class _KeptCall(NamedTuple):
    """A tenth of the size of a call's attributes."""

    ended: float
    model: str
    provider: str | None
    labels: Mapping[str, str]
    writes_tokens: bool
    is_unanswered: bool | None
    """None if the call was interrupted, so that nobody was waiting for it."""
    figures: bytes
    """In the order of `_KEYS`, with NaN for those that the call lacks."""


class Recent:
    """What `tokenpace.recent` gives: some of the latest calls, as they were when it was called."""

    def __init__(self, calls: Sequence[_KeptCall] = ()) -> None:
        self._calls = calls

    def __repr__(self) -> str:
        return f"<tokenpace.recent: {self.calls} calls, {self.unanswered:.0%} unanswered>"

    @property
    def calls(self) -> int:
        """How many there are."""
        return len(self._calls)

    @property
    def unanswered(self) -> float:
        """The share, from 0 to 1, that failed or were given up before a token. Interrupted calls are left out."""
        judged = [call.is_unanswered for call in self._calls if call.is_unanswered is not None]
        return sum(judged) / len(judged) if judged else 0.0

    def percentile(self, figure: str, p: float) -> float | None:
        """The percentile `p`, from 0 to 100, over the calls that have `figure`. None if none has.

        For `stream_wait`, an unanswered call is infinitely slow.
        """
        key = str(figure).removeprefix("tokenpace.")
        if key not in _KEYS:
            raise ValueError(f"{figure!r} is no figure of a call. Choose from: {', '.join(_KEYS)}")
        if not 0 <= p <= 100:
            raise ValueError(f"a percentile is from 0 to 100, not {p!r}")
        index, calls, is_wait = _KEYS.index(key), self._calls, key == catalog.STREAM_WAIT.key
        values = sorted(
            math.inf if is_wait and call.is_unanswered else value
            for call in calls
            if not math.isnan(value := _PACKED.unpack(call.figures)[index])
            and not (is_wait and call.is_unanswered is None)
        )
        if not values:
            return None
        # A straight line between neighbouring values, as in the commands.
        rank = (len(values) - 1) * p / 100
        below, above = values[math.floor(rank)], values[math.ceil(rank)]
        return float(below if below == above else below + (above - below) * (rank % 1))


class RecentCalls:
    """Needs no lock, as appending to a deque and copying one are each a single step."""

    def __init__(self) -> None:
        self._calls: collections.deque[_KeptCall] = collections.deque(maxlen=MOST_KEPT)

    def add(self, ended: float, call: Mapping[str, Any], labels: Mapping[str, str], *, lost_race: bool) -> None:
        waited = call.get(names.WAIT_OUTCOME, call[names.OUTCOME])  # Only a stream has an outcome of its wait.
        self._calls.append(
            _KeptCall(
                ended,
                call[names.MODEL],
                call.get(names.PROVIDER),
                labels,
                call[names.OPERATION] not in names.OTHER_OPERATIONS,
                None if lost_race or waited == "interrupted" else waited in ("error", "cancelled"),
                _PACKED.pack(*map(call.get, _NAMES, itertools.repeat(math.nan))),
            )
        )

    def select(self, since: float, model: str | None, provider: str | None, labels: Mapping[str, str | None]) -> Recent:
        """Embeddings and the like would skew the figures of chat models, so they are found only by their model."""
        return Recent(
            [
                call
                for call in self._calls.copy()
                if call.ended >= since
                and (call.writes_tokens if model is None else call.model == model)
                and (provider is None or call.provider == provider)
                and (not labels or all(call.labels.get(name) == value for name, value in labels.items()))
            ]
        )
