"""Puts groups in order of speed, so that failing never helps one."""

from collections.abc import Mapping
from heapq import heappop, heappush
from math import inf
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from ..._core import catalog
from ..._core.catalog import Figure
from .dimensions import Key

if TYPE_CHECKING:
    from .summariser import Group, Summary

UNANSWERED_POINTS, UNANSWERED_FROM = 10, 3


class RankedGroup(NamedTuple):
    group: "Group"
    rank: int | None
    """None for a group with too few calls, without the figures, or with an endless time."""
    seconds: float | None
    """Endless where half of the calls or more failed or went unanswered."""
    held_back: bool
    """Whether it stands below a slower group, for its unanswered calls."""


class Ranking(NamedTuple):
    basis: Literal["typical reply", "wait", "duration"]
    tokens: float | None
    """The length of the typical reply."""
    places: list[RankedGroup]
    """The ranked groups in order, and then the rest."""
    waits: dict[Key, float]
    """Each group's median wait, with the unanswered as the longest."""


def held_below(group: "Group", other: "Group") -> bool:
    """A median hides a tail, so a group that leaves many more calls unanswered is never above the other."""
    # In whole numbers, so that exactly ten points are not over ten points.
    own, theirs = group.awaited, max(other.awaited, 1)
    ahead = group.unanswered * theirs - other.unanswered * own
    return group.unanswered >= UNANSWERED_FROM and 100 * ahead > UNANSWERED_POINTS * own * theirs


def ranks(scores: Mapping["Group", float]) -> dict["Group", int]:
    """In order: at each step, the lowest score that is held below none of the rest. Equal scores share a rank."""
    by_share = sorted(scores, key=lambda group: group.unanswered_share)
    ready: list[tuple[float, int]] = []
    waiting = []
    for place, group in reversed(list(enumerate(by_share))):
        if group.unanswered < UNANSWERED_FROM:
            heappush(ready, (scores[group], place))
        else:
            waiting.append(place)
    found: dict[Group, int] = {}
    tie = None  # The most reliable of the groups that share the latest rank.
    # Whoever is not held below the most reliable of the rest is held below none of them.
    for most_reliable in by_share:
        while most_reliable not in found:
            while waiting and not held_below(by_share[waiting[-1]], most_reliable):
                heappush(ready, (scores[by_share[waiting[-1]]], waiting.pop()))
            group = by_share[heappop(ready)[1]]
            if tie and scores[group] == scores[tie] and not held_below(group, tie):
                found[group], tie = found[tie], min(tie, group, key=lambda each: each.unanswered_share)
            else:
                found[group], tie = len(found) + 1, group
    return found


def rank(summary: "Summary") -> Ranking:
    """By the time for a typical reply: the median wait, plus the median time per token for the median output."""

    def medians(figure: Figure) -> tuple[dict[Key, float], dict[Key, int]]:
        samples = summary.samples(figure)
        sizes = {key: len(sample) for key, sample in samples.items()}
        return {key: float(np.median(sample)) for key, sample in samples.items()}, sizes

    (waits, streams), (paces, _) = medians(catalog.STREAM_WAIT), medians(catalog.TIME_PER_OUTPUT_TOKEN)
    (tokens,) = summary.rows.where("outcome = 'ok'").total("median(usage_output_tokens)")
    contenders = [group for group in summary.groups if group.awaited >= summary.min_calls]
    # Small groups are not ranked, so they must not decide how the others are.
    working = [group for group in summary.groups if group.failing < group.awaited]
    working = [group for group in working if group.awaited >= summary.min_calls] or working
    all_stream = all(2 * streams.get(group.key, 0) >= group.awaited for group in working)
    paced = [group.key in paces and tokens is not None for group in working]

    basis: Literal["typical reply", "wait", "duration"]
    if all_stream and not any(paced):  # Speech, or replies that are too short to have a speed.
        basis, seconds = "wait", waits
    elif all_stream and all(paced):
        basis = "typical reply"
        seconds = {key: waits[key] + paces[key] * max(tokens, 1) for key in paces.keys() & waits}
    else:
        basis, (seconds, _) = "duration", medians(catalog.DURATION)

    places, slowest = [], -inf
    found = ranks({group: seconds[group.key] for group in contenders if seconds.get(group.key, inf) < inf})
    for group, number in found.items():
        places.append(RankedGroup(group, number, seconds[group.key], seconds[group.key] < slowest))
        slowest = max(slowest, seconds[group.key])
    # These get no number, but a reader takes their order for a ranking all the same.
    rest = ranks({group: seconds.get(group.key, inf) for group in summary.groups if group not in found})
    places += [RankedGroup(group, None, seconds.get(group.key), False) for group in rest]
    return Ranking(basis, tokens if basis == "typical reply" else None, places, waits)
