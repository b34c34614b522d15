"""The findings as tables of plain text, which the terminal, Markdown and HTML all show."""

from collections import Counter
from typing import NamedTuple

from ..._core import catalog, names
from ..._core.catalog import Figure
from ..limits import format_duration
from .baseline import FALSE_ALARMS, Change, Comparison
from .findings import NONE, Findings, amount, cells, name, share
from .groups import Key
from .objective import Objective
from .summary import PERCENTILES, UNRANKED, Group, Summary, slow_tail, time_split

# Decode speed leads: unlike generation speed, it is not flattered by a model that thinks in silence.
_RANKED_BY = (catalog.DECODE_SPEED, catalog.THROUGHPUT, catalog.TIME_TO_FIRST_TOKEN)

MISSED, WORSE = ALARMS = ("MISSED", "WORSE")


class Table(NamedTuple):
    title: str
    caption: str
    headers: list[str]
    rows: list[list[str]]
    text_columns: int
    """The columns after these are aligned to the right."""


def overview(findings: Findings) -> list[Table]:
    calls = findings.calls
    if not calls.groups:
        return []
    ranked = [figure for figure in _RANKED_BY if any(_rank(group, figure) != NONE for group in calls.groups)]
    lead = (ranked or _RANKED_BY)[0]
    columns = {
        "first token": (catalog.TIME_TO_FIRST_TOKEN, 50),
        "P95": (catalog.TIME_TO_FIRST_TOKEN, 95),
        "decode tok/s": (catalog.DECODE_SPEED, 50),
        "P05": (catalog.DECODE_SPEED, 5),
        "throughput": (catalog.THROUGHPUT, 50),
    }
    columns = {
        header: column
        for header, column in columns.items()
        if any(_point(group, *column) != NONE for group in calls.groups)
    }
    rows = [
        [
            _rank(group, lead),
            *cells(group.key),
            *(f"{n:,}" for n in (len(group.members), group.errors.total(), group.cancelled, group.withheld.total())),
            *(_point(group, *column) for column in columns.values()),
        ]
        for group in calls.ranking(lead)
    ]
    caption = f"Medians and slow tails, ranked by {lead.title.lower()}." if ranked else "No group is ranked."
    spreads = (group.spreads.get(figure) for group in calls.groups for figure in _RANKED_BY)
    if any(spread and not spread.percentiles for spread in spreads):
        caption += f" Under {findings.min_calls:,} values (--min-calls), a figure is shown as a range."
    headers = ["#", *_by(calls), "calls", "errors", "cancelled", "withheld", *columns]
    return [Table("Ranking", caption, headers, rows, 1 + len(calls.by))]


def _point(group: Group, figure: Figure, percent: int) -> str:
    spread = group.spreads.get(figure)
    if spread is None:
        return NONE
    if spread.percentiles:
        return amount(spread.percentiles[percent], figure.unit)
    return NONE if percent == slow_tail(figure) else _range(group, figure)


def _range(group: Group, figure: Figure) -> str:
    spread = group.spreads[figure]
    return " to ".join(dict.fromkeys(amount(value, figure.unit) for value in (spread.low, spread.high)))


def _rank(group: Group, figure: Figure) -> str:
    spread = group.spreads.get(figure)
    return str(spread.rank) if spread and spread.rank else NONE


def _by(summary: Summary) -> list[str]:
    return [each.name for each in summary.by]


def heading(figure: Figure) -> str:
    return figure.title + (", tok/s" if figure.unit == catalog.SPEED else "")


def percentiles(summary: Summary, figures: list[Figure]) -> list[Table]:
    return [table for figure in figures if (table := _percentiles(summary, figure)).rows]


def _percentiles(summary: Summary, figure: Figure) -> Table:
    spreads = [(group, group.spreads[figure]) for group in summary.ranking(figure) if figure in group.spreads]
    points = PERCENTILES if any(spread.percentiles for _, spread in spreads) else ()
    ranges = not all(spread.percentiles for _, spread in spreads)
    ranks = figure not in UNRANKED
    rows = [
        [
            *([_rank(group, figure)] if ranks else []),
            *cells(group.key),
            f"{spread.count:,}",
            *(amount(spread.percentiles[point], figure.unit) if spread.percentiles else NONE for point in points),
            *(["" if spread.percentiles else _range(group, figure)] if ranges else []),
        ]
        for group, spread in spreads
    ]
    headers = ["#"] * ranks + _by(summary) + ["n"] + [f"P{point:02}" for point in points] + ["range"] * ranges
    ranked_on = " Ranked on cache misses only." if figure is catalog.PREFILL_SPEED else ""
    return Table(heading(figure), f"{figure.formula}.{ranked_on}", headers, rows, ranks + len(summary.by))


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
    return [Table("Errors and withheld speeds", caption, ["kind", "cause", "calls"], rows, 2)] if rows else []


def sessions(findings: Findings) -> list[Table]:
    rows = []
    for group in findings.sessions.groups:
        times = [NONE] * 3
        if split := time_split(findings.sessions, group):
            portion = f"{split.model / sum(split):.0%}" if sum(split) else NONE
            times = [*(amount(time, catalog.SECONDS) for time in split), portion]
        duration = [_point(group, catalog.SESSION_DURATION, percent) for percent in (50, 95)]
        rows.append([*cells(group.key), f"{len(group.members):,}", *duration, *times])
    headers = [*_by(findings.sessions), "sessions", "duration", "P95", "model time", "other time", "model's share"]
    caption = "Median duration, and the mean time with a provider against the rest: tools and the app's own work."
    return [Table("Sessions", caption, headers, rows, len(findings.sessions.by))] if rows else []


def checks(findings: Findings) -> list[Table]:
    by = _by(findings.calls)
    return [
        *([_objective(findings.objective, by)] if findings.objective else []),
        *(_comparison(findings.comparison, by) if findings.comparison else []),
    ]


def _cells(key: Key | None, by: list[str]) -> list[str]:
    return [name(key)] + [""] * (len(by) - 1) if key is None else cells(key)


def _objective(objective: Objective, by: list[str]) -> Table:
    limits = {flag: f"{flag} {format_duration(limit)}" for flag, limit in objective.limits._asdict().items() if limit}
    rows = [
        [
            *_cells(standing.key, by),
            f"{standing.calls:,}",
            *(f"{share(part)} of {part.judged:,}" if part.judged else NONE for part in standing.shares.values()),
            {True: "met", False: MISSED, None: NONE}[standing.met],
        ]
        for standing in objective.standings
    ]
    headers = [*by, "calls", *(limits.get(flag, flag) for flag in objective.standings[0].shares), "objective"]
    caption = "A failed call is a miss. A call without the figure, such as one that was not streamed, is not judged."
    return Table("Calls within the limits", caption, headers, rows, len(by))


def _comparison(comparison: Comparison, by: list[str]) -> list[Table]:
    changes = sorted(comparison.changes, key=lambda change: change.verdict != "worse")
    headers = [*by, "figure", "n", "baseline", "now", "change", "interval", "verdict"]
    caption = (
        f"A change counts if it is {comparison.tolerance * 100:g}% or more and its interval excludes zero. "
        f"The intervals hold together with {1 - 2 * FALSE_ALARMS:.0%} confidence."
    )
    tables = [Table("Against the baseline", caption, headers, [_change(change, by) for change in changes], len(by) + 1)]
    if comparison.skipped:
        rows = [[*cells(key), reason] for key, reason in comparison.skipped]
        tables.append(Table("Not compared", "", [*by, "reason"], rows, len(by) + 1))
    return tables


def _change(change: Change, by: list[str]) -> list[str]:
    old, new, *bounds = change.estimate
    if change.figure is None:
        what, unit, values = "Failed calls", "pt", [f"{value:.1%}" for value in (old, new)]
    else:
        what = heading(change.figure) + ("" if change.statistic == "typical" else f", {change.statistic.upper()}")
        unit, values = "%", [amount(value, change.figure.unit) for value in (old, new)]
    size, low, high = (f"{bound * 100:+.1f}{unit}" if bound < 100 else "any" for bound in bounds)
    counts = " / ".join(f"{number:,}" for number in change.counts)
    verdict = WORSE if change.verdict == "worse" else change.verdict
    return [*_cells(change.key, by), what, counts, *values, size, f"{low} to {high}", verdict]
