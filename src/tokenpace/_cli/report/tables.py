"""The findings as tables of plain text, which the terminal, Markdown and HTML all show."""

from collections import Counter
from collections.abc import Mapping

from ..._core import catalog, names
from ..._core.catalog import Figure
from ..analysis import groups, prefill
from ..analysis.baseline import FALSE_ALARMS, Change, Comparison
from ..analysis.findings import Findings, cells
from ..analysis.groups import Key
from ..analysis.judged import Objective
from ..analysis.limits import format_duration
from ..analysis.loads import UNITS
from ..analysis.percentiles import POINTS
from ..analysis.summary import RANKED_BY, UNRANKED, Group, Summary, time_split
from ..table import Table
from ..wording import NONE, amount, heading, share

Columns = Mapping[str, tuple[Figure, int]]
"""Headers, each with its figure and percentile."""

_OF_CALLS: Columns = {
    "first token": (catalog.TIME_TO_FIRST_TOKEN, 50),
    "P95": (catalog.TIME_TO_FIRST_TOKEN, 95),
    "decode tok/s": (catalog.DECODE_SPEED, 50),
    "P05": (catalog.DECODE_SPEED, 5),
    "throughput": (catalog.THROUGHPUT, 50),
    "duration": (catalog.DURATION, 50),
    "first audio": (catalog.TIME_TO_FIRST_AUDIO, 50),
    "audio speed": (catalog.AUDIO_SPEED, 50),
}
_OF_SESSIONS: Columns = {
    "duration": (catalog.SESSION_DURATION, 50),
    "P95": (catalog.SESSION_DURATION, 95),
    "first token": (catalog.SESSION_TIME_TO_FIRST_TOKEN, 50),
    "first text": (catalog.SESSION_TIME_TO_FIRST_TEXT, 50),
}
_OF_OPERATIONS: Columns = {
    "duration": (catalog.DURATION, 50),
    "P95": (catalog.DURATION, 95),
    "first audio": (catalog.TIME_TO_FIRST_AUDIO, 50),
}


def overview(findings: Findings) -> list[Table]:
    calls = findings.calls
    if not calls.groups:
        return []
    ranked = [figure for figure in RANKED_BY if any(_rank(group, figure).isdigit() for group in calls.groups)]
    lead, columns = (ranked or RANKED_BY)[0], _filled(calls, _OF_CALLS)
    order = calls.ranking(lead)
    rows = [
        [
            _rank(group, lead),
            *cells(group.key),
            f"{len(group.members):,}",
            "ALL" if calls.all_failed(group) else f"{group.errors.total():,}",
            f"{group.cancelled:,}",
            f"{group.withheld.total():,}",
            *_points(group, columns),
        ]
        for group in order
    ]
    caption = f"Medians and slow tails, ranked by {lead.title.lower()}." if ranked else "Medians. No group is ranked."
    spreads = (group.spreads.get(figure) for group in calls.groups for figure in RANKED_BY)
    if any(spread and not spread.enough for spread in spreads):
        caption += f" Under {findings.min_calls:,} values (--min-calls), a figure is unranked and has only a median."
    headers = ["#", *_by(calls), "calls", "errors", "cancelled", "withheld", *columns]
    alarms = [index for index, group in enumerate(order) if calls.all_failed(group)]
    return [Table("Ranking", headers, rows, 1 + len(calls.by), caption, alarms)]


def _filled(summary: Summary, columns: Columns) -> Columns:
    """Without the columns that would be all dashes."""
    return {
        header: column
        for header, column in columns.items()
        if any(_point(group, *column) is not None for group in summary.groups)
    }


def _point(group: Group, figure: Figure, percent: int) -> float | None:
    spread = group.spreads.get(figure)
    return spread.percentiles.get(percent) if spread else None


def _points(group: Group, columns: Columns) -> list[str]:
    return [amount(_point(group, figure, percent), figure.unit) for figure, percent in columns.values()]


def _rank(group: Group, figure: Figure) -> str:
    spread = group.spreads.get(figure)
    return str(spread.rank or "unranked") if spread else NONE


def _by(summary: Summary) -> list[str]:
    return [each.name for each in summary.by]


def percentiles(summary: Summary, figures: list[Figure]) -> list[Table]:
    return [table for figure in figures if (table := _percentiles(summary, figure)).rows]


def _percentiles(summary: Summary, figure: Figure) -> Table:
    spreads = [(group, group.spreads[figure]) for group in summary.ranking(figure) if figure in group.spreads]
    columns = _filled(summary, {f"P{point:02}": (figure, point) for point in POINTS})
    ranges = not all(spread.enough for _, spread in spreads)
    ranks = figure not in UNRANKED
    rows = []
    for group, spread in spreads:
        extremes = dict.fromkeys(amount(value, figure.unit) for value in (spread.low, spread.high))
        rows.append(
            [_rank(group, figure)] * ranks
            + [*cells(group.key), f"{spread.count:,}", *_points(group, columns)]
            + ["" if spread.enough else " to ".join(extremes)] * ranges
        )
    headers = ["#"] * ranks + [*_by(summary), "n", *columns] + ["range"] * ranges
    ranked_on = " Ranked on cache misses only." if figure in prefill.FIGURES else ""
    return Table(heading(figure), headers, rows, ranks + len(summary.by), f"{figure.formula}.{ranked_on}")


def causes(findings: Findings) -> list[Table]:
    errors: Counter[str] = Counter()
    withheld: Counter[str] = Counter()
    for group in findings.calls.groups:
        errors.update(group.errors)
        withheld.update(group.withheld)
    rows = [["error", cause, f"{number:,}"] for cause, number in errors.most_common()]
    for reason, number in withheld.most_common():
        rows.append(["withheld", names.WITHHELD_REASONS.get(reason, reason), f"{number:,}"])
    caption = "A failed call is in no percentile. A withheld one has no generation speed, decode speed or TPOT."
    return [Table("Errors and withheld speeds", ["kind", "cause", "calls"], rows, 2, caption)] if rows else []


def operations(findings: Findings) -> list[Table]:
    summary = findings.operations
    columns = _filled(summary, _OF_OPERATIONS)
    rows = [
        [*cells(group.key), f"{len(group.members):,}", f"{group.errors.total():,}", *_points(group, columns)]
        for group in summary.groups
    ]
    caption = "Medians and slow tails. These calls are in no ranking and no objective."
    headers = [*_by(summary), "calls", "errors", *columns]
    return [Table("Other operations", headers, rows, len(summary.by), caption)] if rows else []


def sessions(findings: Findings) -> list[Table]:
    """Medians and means stand apart, as only the means add up."""
    summary, by = findings.sessions, _by(findings.sessions)
    columns = _filled(summary, _OF_SESSIONS)
    medians = [[*cells(group.key), f"{len(group.members):,}", *_points(group, columns)] for group in summary.groups]
    means = []
    for group in summary.groups:
        if (split := time_split(summary, group)) and (whole := split.model + split.other):
            times = (whole, split.model, split.retries, max(split.other - (split.retries or 0), 0))
            portion = f"{split.model / whole:.0%}"
            means.append([*cells(group.key), *(amount(time, catalog.SECONDS) for time in times), portion])
    parts = ["duration", "model", "retries", "the rest", "model's share"]
    tables = [
        Table("Sessions", [*by, "sessions", *columns], medians, len(by), "Medians and slow tails."),
        Table("Where a session's time goes", [*by, *parts], means, len(by), "Means. The rest is tools and the app."),
    ]
    return [table for table in tables if table.rows]


def system(findings: Findings) -> list[Table]:
    rows = [[*load.by.values(), amount(load.requests), amount(load.tokens)] for load in findings.loads]
    headers = [*(each.name for each in groups.BENCH), *UNITS.values()]
    return [Table("The whole system", headers, rows, 3, "While each load was steady.")] if rows else []


def checks(findings: Findings) -> list[Table]:
    tables = system(findings)
    if findings.objective:
        tables.append(_objective(findings.objective))
    if comparison := findings.comparison:
        tables += _comparison(comparison, findings.calls, "Against the baseline")
        tables += _comparison(comparison, findings.sessions, "Sessions against the baseline")
    return tables


def _cells(key: Key | None, by: list[str], noun: str = "call") -> list[str]:
    return [f"all {noun}s"] + [""] * (len(by) - 1) if key is None else cells(key)


def _objective(objective: Objective) -> Table:
    by, noun, standings = _by(objective.of), objective.goal.on, objective.standings
    given = objective.goal.limits._asdict()
    limits = [f"{part} {format_duration(given[part])}" if part in given else part for part in objective.goal.parts()]
    rows = [
        [
            *_cells(standing.key, by, noun),
            f"{standing.calls:,}",
            *(f"{share(*part)} of {part.judged:,}" if part.judged else NONE for part in standing.shares.values()),
            {True: "met", False: "MISSED", None: "not judged alone"}[standing.met],
        ]
        for standing in standings
    ]
    caption = f"A {noun} without the figure, such as one that was not streamed, is not judged."
    caption = f"A failed call is a miss. {caption}" if noun == "call" else caption
    alarms = [index for index, standing in enumerate(standings) if standing.met is False]
    headers = [*by, f"{noun}s", *limits, "objective"]
    return Table(f"{noun.title()}s within the limits", headers, rows, len(by), caption, alarms)


def _comparison(comparison: Comparison, summary: Summary, title: str) -> list[Table]:
    by = _by(summary)
    changes = sorted((each for each in comparison.changes if each.of is summary), key=lambda c: c.verdict != "worse")
    headers = [*by, "figure", "n", "baseline", "now", "change", "interval", "verdict"]
    caption = (
        f"A change counts if it is {comparison.tolerance * 100:g}% or more and its interval excludes zero. "
        f"The intervals hold together with {1 - 2 * FALSE_ALARMS:.0%} confidence."
    )
    alarms = range(sum(change.verdict == "worse" for change in changes))
    skipped = [[*cells(key), reason] for of, key, reason in comparison.skipped if of is summary]
    tables = [
        Table(title, headers, [_change(change, by) for change in changes], len(by) + 1, caption, alarms),
        Table("Not compared", [*by, "reason"], skipped, len(by) + 1),
    ]
    return [table for table in tables if table.rows]


def _change(change: Change, by: list[str]) -> list[str]:
    old, new, *bounds = change.estimate
    if change.figure is None:
        what, unit, values = "Failed calls", "pt", [f"{value:.1%}" for value in (old, new)]
    else:
        what = heading(change.figure) + ("" if change.statistic == "typical" else f", {change.statistic.upper()}")
        unit, values = "%", [amount(value, change.figure.unit) for value in (old, new)]
    size, low, high = (f"{bound * 100:+.1f}{unit}" if bound < 100 else "any" for bound in bounds)
    counts = " / ".join(f"{number:,}" for number in change.counts)
    verdict = "WORSE" if change.verdict == "worse" else change.verdict
    return [*_cells(change.key, by), what, counts, *values, size, f"{low} to {high}", verdict]
