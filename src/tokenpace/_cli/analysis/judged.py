"""The share of calls or sessions within the latency limits, and whether it is enough."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._core import catalog, names
from ..errors import UsageError
from .goal import Goal
from .groups import Key, Members, gathers_failures
from .limits import Limits
from .log import Rows
from .summary import Summary

MISSED, MET, NOT_JUDGED = range(3)
_BATCH = 50_000
_JUDGED_ON = {
    "ttft": (
        catalog.PERCEIVED_TIME_TO_FIRST_TOKEN,
        catalog.UNANSWERED_WAIT,
        catalog.SESSION_TIME_TO_FIRST_TOKEN,
        catalog.SESSION_UNANSWERED_WAIT,
    ),
    "tpot": (catalog.TIME_PER_OUTPUT_TOKEN,),
    "duration": (catalog.DURATION, catalog.SESSION_DURATION),
}


class Share(NamedTuple):
    met: int
    judged: int

    def reaches(self, percent: Fraction) -> bool:
        return 100 * self.met >= percent * self.judged


class Standing(NamedTuple):
    key: Key | None
    """None for all calls together."""
    calls: int
    shares: dict[str, Share]
    """For each of `Goal.parts`."""
    short: list[str]
    """The parts that it misses."""
    met: bool | None
    """None for a group that cannot be judged alone."""


class Objective(NamedTuple):
    goal: Goal
    of: Summary
    standings: list[Standing]

    @property
    def met(self) -> bool:
        return all(standing.met is not False for standing in self.standings)


def judge(summary: Summary, goal: Goal, min_calls: int) -> Objective:
    """Each limit must also hold alone, or calls with no TPOT, such as short replies, would water down its misses."""
    columns, failed = verdicts(summary.rows, goal), summary.failed
    for name, column in columns.items():
        if (failed | (column == NOT_JUDGED)).all() and not (len(column) and failed.all()):
            what = "reply" if goal.on == "call" else "session"
            cause = "none has a duration" if name == "duration" else "none was streamed, or all had it withheld"
            cause = cause if len(column) else "the log has none"
            raise UsageError(f"no {what} can be judged on {goal.parts()[name]}: {cause}")

    def standing(key: Key | None, members: Members) -> Standing:
        counts = {name: np.bincount(column[members], minlength=3).tolist() for name, column in columns.items()}
        shares = {name: Share(count[MET], count[MET] + count[MISSED]) for name, count in counts.items()}
        failures = int(failed[members].sum())
        binding = [
            name
            for name, (_, judged) in shares.items()
            # Where only the failures could be judged, as among calls that were not streamed, the share means nothing.
            if key is None or (judged >= min_calls and not judged == failures < len(members))
        ]
        if not binding or (key is not None and gathers_failures(summary.by, key)):
            return Standing(key, len(members), shares, [], None)
        short = [name for name in binding if not shares[name].reaches(goal.percent)]
        return Standing(key, len(members), shares, short, not short)

    standings = [standing(group.key, group.members) for group in summary.groups]
    return Objective(goal, summary, [*standings, standing(None, np.arange(len(failed)))])


def verdicts(rows: Rows, goal: Goal) -> dict[str, NDArray[np.int8]]:
    """`MISSED`, `MET` or `NOT_JUDGED` for each row, in each of the goal's parts."""
    parts = goal.parts()
    columns = {name: _verdicts(rows, name, limit, goal.on) for name, limit in parts.items() if name in _JUDGED_ON}
    return columns | {name: np.minimum.reduce(list(columns.values())) for name in parts if name not in columns}


def _verdicts(rows: Rows, name: str, limit: Limits, on: str) -> NDArray[np.int8]:
    """Asks `Limits` about each row, so that the rule stands in one place."""
    met_by = limit.met_by if on == "call" else limit.met_by_session
    keys = [names.OUTCOME, *(figure.name for figure in _JUDGED_ON[name] if figure.name in rows.numbers)]
    outcomes = np.array([outcome for (outcome,) in rows.distinct(names.OUTCOME)], dtype=object)
    codes = {False: MISSED, True: MET, None: NOT_JUDGED}
    column = np.empty(len(rows.kind), np.int8)
    for start in range(0, len(column), _BATCH):
        batch = slice(start, start + _BATCH)
        lines = zip(outcomes[rows.kind[batch]], *(rows.numbers[key][batch].tolist() for key in keys[1:]), strict=True)
        # A number that a row lacks is NaN, which alone is not equal to itself.
        column[batch] = [
            codes[met_by({key: value for key, value in zip(keys, line, strict=True) if value == value})]
            for line in lines
        ]
    return column
