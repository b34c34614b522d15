"""The verdicts in words. Every command and page shows these sentences as they are."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..._core import catalog
from ..wording import amount, count, share
from . import causes, dimensions
from .baseline import Change, Comparison, Fate
from .causes import Cause
from .columns import column
from .judge import GIVEN_UP, REASONS, Judgement, Standing, judge
from .loads import Floor
from .objective import Limits, format_duration
from .reader import Log
from .summariser import Summary

_MOST_NAMED = 10


class Verdict(NamedTuple):
    passed: bool | None
    """None where nothing could be judged."""
    sentence: str
    details: Sequence[str] = ()
    """The worst groups and routes, each with its cause."""


def of_objective(judgement: Judgement, log: Log) -> Verdict:
    objective, overall = judgement.objective, judgement.overall
    parts, noun = objective.parts(), objective.on
    if judgement.met is None:
        failed = sum(group.errors.total() for group in judgement.of.groups)
        why = _listed(overall.not_judged + Counter(failed=failed)) or "the log has none"
        return Verdict(None, f"No {noun} can be judged on {objective.in_words(overall.blind[0])}: {why}.")

    def had(standing: Standing, part: str) -> str:
        where = "" if standing.key is None else f" of {dimensions.name(standing.key)}"
        if part == GIVEN_UP:
            streams = count(standing.streams, "stream" if noun == "call" else noun)
            limit = format_duration(objective.limits.ttft or 0)
            portion = share(standing.given_up, standing.streams, up=True)
            return f"{portion} of {streams}{where} were given up before {limit}"
        met, judged = standing.shares[part]
        return f"{share(met, judged)} of {count(judged, f'judged {noun}')}{where} had {objective.in_words(part)}"

    # A limit that fails alone says more than all of them together, and a group need not repeat what all calls miss.
    short = [
        (each, part)
        for each in (overall, *_worst(judgement))
        for part in each.short
        if part in (*Limits._fields, GIVEN_UP) or set(Limits._fields).isdisjoint(each.short)
        if each is overall or part not in overall.short
    ]
    clauses = []
    if slow := [had(*each) for each in short or [(overall, [*parts][-1])] if each[1] != GIVEN_UP]:
        clauses.append(f"{_some(slow)}; {float(objective.percent):.10g}% must.")
    if abandoned := [had(*each) for each in short if each[1] == GIVEN_UP]:
        clauses.append(f"{_some(abandoned)}; at most {float(objective.given_up):.10g}% may be.")
    if unjudged := overall.not_judged.total():
        on_all = " on every limit" if len(parts) > 1 else ""
        clauses.append(f"{count(unjudged, noun)} could not be judged{on_all}: {_listed(overall.not_judged)}.")
    else:
        clauses.append(f"Every {noun} was judged.")
    sentence = f"Objective {'met' if judgement.met else 'missed'}: {' '.join(clauses)}"
    return Verdict(judgement.met, sentence, () if judgement.met else _details(judgement, log))


def _listed(reasons: Counter[str]) -> str:
    return "; ".join(f"{number:,} {REASONS[reason]}" for reason, number in reasons.most_common())


def _worst(judgement: Judgement) -> list[Standing]:
    """The groups that missed more than their allowance: first those that fail alone, then by how much."""
    objective = judgement.objective

    def excess(standing: Standing) -> float:
        missed = max(float(judged * objective.percent / 100 - met) for met, judged in standing.shares.values())
        given_up = float(standing.given_up - standing.streams * objective.given_up / 100)
        return max(missed, 0) + max(given_up, 0)

    over = [standing for standing in judgement.groups if excess(standing)]
    return sorted(over, key=lambda standing: (standing.met is not False, -excess(standing)))


def _details(judgement: Judgement, log: Log) -> list[str]:
    summary = judgement.of
    lines = _named(judgement, log, "", _MOST_NAMED)
    # One model often serves every route, and then only the routes tell where to look.
    place = next((each for each in (dimensions.ROUTE, dimensions.SESSION) if summary.rows.has(each)), None)
    if place and {dimensions.ROUTE.key, dimensions.SESSION.key}.isdisjoint(each.key for each in summary.by):
        routes = Summary(summary.rows.where(f"{column(place.key)} IS NOT NULL"), [place], (), summary.min_calls)
        if len(routes.groups) > 1:
            lines += _named(judge(routes, judgement.objective), log, f"{place.name} ", max(_MOST_NAMED - len(lines), 3))
    return lines


def _named(judgement: Judgement, log: Log, prefix: str, most: int) -> list[str]:
    worst, noun = _worst(judgement), judgement.objective.on
    lines = []
    for standing, cause in zip(worst, causes.explain(judgement, worst[:most], log), strict=False):
        fates = {"missed": standing.missed, "given up": standing.given_up}
        listed = " and ".join(f"{number:,} {fate}" for fate, number in fates.items() if number)
        name = dimensions.name(standing.key or ())
        lines.append(f"{prefix}{name}: {listed} of {count(standing.calls, noun)}.{_cause(cause, sum(fates.values()))}")
    return lines + [f"And {len(worst) - most:,} more."] * (len(worst) > most)


def _cause(cause: Cause, unserved: int) -> str:
    """Errors lead if they account for most of the calls that were not served."""
    found = [
        kind + (f" ({detail})" if detail else "") + (f", +{amount(seconds, catalog.SECONDS)}" if seconds else "")
        for (kind, detail, _), seconds in cause.phases
    ]
    if failed := cause.errors.total():
        errors = ", ".join(error for error, _ in cause.errors.most_common(3))
        found.insert(0 if 2 * failed >= unserved else len(found), f"{failed:,} failed ({errors})")
    return f" Cause: {'; '.join(found)}." if found else ""


def of_comparison(comparison: Comparison) -> Verdict:
    reasons = Counter(skipped.reason for skipped in comparison.skipped)
    listed = "; ".join(f"{number:,} {reason}" for reason, number in reasons.most_common())
    skipped = f" {count(reasons.total(), 'comparison')} could not be made: {listed}." if reasons else ""
    if worse := list(map(_regression, comparison.regressions)):
        return Verdict(False, f"Worse than the baseline: {_some(worse)}.{skipped}")
    made = count(len(comparison.changes), "comparison")
    return Verdict(True, f"No regression found in {made} with the baseline.{skipped}")


def _regression(change: Change) -> str:
    size = change.estimate.change
    name = f"all {change.of.noun}s" if change.key is None else dimensions.name(change.key)
    if isinstance(change.figure, Fate):
        return f"{name}, {change.figure.title.lower()} {size * 100:+.1f} points"
    statistic = change.statistic if change.statistic == "typical" else change.statistic.upper()
    return f"{name}, {statistic} {change.figure.title.lower()} {size:+.1%}"


def of_floors(floors: Sequence[Floor]) -> Verdict:
    short = [floor for floor in floors if not floor.met]
    reached = [
        f"{floor.target} / {floor.workload} "
        + (f"reached {amount(floor.best)} {floor.unit}" if floor.best else f"has no {floor.unit}")
        + f", and needs {floor.least:,g}"
        for floor in short or floors
    ]
    return Verdict(not short, f"Capacity {'missed' if short else 'met'}: {_some(reached)}.")


def outages(summary: Summary) -> list[str]:
    """A small group cannot miss an objective alone, and must still not go unseen when nothing of it works."""
    down = [f"{dimensions.name(each.key)} ({each.awaited:,})" for each in summary.groups if summary.all_failed(each)]
    # A session has no text also where its model only ever calls tools, so it may well have served its user.
    fate = "ended with no text" if summary.noun == "session" else "went unanswered"
    return [f"Every {summary.noun} failed or {fate}: {_some(down)}."] if down else []


def _some(items: list[str]) -> str:
    return "; ".join(items[:3]) + (f"; and {len(items) - 3:,} more" if len(items) > 3 else "")
