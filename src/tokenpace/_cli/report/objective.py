"""The share of calls within the latency limits, and whether it is enough."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._core import catalog, names
from ..errors import UsageError
from ..limits import Limits
from .groups import Key, Members, gathers_failures
from .log import Rows
from .summary import Summary

_MISSED, _MET, _NOT_JUDGED = range(3)
_BATCH = 50_000


class Share(NamedTuple):
    met: int
    judged: int


class Standing(NamedTuple):
    key: Key | None
    """None for all calls together."""
    calls: int
    shares: dict[str, Share]
    """For "ttft" and "tpot", where each is limited, and for "both"."""
    met: bool | None
    """None for a group that cannot be judged alone."""


class Objective(NamedTuple):
    limits: Limits
    percent: Fraction
    standings: list[Standing]

    @property
    def met(self) -> bool:
        return all(standing.met is not False for standing in self.standings)


def judge(calls: Summary, limits: Limits, percent: Fraction, min_calls: int) -> Objective:
    """Each limit must also hold alone, or calls with no TPOT, such as short replies, would water down its misses."""
    parts = {"ttft": Limits(ttft=limits.ttft), "tpot": Limits(tpot=limits.tpot)}
    verdicts = {name: _verdicts(calls.rows, part) for name, part in parts.items() if part}
    for name, column in verdicts.items():
        if (calls.failed | (column == _NOT_JUDGED)).all() and not (len(column) and calls.failed.all()):
            raise UsageError(f"no reply can be judged on {parts[name]}: none was streamed, or all had it withheld")
    if len(verdicts) > 1:
        verdicts["both"] = np.minimum(verdicts["ttft"], verdicts["tpot"])

    def standing(key: Key | None, members: Members) -> Standing:
        counts = {name: np.bincount(column[members], minlength=3).tolist() for name, column in verdicts.items()}
        shares = {name: Share(count[_MET], count[_MET] + count[_MISSED]) for name, count in counts.items()}
        failures = int(calls.failed[members].sum())
        enough = [
            100 * met >= percent * judged
            for met, judged in shares.values()
            # Where only the failures could be judged, as among calls that were not streamed, the share means nothing.
            if key is None or (judged >= min_calls and not judged == failures < len(members))
        ]
        alone = enough and (key is None or not gathers_failures(calls.by, key))
        return Standing(key, len(members), shares, all(enough) if alone else None)

    standings = [standing(group.key, group.members) for group in calls.groups]
    return Objective(limits, percent, [*standings, standing(None, np.arange(len(calls.rows.kind)))])


def _verdicts(rows: Rows, limit: Limits) -> NDArray[np.int8]:
    """Asks `Limits` about each call, so that the rule stands in one place."""
    figures = (catalog.PERCEIVED_TIME_TO_FIRST_TOKEN, catalog.UNANSWERED_WAIT, catalog.TIME_PER_OUTPUT_TOKEN)
    first, wait, each = (figure.name for figure in figures)
    place = rows.keys.index(names.OUTCOME)
    outcomes = np.array([kind[place] for kind in rows.kinds], dtype=object)
    codes = {False: _MISSED, True: _MET, None: _NOT_JUDGED}
    verdicts = np.empty(len(rows.kind), np.int8)
    for start in range(0, len(verdicts), _BATCH):
        batch = slice(start, start + _BATCH)
        columns = [_optional(rows.numbers[name][batch]) for name in (first, wait, each)]
        verdicts[batch] = [
            codes[limit.met_by({names.OUTCOME: outcome, first: a, wait: b or 0, each: c})]
            for outcome, a, b, c in zip(outcomes[rows.kind[batch]], *columns, strict=True)
        ]
    return verdicts


def _optional(column: NDArray[np.float64]) -> list[float | None]:
    return [None if value != value else value for value in column.tolist()]
