"""The results as tables and sentences in plain text, for the terminal, Markdown and the page alike."""

import statistics
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from ..._core import catalog, names
from ..._core.catalog import Figure
from ..analysis import prefill
from ..analysis.limits import Limits
from ..table import Table
from ..wording import NONE, amount, share
from . import prompts, results, winners
from .plan import ALONE, Plan, Workload
from .results import FIGURES, Result
from .runner import Pairing

_NO_PREFILL = "Prefill speed needs a cache miss, and either the server's own prefill time or 16,000 input tokens."
_JUDGED = {True: "met", False: "missed", None: "not judged"}


class Point(NamedTuple):
    load: str
    system: float
    per_user: float
    met: bool | None
    """Whether the load met the limits, if it was judged."""
    best: bool
    """The highest load that meets the limits."""


class Verdict(NamedTuple):
    sentence: str
    passed: bool | None


class Section(NamedTuple):
    """Of one workload."""

    title: str
    tables: list[Table]
    curves: dict[str, list[Point]]
    verdicts: list[Verdict]
    notes: list[str]


class Outcome(NamedTuple):
    """All that a run has to show."""

    plan: Plan
    started: datetime
    results: Sequence[Result]
    warmup: Table | None
    sections: list[Section]
    endings: list[str]
    """Why any part of the plan was not carried out."""

    @property
    def date(self) -> str:
        return f"{self.started:%Y-%m-%d %H:%M %Z}"


def sections(plan: Plan, done: Sequence[Result]) -> Iterator[Section]:
    for workload in plan.workloads:
        if not (ours := [result for result in done if result.workload is workload]):
            continue
        tables, curves = [_per_call(ours)], {}
        if any(result.load != ALONE for result in ours):
            tables.append(_system(plan, ours))
            curves = _curves(ours, plan.limits)
        if workload.replay:
            tables.append(_fidelity(plan, ours))
        notes = [note for result in ours for note in _notes(result)]
        if contests := list(winners.contests(ours)):
            tables.append(_winners(contests))
        elif len({result.target for result in ours}) > 1:
            notes.append("There is no clear winner: no two targets have calls enough at the same load.")
        if any(result.good and not any(map(result.sample, prefill.FIGURES)) for result in ours):
            notes.append(_NO_PREFILL)
        verdicts = [_verdict(sweep, plan) for sweep in results.sweeps(ours) if plan.limits]
        yield Section(_title(workload, ours), tables, curves, verdicts, notes)


def warmup(pairings: Sequence[Pairing]) -> Table | None:
    lines, alarms = [], []
    for index, pairing in enumerate(pairing for pairing in pairings if pairing.warmups):
        first, good = pairing.warmups[0].record, sum(call.ok for call in pairing.warmups)
        times = (amount(first.get(f.name), f.unit) for f in (catalog.TIME_TO_FIRST_TOKEN, catalog.SERVER_LOAD_TIME))
        lines.append([pairing.target.name, pairing.workload.name, f"{good}/{len(pairing.warmups)}", *times])
        alarms += [index] * (good < len(pairing.warmups))
    headers = ("target", "workload", "ok", "first call's first token", "its model load")
    return Table("Warm-up", headers, lines, 2, "Left out of all other figures.", alarms) if lines else None


def step(result: Result, limits: Limits) -> str:
    """A line for the user to follow a search by."""
    behind = ", but the server fell behind" * result.fell_behind()
    within = f" ({_within(result, limits)} within the limits{behind})" * (result.meets(limits) is not None)
    return f"Search: {result.target.name} at {result.load}: {_JUDGED[result.meets(limits)]}{within}"


def _title(workload: Workload, ours: Sequence[Result]) -> str:
    def counted(name: str) -> str:
        medians = sorted(round(statistics.median(found)) for result in ours if (found := result.values(name)))
        if not medians:
            return "?"
        return f"{medians[0]:,}" if medians[0] == medians[-1] else f"{medians[0]:,} to {medians[-1]:,}"

    title = f"Workload {workload.name}"
    if workload.replay or not any(result.values(names.OUTPUT_TOKENS) for result in ours):
        return title
    return f"{title}: {counted(names.INPUT_TOKENS)} tokens in, {counted(names.OUTPUT_TOKENS)} out"


def _per_call(ours: Sequence[Result]) -> Table:
    shown = [f for f in FIGURES if f not in prefill.FIGURES or any(result.sample(f) for result in ours)]
    lines = [
        [result.target.name, str(result.load), f"{len(result.good)}/{len(result.calls)}"]
        + [_spread(result, figure) for figure in shown]
        for result in ours
    ]
    far = any(len(result.percentiles(figure)) > 2 for result in ours for figure in shown)
    caption = f"The median, and in brackets where the slowest 5%{' and 1%' * far} begin."
    alarms = [index for index, result in enumerate(ours) if result.errors()]
    return Table("Each call", ["target", "load", "ok", *(FIGURES[f] for f in shown)], lines, 2, caption, alarms)


def _spread(result: Result, figure: Figure) -> str:
    median, *tails = [amount(value, figure.unit) for value in result.percentiles(figure).values()] or [NONE]
    return f"{median} ({'; '.join(tails)})" if tails else median


def _system(plan: Plan, ours: Sequence[Result]) -> Table:
    limits, lines = plan.limits, []
    for result in ours:
        speeds = (*(result.system_speed() or (None, None)), result.per_user_speed())
        judged = [_within(result, limits), _JUDGED[result.meets(limits)]] if limits else []
        lines.append([result.target.name, str(result.load), *map(amount, speeds), *judged])
    headers = ["target", "load", "requests/s", "system tok/s", "per-user tok/s"]
    headers += ["within limits", "limits"] if limits else []
    caption = "While the load was steady." + " The rows are the steps of the search, in order." * plan.find
    alarms = [index for index, result in enumerate(ours) if result.meets(limits) is False]
    return Table("The whole system", headers, lines, 2, caption, alarms)


def _within(result: Result, limits: Limits) -> str:
    within = result.within_limits(limits)
    return NONE if within is None else share(int(within * 1000 + 1e-9), 1000)


def _fidelity(plan: Plan, ours: Sequence[Result]) -> Table:
    def pair(ran: float | None, logged: float | None) -> str:
        return f"{amount(ran)} ({amount(logged)})"

    lines = []
    for result in ours:
        shapes = [prompts.shape_of(result.workload, number) for number in range(len(result.calls))]
        sent, written, shared = (statistics.fmean(column) for column in zip(*shapes, strict=True))
        counted = [result.values(name) for name in (names.INPUT_TOKENS, names.OUTPUT_TOKENS, names.CACHED_TOKENS)]
        means = [statistics.fmean(values) if values else None for values in counted]
        starts = [call.start for call in result.calls]
        rate = (len(starts) - 1) / (max(starts) - min(starts)) if max(starts) > min(starts) else None
        planned = plan.rate_at(result.workload, result.load), sent, written, shared
        lines.append([result.target.name, str(result.load), *map(pair, (rate, *means), planned)])
    headers = ("target", "load", "calls/s", "tokens in", "tokens out", "cached")
    caption = "Means by the server's counts, and in brackets the log's."
    return Table("The replay against the log", headers, lines, 2, caption)


def _winners(contests: Sequence[winners.Contest]) -> Table:
    lines = [
        [
            str(contest.load),
            FIGURES[contest.figure],
            contest.leader if contest.clear else "no clear winner",
            f"{contest.leader} against {contest.second}"
            + f"; too few figures from {', '.join(contest.absent)}" * bool(contest.absent),
            f"{contest.lead.change:+.1%} ({contest.lead.low:+.1%} to {contest.lead.high:+.1%})",
        ]
        for contest in contests
    ]
    caption = f"The best against the next, with a {winners.CONFIDENCE:.0%} interval."
    return Table("Winners", ("load", "figure", "winner", "compared", "difference"), lines, 4, caption)


def _curves(ours: Sequence[Result], limits: Limits) -> dict[str, list[Point]]:
    curves = {}
    several_kinds = len({result.load.kind for result in ours}) > 1
    for sweep in results.sweeps(ours):
        best = results.highest_load(sweep, limits)
        points = []
        for result in sweep:
            system, per_user = result.system_speed(), result.per_user_speed()
            if system and system.tokens and per_user:
                points.append(Point(str(result.load), system.tokens, per_user, result.meets(limits), result is best))
        if points:
            curves[sweep[0].target.name + f", by {sweep[0].load.kind}" * several_kinds] = points
    return curves


def _verdict(sweep: Sequence[Result], plan: Plan) -> Verdict:
    limits = plan.limits
    name, goal = sweep[0].target.name, f"{limits} for {results.REQUIRED_SHARE:.0%} of calls"
    if not (best := results.highest_load(sweep, limits)):
        if any(result.meets(limits) is False for result in sweep):
            return Verdict(f"{name}: no load met the limits ({goal}).", False)
        if not any(result.complete for result in sweep):
            return Verdict(f"{name}: no load ran to its end, so none is judged.", None)
        return Verdict(f"{name}: too few calls have the figures to tell whether it keeps {limits}.", None)
    above = sweep[sweep.index(best) + 1 :]
    judged = any(result.meets(limits) is not None for result in above)
    extent = "" if judged else ", the highest judged" if above else ", the highest tried"
    sentence = f"{name}: the highest load with {goal} is {best.load}{extent}."
    if passed := [str(result.load) for result in above if result.meets(limits)]:
        lower = "missed them" if above[0].meets(limits) is False else "could not be judged"
        sentence += f" The pass at {', '.join(passed)} does not count: {above[0].load} {lower}, so it may be luck."
    return Verdict(sentence, True)


def _notes(result: Result) -> Iterator[str]:
    where, total, workload = f"{result.target.name} at {result.load}", len(result.calls), result.workload
    problems = {call.record[names.ERROR_TYPE]: call.problem for call in result.calls if not call.ok}
    for cause, count in result.errors().items():
        yield f"{where}: {count} of {total} calls failed ({cause}): {problems[cause]}."
    if withheld := result.withheld():
        reasons = "; ".join(names.WITHHELD_REASONS.get(reason, reason) for reason, _ in withheld.most_common())
        yield f"{where}: {withheld.total()} of {total} calls have no decode speed: {reasons}."
    if not result.good:
        return
    if not result.complete:
        yield f"{where}: the load was cut short, so it is not judged."
    if cache := _cache_use(result):
        yield f"{where}: {cache}."
    asked = sum(prompts.shape_of(workload, number).output for number in range(total)) / total
    lengths = result.values(names.OUTPUT_TOKENS)
    if lengths and not workload.prompts and statistics.fmean(lengths) < asked / 2:
        yield f"{where}: replies stopped before half of the {asked:,.0f} tokens allowed, on average."
    if result.complete and result.load != ALONE and result.system_speed() is None:
        yield f"{where}: the load was not steady for long enough to give a system speed; run more trials."
    if result.fell_behind():
        yield f"{where}: the server fell behind, so it cannot keep up this rate."
    if sign := result.client_trouble():
        remedy = "; try --workers, on a machine with cores to spare" * (result.load != ALONE)
        yield f"Warning: for {where}, this client may be the bottleneck, not the server: {sign}{remedy}."


def _cache_use(result: Result) -> str | None:
    hits, cached = result.values(names.CACHE).count("hit"), result.values(names.CACHED_TOKENS)
    counted = f"{hits} of {len(result.calls)} calls took half or more of their input from a cache"
    if not (result.workload.warm_cache or result.workload.longest_prefix):
        return counted if hits else None
    if not cached:
        return "the server reports no cache use"
    return f"{counted}, which held {sum(cached) / (sum(result.values(names.INPUT_TOKENS)) or 1):.0%} of all input"
