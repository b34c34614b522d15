"""The one judge: marks each call or session under an objective, and adds the marks up for each group."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from . import dimensions
from .dimensions import Key
from .objective import GIVEN_UP_FROM, GIVEN_UP_FROM_STREAMS, Mark, Objective
from .rows import Rows
from .summariser import Group, Summary

REASONS = {
    "failed": "failed",
    "late": "over the limit",
    "given_up": "given up by the app before the limit",
    "interrupted": "interrupted, so that nobody was waiting",
    "not_streamed": "not streamed",
    "unreadable": "with a reply that could not be decoded",
    "no_text": "with no wait for text",
    "empty": "with an empty reply",
    "no_speed": "with no time per token",
    "left": "left by the app before the limit",
    "no_duration": "with no duration",
}
"""Why a row has a mark other than `MET`, in words that can follow a number."""
_MARKS = {"met": Mark.MET, "failed": Mark.MISSED, "late": Mark.MISSED, "given_up": Mark.GIVEN_UP}
_PRECEDENCE = (Mark.MISSED, Mark.GIVEN_UP, Mark.MET, Mark.NOT_JUDGED)
"""Under several limits, a row has the first of these that any one limit gives it."""

GIVEN_UP = "given_up"
"""Stands in `Standing.short` beside the names of limits."""

_COLUMNS = {"ttft": "wait", "tpot": "time_per_output_token", "duration": "duration"}
_RULES = {
    "ttft": """
        WHEN wait IS NULL AND withheld = 'unreadable' THEN 'unreadable'
        WHEN wait IS NULL THEN if(section = 'session', 'no_text', 'not_streamed')
        WHEN wait > {limit} THEN 'late'
        WHEN wait_outcome = 'token' THEN 'met'
        WHEN wait_outcome = 'cancelled' THEN 'given_up'
        WHEN withheld = 'not_streamed' THEN 'not_streamed'
        ELSE 'empty'
    """,
    "tpot": """
        WHEN time_per_output_token IS NULL THEN 'no_speed'
        WHEN time_per_output_token > {limit} THEN 'late'
        ELSE 'met'
    """,
    "duration": """
        WHEN duration > {limit} THEN 'late'
        WHEN outcome = 'cancelled' THEN 'left'
        WHEN duration IS NULL THEN 'no_duration'
        ELSE 'met'
    """,
}


def reasons(objective: Objective) -> dict[str, str]:
    """For each limit, SQL that gives 'met' or a key of `REASONS`."""
    return {
        name: f"""CASE
            WHEN interrupted THEN 'interrupted'
            WHEN outcome = 'error' OR wait_outcome = 'error' THEN 'failed'
            {_RULES[name].format(limit=f"'{limit!r}'::DOUBLE")}
        END"""
        for name, limit in objective.limits._asdict().items()
        if limit
    }


@cache
def _marked(found: tuple[str, ...]) -> list[tuple[Mark, str | None]]:
    """From a row's reason under each limit, its mark and reason in each of the objective's parts."""
    each = [(_MARKS.get(reason, Mark.NOT_JUDGED), None if reason == "met" else reason) for reason in found]
    return [*each, min(each, key=lambda pair: _PRECEDENCE.index(pair[0]))] if len(each) > 1 else each


def marks(rows: Rows, objective: Objective) -> dict[str, list[tuple[Mark, str | None]]]:
    """For each of `objective.parts()`, every row's mark and its reason."""
    marked = [_marked(found) for found in rows.select(*reasons(objective).values())]
    return {part: [row[place] for row in marked] for place, part in enumerate(objective.parts())}


class MetShare(NamedTuple):
    met: int
    judged: int

    def reaches(self, percent: Fraction) -> bool:
        return 100 * self.met >= percent * self.judged


@dataclass
class Standing:
    key: Key | None
    """None for all calls together."""
    calls: int
    shares: dict[str, MetShare]
    """For each of `Objective.parts`."""
    missed: int
    given_up: int
    streams: int
    not_judged: Counter[str]
    """The calls that missed nothing but that some limit could not judge, by the first such limit's reason."""
    blind: list[str]
    """The limits on which nothing can be said, as no call has the figure."""
    short: list[str]
    """The parts that it misses, and `GIVEN_UP` if too many were."""
    met: bool | None
    """None where it cannot be judged, or not alone."""


class Judgement(NamedTuple):
    objective: Objective
    of: Summary
    groups: list[Standing]
    overall: Standing

    @property
    def met(self) -> bool | None:
        """None if nothing was missed, but nothing could be judged on some limit either."""
        if any(standing.met is False for standing in (*self.groups, self.overall)):
            return False
        return None if self.overall.blind else True


class _Kind(NamedTuple):
    """What the judge needs to know of a row. Each has one item for each limit."""

    reasons: tuple[str, ...]
    has_figure: tuple[bool, ...]


def judge(summary: Summary, objective: Objective) -> Judgement:
    sql = reasons(objective)
    kind = [*sql.values(), *(f"({_COLUMNS[name]} IS NOT NULL)::VARCHAR" for name in sql)]
    histograms = summary.rows.grouped(summary.by, f"histogram(concat_ws(' ', {', '.join(kind)}))")
    standings, everything = [], Counter[_Kind]()
    for group in summary.groups:
        kinds = Counter({_kind(text): number for text, number in histograms[group.key][0].items()})
        everything.update(kinds)
        gathers = dimensions.gathers_failures(summary.by, group.key)
        standings.append(_standing(group.key, kinds, [group], objective, None if gathers else summary.min_calls))
    return Judgement(objective, summary, standings, _standing(None, everything, summary.groups, objective, 1))


def _kind(text: str) -> _Kind:
    words = text.split()
    half = len(words) // 2
    return _Kind(tuple(words[:half]), tuple(word == "true" for word in words[half:]))


def _standing(
    key: Key | None, kinds: Counter[_Kind], groups: Sequence[Group], objective: Objective, fewest: int | None
) -> Standing:
    """`fewest` is the least number of judged calls with which a limit binds, or None if none does."""
    parts = list(objective.parts())
    limits = parts[:-1] or parts
    tallies = {part: Counter[Mark]() for part in parts}
    not_judged, measured, streams = Counter[str](), set(), 0
    for kind, number in kinds.items():
        marked = _marked(kind.reasons)
        for part, (mark, _) in zip(parts, marked, strict=True):
            tallies[part][mark] += number
        unjudged = [reason for mark, reason in marked if reason and mark is not Mark.MISSED]
        if unjudged and marked[-1][0] is not Mark.MISSED:
            not_judged[unjudged[0]] += number
        for limit, reason, has_figure in zip(limits, kind.reasons, kind.has_figure, strict=True):
            if has_figure and reason in ("met", "late", "failed"):
                measured.add(limit)
            if has_figure and limit == "ttft" and reason != "interrupted":
                streams += number
    shares = {part: MetShare(tally[Mark.MET], tally[Mark.MET] + tally[Mark.MISSED]) for part, tally in tallies.items()}

    # A failure misses every limit. Where the calls that worked lack the figure, as calls that were not streamed lack a
    # first token, only failures are judged, and their share means nothing.
    some_worked = any(group.failing < group.awaited for group in groups)
    blind = [limit for limit in limits if limit not in measured and (some_worked or not shares[limit].judged)]
    # Each limit must also hold alone, or short replies, which have no time per token, would water down its misses.
    binding = [
        part for part in parts if part not in blind and blind != limits and fewest and shares[part].judged >= fewest
    ]
    short = [part for part in binding if not shares[part].reaches(objective.percent)]
    given_up = tallies[limits[0]][Mark.GIVEN_UP]
    enough = fewest and streams >= GIVEN_UP_FROM_STREAMS and given_up >= GIVEN_UP_FROM
    if enough and 100 * given_up > objective.given_up * streams:
        short.append(GIVEN_UP)
    met = False if short else True if binding else None
    missed = tallies[parts[-1]][Mark.MISSED]
    return Standing(key, kinds.total(), shares, missed, given_up, streams, not_judged, blind, short, met)
