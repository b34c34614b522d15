"""The findings as tables of plain text, which the terminal, Markdown and HTML all show."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from math import inf

from ..._core import catalog, names
from ..._core.catalog import Figure
from ..analysis import dimensions, prefill, timeline
from ..analysis import percentiles as points
from ..analysis.baseline import FALSE_ALARMS, Change, Comparison, Fate
from ..analysis.dimensions import Key, cells
from ..analysis.findings import Findings
from ..analysis.judge import Judgement
from ..analysis.loads import UNITS
from ..analysis.objective import format_duration
from ..analysis.ranking import UNANSWERED_POINTS, Ranking
from ..analysis.summariser import UNRANKED, Group, Summary, TimeSplit, time_splits
from ..table import Table
from ..wording import NONE, amount, count, heading, share

Cells = Mapping[str, Sequence[str]]
"""Headers, each with its column."""
Points = Mapping[str, tuple[Figure, int]]
"""Headers, each with its figure and percentile."""

_OF_CALLS: Points = {
    "first token": (catalog.TIME_TO_FIRST_TOKEN, 50),
    "P95": (catalog.TIME_TO_FIRST_TOKEN, 95),
    "decode tok/s": (catalog.DECODE_SPEED, 50),
    "P05": (catalog.DECODE_SPEED, 5),
    "throughput": (catalog.THROUGHPUT, 50),
    "first audio": (catalog.TIME_TO_FIRST_AUDIO, 50),
    "audio speed": (catalog.AUDIO_SPEED, 50),
    "P95 audio gap": (catalog.AUDIO_GAP, 95),
}
OVERVIEW_FIGURES = tuple(figure for figure, _ in _OF_CALLS.values())
_OF_SESSIONS: Points = {
    "first text": (catalog.SESSION_TIME_TO_FIRST_TEXT, 50),
    "P95": (catalog.SESSION_TIME_TO_FIRST_TEXT, 95),
    "duration": (catalog.SESSION_DURATION, 50),
}
_OF_OPERATIONS: Points = {
    "duration": (catalog.DURATION, 50),
    "P95": (catalog.DURATION, 95),
    "first audio": (catalog.TIME_TO_FIRST_AUDIO, 50),
}
_MOST_TOOLS = 10


def _table(
    title: str, caption: str, summary: Summary, groups: Sequence[Group], columns: Cells, ranks: Sequence[str] = ()
) -> list[Table]:
    """One row for each group. A column in which no group has anything is left out."""
    keys = {each.name: [cells(group.key)[place] for group in groups] for place, each in enumerate(summary.by)}
    leading = [("#", ranks)] * bool(set(ranks) - {NONE}) + list(keys.items())
    filled = [*leading, *((header, column) for header, column in columns.items() if set(column) - {NONE, ""})]
    rows = list(zip(*(column for _, column in filled), strict=True))
    alarms = [index for index, group in enumerate(groups) if summary.all_failed(group)]
    return [Table(title, [header for header, _ in filled], rows, len(leading), caption, alarms)] if groups else []


def _counts(groups: Sequence[Group], noun: str) -> Cells:
    return {
        noun: [f"{group.calls:,}" for group in groups],
        "failed": [f"{group.errors.total():,}" if group.errors else NONE for group in groups],
        **_unanswered(groups),
    }


def _unanswered(groups: Sequence[Group]) -> Cells:
    return {
        "unanswered": [share(each.unanswered, each.awaited, up=True) if each.unanswered else NONE for each in groups]
    }


def _points(groups: Sequence[Group], wanted: Points) -> Cells:
    def point(group: Group, figure: Figure, percent: int) -> str:
        spread = group.spreads.get(figure)
        return amount(spread.percentiles.get(percent) if spread else None, figure.unit)

    return {header: [point(group, *which) for group in groups] for header, which in wanted.items()}


def _time(seconds: float | None) -> str:
    return "never" if seconds == inf else amount(seconds, catalog.SECONDS)


def ranking(findings: Findings) -> list[Table]:
    found = findings.ranking
    groups = [place.group for place in found.places]
    columns = {
        **_counts(groups, "calls"),
        found.basis: [_time(place.seconds) for place in found.places],
        "wait": [_time(found.waits.get(group.key)) for group in groups],
        **_points(groups, _OF_CALLS),
    }
    ranks = [f"{place.rank or NONE}{'*' * place.held_back}" for place in found.places]
    return _table("Ranking", _basis(found, findings.min_calls), findings.calls, groups, columns, ranks)


def _basis(found: Ranking, min_calls: int) -> str:
    basis = (
        f"median {found.basis}" if found.tokens is None else f"time for a typical reply of {found.tokens:,.0f} tokens"
    )
    caption = f"By the {basis}; the other figures are medians and slow tails."
    if any(place.group.awaited < min_calls for place in found.places):
        caption += f" Under {count(min_calls, 'call')} (--min-calls), a group has no rank."
    if any(place.held_back for place in found.places):
        caption += f" * Ranked lower, as its unanswered share is over {UNANSWERED_POINTS} points above another's."
    return caption


def sessions(findings: Findings) -> list[Table]:
    summary, groups = findings.sessions, findings.sessions.groups
    splits = time_splits(summary) if groups else {}

    def mean(part: Callable[[TimeSplit], float | None]) -> list[str]:
        return [_time(part(splits[group.key]) or None) if group.key in splits else NONE for group in groups]

    columns = {
        **_counts(groups, "sessions"),
        **_points(groups, _OF_SESSIONS),
        "mean: model": mean(lambda split: split.model),
        "retries": mean(lambda split: split.retries),
        "tools and app": mean(lambda split: max(split.other - (split.retries or 0), 0)),
        "loop blocked": mean(lambda split: split.blocked),
    }
    return _table("Sessions", "Medians, and then where the mean session's time goes.", summary, groups, columns)


def tools(findings: Findings) -> list[Table]:
    seconds, complete = findings.tools
    rows = []
    for name, times in list(seconds.items())[:_MOST_TOOLS]:
        found = points.percentiles(times, [50, 95] if len(times) >= findings.min_calls else [50])
        rows.append([name, f"{len(times):,}", _time(found[50]), _time(found.get(95))])
    caption = "In each session, the gaps after calls that asked for them."
    if len(seconds) > _MOST_TOOLS:
        caption += f" These {_MOST_TOOLS} of {len(seconds):,} took longest in all."
    if not complete:
        caption += f" Of the newest {timeline.TOOL_SESSIONS:,} sessions with tools."
    return [Table("Time in tools", ["tools", "sessions", "median", "P95"], rows, 1, caption)] if rows else []


def operations(findings: Findings) -> list[Table]:
    summary, groups = findings.operations, findings.operations.groups
    columns = {**_counts(groups, "calls"), **_points(groups, _OF_OPERATIONS)}
    return _table("Other operations", "These calls are in no ranking and no objective.", summary, groups, columns)


def lapses(findings: Findings) -> list[str]:
    """Why calls lack figures, as sentences."""
    errors, withheld, cancelled = Counter[str](), Counter[str](), Counter[str]()
    for group in findings.calls.groups:
        errors.update(group.errors)
        withheld.update({names.WITHHELD_REASONS.get(reason, reason): n for reason, n in group.withheld.items()})
        later = max(group.cancelled - group.given_up - group.interrupted, 0)
        cancelled.update({"before a token": group.given_up, "interrupted": group.interrupted, "after a token": later})
    return [
        f"{title}: {'; '.join(f'{cause} ({number:,})' for cause, number in causes.most_common())}."
        for title, causes in (("Failed", errors), ("Cancelled", +cancelled), ("No generation speed", withheld))
        if causes
    ]


def percentiles(findings: Findings, figures: Sequence[Figure]) -> list[Table]:
    both = findings.calls, findings.sessions
    return [table for summary in both for figure in figures for table in _percentiles(summary, figure)]


def _percentiles(summary: Summary, figure: Figure) -> list[Table]:
    groups = summary.ranked_by(figure)
    spreads = [group.spreads[figure] for group in groups]
    extremes = (dict.fromkeys(amount(value, figure.unit) for value in (each.low, each.high)) for each in spreads)
    columns = {
        "n": [f"{spread.count:,}" for spread in spreads],
        **_unanswered(groups),
        **_points(groups, {f"P{point:02}": (figure, point) for point in points.POINTS}),
        "range": ["" if spread.enough else " to ".join(ends) for spread, ends in zip(spreads, extremes, strict=True)],
    }
    ranks = [] if figure in UNRANKED else [str(spread.rank or NONE) for spread in spreads]
    ranked_on = " Ranked on cache misses only." if figure in prefill.FIGURES else ""
    return _table(heading(figure), f"{figure.formula}.{ranked_on}", summary, groups, columns, ranks)


def checks(findings: Findings, *, brief: bool = False) -> list[Table]:
    """`brief` leaves out the comparisons that found no change."""
    tables = [_objective(findings.judgement)] if findings.judgement else []
    if comparison := findings.comparison:
        tables += _comparison(comparison, findings.calls, "Against the baseline", brief)
        tables += _comparison(comparison, findings.sessions, "Sessions against the baseline", brief)
    return tables + _system(findings)


def _system(findings: Findings) -> list[Table]:
    rows = [[*load.by.values(), amount(load.requests), amount(load.tokens)] for load in findings.loads]
    headers = [*(each.name for each in dimensions.BENCH), *UNITS.values()]
    return [Table("The whole system", headers, rows, 3, "While each load was steady.")] if rows else []


def _by(summary: Summary) -> list[str]:
    return [each.name for each in summary.by]


def _cells(summary: Summary, key: Key | None) -> list[str]:
    return [f"all {summary.noun}s"] + [""] * (len(summary.by) - 1) if key is None else cells(key)


def _objective(judgement: Judgement) -> Table:
    objective, by, overall = judgement.objective, _by(judgement.of), judgement.overall
    standings = [*judgement.groups, overall] if len(judgement.groups) != 1 else [overall]
    given, noun = objective.limits._asdict(), objective.on
    limits = [f"{part} {format_duration(given[part])}" if part in given else part for part in objective.parts()]
    rows = [
        [
            *_cells(judgement.of, standing.key),
            f"{standing.calls:,}",
            *(f"{share(*part)} of {part.judged:,}" if part.judged else NONE for part in standing.shares.values()),
            *[share(standing.given_up, standing.streams, up=True)] * bool(overall.given_up),
            {True: "met", False: "MISSED", None: "not judged alone"}[standing.met],
        ]
        for standing in standings
    ]
    alarms = [index for index, standing in enumerate(standings) if standing.met is False]
    headers = [*by, f"{noun}s", *limits, *["given up"] * bool(overall.given_up), "objective"]
    return Table(f"{noun.title()}s within the limits", headers, rows, len(by), f"A failed {noun} is a miss.", alarms)


def _comparison(comparison: Comparison, summary: Summary, title: str, brief: bool) -> list[Table]:
    by = _by(summary)
    changes = sorted((each for each in comparison.changes if each.of is summary), key=lambda c: c.verdict != "worse")
    caption = (
        f"A change counts if it is {comparison.tolerance * 100:g}% or more and its interval excludes zero. "
        f"The intervals hold together with {1 - 2 * FALSE_ALARMS:.0%} confidence."
    )
    if brief:
        changes = [change for change in changes if change.verdict != "no clear change"]
        caption = "Clear changes only; --format markdown lists every comparison."
    headers = [*by, "figure", "n", "baseline", "now", "change", "interval", "verdict"]
    alarms = range(sum(change.verdict == "worse" for change in changes))
    skipped = [[*cells(key), what or "everything", why] for of, key, why, what in comparison.skipped if of is summary]
    tables = [
        Table(title, headers, list(map(_change, changes)), len(by) + 1, caption, alarms),
        Table("Not compared", [*by, "what", "reason"], skipped, len(by) + 2),
    ]
    return [table for table in tables if table.rows]


def _change(change: Change) -> list[str]:
    old, new, *bounds = change.estimate
    if isinstance(change.figure, Fate):
        what, unit, values = change.figure.title, "pt", [f"{value:.1%}" for value in (old, new)]
    else:
        what = heading(change.figure) + ("" if change.statistic == "typical" else f", {change.statistic.upper()}")
        unit, values = "%", [amount(value, change.figure.unit) for value in (old, new)]
    size, low, high = (f"{bound * 100:+.1f}{unit}" if bound < 100 else "any" for bound in bounds)
    counts = " / ".join(f"{number:,}" for number in change.counts)
    verdict = "WORSE" if change.verdict == "worse" else change.verdict
    return [*_cells(change.of, change.key), what, counts, *values, size, f"{low} to {high}", verdict]
