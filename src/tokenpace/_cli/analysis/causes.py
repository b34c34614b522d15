"""Why a group missed: its errors, and the phases that most separate its misses from the calls that met the limit."""

from collections import Counter
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from . import judge, timeline
from .judge import Judgement, Standing
from .objective import BLOCKING
from .reader import Log
from .timeline import Phase

_SAMPLE = 200
"""Of a group's misses, and of its calls that met the limit, the newest this many are compared."""
_NOTABLE = 0.1
"""Of the limit. Failures that took less time than this over the usual are explained by their errors alone."""
_RUNNER_UP = 0.5
"""A second phase is named if it adds this share of what the first does."""
_IN_THE_APP = (timeline.APP, timeline.TOOL, timeline.BUSY, timeline.OTHER)


class Cause(NamedTuple):
    errors: Counter[str]
    phases: list[tuple[Phase, float | None]]
    """With the seconds that each adds to a miss, on average. Time per token has no such number."""


def explain(judgement: Judgement, standings: Sequence[Standing], log: Log) -> list[Cause]:
    """For each of these groups, under the limit that it missed most often."""
    summary, objective = judgement.of, judgement.objective
    limits = [_most_missed(standing) for standing in standings]
    errors = {group.key: group.errors for group in summary.groups}
    causes = {}
    for limit, reason in judge.reasons(objective).items():
        if not (keys := [each.key for each, own in zip(standings, limits, strict=True) if own == limit and each.key]):
            continue
        tests = ("= 'met'", "IN ('late', 'given_up')", "= 'failed'")
        newest = [f"coalesce(max(line, {_SAMPLE}) FILTER ({reason} {test}), [])" for test in tests]
        # A group in which nothing met the limit is compared with what did in the others.
        lines, (all_met,) = summary.rows.grouped(summary.by, *newest), summary.rows.total(newest[0])
        samples = {key: (lines[key][0] or all_met, lines[key][1] or lines[key][2]) for key in keys}
        chosen = summary.rows.at({line for sample in samples.values() for side in sample for line in side})
        until = dict(chosen.select("line", "wait")) if limit == "ttft" else {}
        cut = timeline.of_calls if objective.on == "call" else timeline.of_sessions
        times = {
            line: timeline.totals(parts, until.get(line) or inf) | {Phase(timeline.BLOCKED): blocked}
            for line, parts, blocked in cut(log, chosen)
        }
        for key, (met, missed) in samples.items():
            only_failed = not lines[key][1]
            phases: list[tuple[Phase, float | None]] = []
            if limit != "tpot":
                least = _NOTABLE * getattr(objective.limits, limit) if only_failed else 0.0
                phases += _grown([times[line] for line in missed], [times[line] for line in met], least)
            elif not only_failed:
                phases.append((Phase(timeline.GENERATION), None))
            causes[key] = Cause(errors[key], phases)
    return [causes[each.key] for each in standings if each.key]


def _most_missed(standing: Standing) -> str:
    parts = list(standing.shares)
    missed = {
        limit: standing.shares[limit].judged - standing.shares[limit].met + standing.given_up * (limit == "ttft")
        for limit in parts[:-1] or parts
    }
    return max(missed, key=missed.__getitem__)


def _grown(missed: list[dict[Phase, float]], met: list[dict[Phase, float]], least: float) -> list[tuple[Phase, float]]:
    """The one or two kinds of phase that grew most, each with the detail under which it did."""
    growth: dict[Phase, float] = {}
    for sample, sign in ((missed, 1), (met, -1)):
        for times in sample:
            for phase, seconds in times.items():
                growth[phase] = growth.get(phase, 0) + sign * seconds / len(sample)
    kinds: dict[str, float] = {}
    for phase, seconds in growth.items():
        kinds[phase.kind] = kinds.get(phase.kind, 0) + seconds
    blocked = kinds.pop(timeline.BLOCKED, 0)
    in_the_app = sum(max(kinds.get(kind, 0), 0) for kind in _IN_THE_APP)
    # The app's own work has the first claim on blocked time.
    left_for_timeouts = 0.0 if _always_blocked(met) else blocked - BLOCKING * in_the_app
    found = []
    for kind in sorted(kinds, key=kinds.__getitem__, reverse=True)[:2]:
        if kinds[kind] > max(least, 0) and kinds[kind] >= _RUNNER_UP * max(kinds.values()):
            phase = max((phase for phase in growth if phase.kind == kind), key=growth.__getitem__)
            if kind in _IN_THE_APP and blocked >= BLOCKING * kinds[kind]:
                phase = Phase(timeline.BLOCKED, f"in the tool {phase.detail}" if kind == timeline.TOOL else "")
                blocked -= kinds[kind]
            elif phase.timed_out and left_for_timeouts >= BLOCKING * kinds[kind]:
                phase = Phase(timeline.BLOCKED, "calls timed out")
                left_for_timeouts -= kinds[kind]
            found.append((phase, kinds[kind]))
    return found


def _always_blocked(met: list[dict[Phase, float]]) -> bool:
    """As under a sync client in async code. There a call that hangs is the cause of the stall, and not its result."""
    blocked = Phase(timeline.BLOCKED)
    held = sum(times[blocked] > BLOCKING * (sum(times.values()) - times[blocked]) for times in met)
    return 2 * held > len(met)
