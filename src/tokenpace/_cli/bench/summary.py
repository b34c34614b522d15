"""The results as tables and sentences in plain text, for the terminal, Markdown and the page alike."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from ..._core import catalog, names
from ..._core.catalog import Figure
from ..analysis import objective, prefill
from ..analysis.objective import Objective, format_duration
from ..analysis.verdicts import Verdict
from ..table import Table
from ..wording import NONE, amount, count, share
from . import prompts, replay, results, settings, winners
from .caller import MeasuredCall
from .plan import ALONE, AS_LOGGED, Plan, Workload
from .results import FIGURES, Result
from .runner import Pairing

_NO_PREFILL = "Prefill speed needs a cache miss, and either the server's own prefill time or 16,000 input tokens."
_JUDGED = {True: "met", False: "missed", None: "not judged"}
_LIMITS = {"ttft": "first token", "tpot": "time per token"}
_MESSAGES_SHOWN = 3


class SweepPoint(NamedTuple):
    load: str
    system: float
    per_user: float
    met: bool | None
    """Whether the load met the limits, if it was judged."""
    best: bool
    """The highest load that meets the limits."""
    all_failed: bool = False


class WorkloadReport(NamedTuple):
    title: str
    verdicts: list[Verdict]
    ranking: Table | None
    tables: list[Table]
    curves: dict[str, list[SweepPoint]]
    plot_notes: list[str]
    notes: list[str]


class Outcome(NamedTuple):
    """All that a run has to show."""

    plan: Plan
    started: datetime
    results: Sequence[Result]
    contests: list[winners.Contest]
    sections: list[WorkloadReport]
    warmup: Table | None
    warmup_notes: list[str]
    endings: list[str]
    """Why any part of the plan was not carried out."""

    @classmethod
    def of(cls, plan: Plan, started: datetime, pairings: Sequence[Pairing], endings: list[str]) -> "Outcome":
        done = results.summarise([run for pairing in pairings for run in pairing.runs if run.calls], plan.objective)
        contests = winners.contests(done)
        sections = [
            _report(plan, ours, [contest for contest in contests if contest.workload is workload])
            for workload in plan.workloads
            if (ours := [result for result in done if result.workload is workload])
        ]
        warmed = [pairing for pairing in pairings if pairing.warmups]
        notes = [
            note
            for each in warmed
            for note in _failures(f"{each.target.name}, in the warm-up of {each.workload.name}", each.warmups)
        ]
        return cls(plan, started, done, contests, sections, _warmup(warmed) if warmed else None, notes, endings)

    @property
    def date(self) -> str:
        return f"{self.started:%Y-%m-%d %H:%M %Z}"


def step(result: Result) -> str:
    """A line for the user to follow a search by."""
    why = f" ({_misses(result)})" if result.meets() is False else ""
    return f"Search: {_where(result)}: {_JUDGED[result.meets()]}{why}"


def how_it_was_run(plan: Plan) -> list[Table]:
    targets = [(each.name, each.model, each.api, each.endpoint, settings.extra(each) or NONE) for each in plan.targets]
    given = {
        "timeout for a call": format_duration(plan.timeout),
        "limits": plan.objective.limits and _goal(plan.objective),
        "time at each load": plan.duration and format_duration(plan.duration),
        "warm-up trials": str(plan.warmup),
        "processes": str(plan.workers),
    }
    return [
        Table("Targets", ("target", "model", "API", "endpoint", "extra"), targets, 5),
        Table("Settings", ("setting", "value"), [(name, str(value)) for name, value in given.items() if value], 2),
    ]


def _report(plan: Plan, ours: Sequence[Result], contests: Sequence[winners.Contest]) -> WorkloadReport:
    workload, goal, sweeps = ours[0].workload, plan.objective, results.sweeps(ours)
    verdicts = [_verdict(sweep, goal) for sweep in sweeps if goal.limits]
    tables, curves, plot_notes = [_per_call(ours)], {}, []
    notes = [note for result in ours for note in _notes(result)]
    # The verdict explains the lowest load that missed.
    for result in (result for sweep in sweeps for result in _missed(sweep)[1:]):
        notes.append(f"{_where(result)} missed the limits: {_misses(result)}.")
    if any(result.load != ALONE for result in ours):
        tables.append(_system(plan, ours))
        curves = _curves(sweeps)
        plot_notes = list(_plot_notes(ours)) if curves else []
    if workload.replay:
        tables.insert(0, _replay(plan, ours))
        verdicts += filter(None, (_against_log(plan, result) for result in ours))
        notes += [f"Not replayed: {sentence}." for sentence in workload.replay.left_out]
        for load in dict.fromkeys(result.load for result in ours):
            if rest := len(workload.replay.starts) - len(replay.played(plan, workload, load).starts):
                notes.append(f"Not replayed at {load}: the log's last {count(rest, 'call')}, past the run's length.")
    if contests:
        tables.append(_winners(contests))
    elif len({result.target for result in ours}) > 1:
        notes.append("There is no winner: no two targets have figures at the same load.")
    if any(result.good and not any(map(result.percentiles, prefill.FIGURES)) for result in ours):
        notes.append(_NO_PREFILL)
    if unranked := [str(field[0].load) for field in results.fields(ours) if len(field) > 1 and not field[0].order]:
        notes.append(f"No ranking at {', '.join(unranked)}: a target has no time per token, or its load was cut short.")
    return WorkloadReport(_title(workload, ours), verdicts, _ranking(ours), tables, curves, plot_notes, notes)


def _where(result: Result) -> str:
    return f"{result.target.name} at {result.load}"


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


def _warmup(pairings: Sequence[Pairing]) -> Table:
    lines, alarms = [], []
    for index, pairing in enumerate(pairings):
        first, good = pairing.warmups[0].record, sum(call.ok for call in pairing.warmups)
        times = (amount(first.get(f.name), f.unit) for f in (catalog.TIME_TO_FIRST_TOKEN, catalog.SERVER_LOAD_TIME))
        lines.append([pairing.target.name, pairing.workload.name, f"{good}/{len(pairing.warmups)}", *times])
        alarms += [index] * (good < len(pairing.warmups))
    headers = ("target", "workload", "ok", "first call's first token", "its model load")
    return Table("Warm-up", headers, lines, 2, "Left out of all other figures.", alarms)


def _per_call(ours: Sequence[Result]) -> Table:
    shown = [f for f in FIGURES if f not in prefill.FIGURES or any(result.percentiles(f) for result in ours)]
    lines = [
        [result.target.name, str(result.load), f"{len(result.good)}/{len(result.calls)}"]
        + [_spread(result, figure) for figure in shown]
        for result in ours
    ]
    far = any(len(result.percentiles(figure)) > 2 for result in ours for figure in shown)
    caption = (
        f"The median of the calls that have the figure, and in brackets where the slowest 5%{' and 1%' * far} begin."
    )
    alarms = [index for index, result in enumerate(ours) if result.group.errors]
    return Table("Each call", ["target", "load", "ok", *(FIGURES[f] for f in shown)], lines, 2, caption, alarms)


def _spread(result: Result, figure: Figure) -> str:
    median, *tails = [amount(value, figure.unit) for value in result.percentiles(figure).values()] or [NONE]
    return f"{median} ({'; '.join(tails)})" if tails else median


def _system(plan: Plan, ours: Sequence[Result]) -> Table:
    headers, lines = ["target", "load", "requests/s", "system tok/s", "per-user tok/s"], []
    for result in ours:
        speeds = (*(result.speed or (None, None)), result.per_user_speed())
        lines.append([result.target.name, str(result.load), *map(amount, speeds)])
        if plan.objective.limits:
            within = result.within_limits()
            lines[-1] += [share(*within) if within else NONE, _JUDGED[result.meets()]]
    headers += ["within limits", "limits"] if plan.objective.limits else []
    caption = "While the load was steady." + " The rows are the steps of the search, in order." * plan.find
    alarms = [index for index, result in enumerate(ours) if result.meets() is False]
    return Table("The whole system", headers, lines, 2, caption, alarms)


def _replay(plan: Plan, ours: Sequence[Result]) -> Table:
    def line(name: str, load: object, medians: Sequence[float | None], *traffic: float | None) -> list[str]:
        timings = (amount(median, figure.unit) for median, figure in zip(medians, replay.TIMINGS, strict=True))
        return [name, str(load), *timings, *map(amount, traffic)]

    lines = []
    for field in results.fields(ours):
        workload, load = field[0].workload, field[0].load
        played = replay.played(plan, workload, load)
        sizes = map(statistics.fmean, zip(*played.shapes, strict=True))
        logged = line("the log", AS_LOGGED, replay.medians(played), _rate(played.starts), *sizes)
        lines += [logged] * (logged not in lines)
        for result in field:
            medians = [result.percentiles(figure).get(50) for figure in replay.TIMINGS]
            sizes_run = map(result.mean, (names.INPUT_TOKENS, names.OUTPUT_TOKENS, names.CACHED_TOKENS))
            lines.append(line(result.target.name, load, medians, _rate([c.start for c in result.calls]), *sizes_run))
    headers = ["target", "load", *(FIGURES[f] for f in replay.TIMINGS), "calls/s", "tokens in", "tokens out", "cached"]
    caption = "The log's row is of the calls that were played. Timings are medians, and token counts are means."
    return Table("The replay beside the log", headers, lines, 2, caption)


def _rate(starts: Sequence[float]) -> float | None:
    return (len(starts) - 1) / seconds if (seconds := max(starts) - min(starts)) else None


def _against_log(plan: Plan, result: Result) -> Verdict | None:
    medians = replay.medians(replay.played(plan, result.workload, result.load))
    changes = [
        f"{FIGURES[figure]} {amount(ran, figure.unit)} against {amount(logged, figure.unit)}"
        f" ({amount(ran / logged, catalog.RATIO)})"
        for figure, logged in zip(replay.TIMINGS, medians, strict=True)
        if logged and (ran := result.percentiles(figure).get(50))
    ]
    return Verdict(None, f"{_where(result)}, beside the log: {', '.join(changes)}.") if changes else None


def _winners(contests: Sequence[winners.Contest]) -> Table:
    def line(contest: winners.Contest) -> list[str]:
        compared = [f"{contest.leader} against {contest.second}"] * bool(contest.second)
        lead = contest.lead
        difference = f"{lead.change:+.1%} ({lead.low:+.1%} to {lead.high:+.1%})" if lead else NONE
        winner = contest.winner or "no clear winner"
        return [str(contest.load), FIGURES[contest.figure], winner, "; ".join(compared + contest.reasons), difference]

    caption = f"The best against the next. All intervals hold together with {winners.CONFIDENCE:.0%} confidence."
    return Table(
        "Winners", ("load", "figure", "winner", "compared", "difference"), list(map(line, contests)), 4, caption
    )


def _ranking(ours: Sequence[Result]) -> Table | None:
    lines = []
    for field in results.fields(ours):
        if not (order := field[0].order):
            continue
        for place in order.places:
            result = next(result for result in field if result.place() is place)
            time = "failed" if place.seconds == math.inf else amount(place.seconds, catalog.SECONDS)
            ranked = [str(result.load), str(place.rank or NONE), result.target.name]
            lines.append([*ranked, time, f"{order.tokens:,.0f}", f"{len(result.good)}/{len(result.calls)}"])
    caption = (
        "The median wait, plus the median time per token for a reply of the same length."
        " A target that leaves far more calls unanswered than another is never above it."
    )
    headers = ("load", "rank", "target", "typical reply", "tokens", "ok")
    return Table("Ranking", headers, lines, 3, caption) if lines else None


def _point(result: Result, *, best: bool) -> SweepPoint | None:
    if not result.good:
        return SweepPoint(str(result.load), 0, 0, result.meets(), best=False, all_failed=True)
    system, per_user = result.speed and result.speed.tokens, result.per_user_speed()
    return (
        SweepPoint(str(result.load), system, per_user, result.meets(), best)
        if system and per_user is not None
        else None
    )


def _curves(sweeps: Sequence[Sequence[Result]]) -> dict[str, list[SweepPoint]]:
    curves = {}
    several_kinds = len({sweep[0].load.kind for sweep in sweeps}) > 1
    for sweep in sweeps:
        best = results.highest_load(sweep)
        if points := [point for result in sweep if (point := _point(result, best=result is best))]:
            curves[sweep[0].target.name + f", by {sweep[0].load.kind}" * several_kinds] = points
    return curves


def _plot_notes(ours: Sequence[Result]) -> Iterator[str]:
    if failed := [_where(result) for result in ours if not result.good]:
        yield f"Plotted at zero, since every call failed: {', '.join(failed)}."
    if missing := [_where(result) for result in ours if not _point(result, best=False)]:
        yield f"Not plotted, for lack of a speed: {', '.join(missing)}."


def _goal(goal: Objective) -> str:
    return f"{goal.limits} for {float(goal.percent):g}% of calls"


def _missed(sweep: Sequence[Result]) -> list[Result]:
    return [result for result in sweep if result.meets() is False]


def _verdict(sweep: Sequence[Result], goal: Objective) -> Verdict:
    name, best, missed = sweep[0].target.name, results.highest_load(sweep), _missed(sweep)
    above = sweep[sweep.index(missed[0]) + 1 :] if missed else ()
    lucky = [str(result.load) for result in above if result.meets()]
    if best:
        extent = "" if missed else ", the highest tried" if best is sweep[-1] else ", the highest judged"
        sentence = f"{name}: the highest load with {_goal(goal)} is {best.load}{extent}."
    elif missed:
        sentence = f"{name}: {'the lowest load missed' if lucky else 'no load met'} the limits ({_goal(goal)})."
    elif any(result.complete for result in sweep):
        return Verdict(None, f"{name}: too few calls have the figures to tell whether it keeps {goal.limits}.")
    else:
        return Verdict(None, f"{name}: no load ran to its end, so none is judged.")
    if missed:
        sentence += f" At {missed[0].load}, {_misses(missed[0])}."
    if lucky:
        sentence += f" The pass at {', '.join(lucky)} does not count: above a load that missed, it may be luck."
    return Verdict(bool(best), sentence)


def _misses(result: Result) -> str:
    """Which limits a load missed, and by how much."""
    assert result.standing
    total, failed = len(result.calls), result.group.errors.total()
    causes = [f"{failed} of {total} calls failed"] * bool(failed)
    for limit, title in _LIMITS.items():
        tally = result.standing.shares.get(limit)
        if tally and (over := tally.judged - tally.met - failed) > 0:
            bound, worst = (
                getattr(result.objective.limits, limit),
                max(result.values(objective.FIGURES["call"][limit].name)),
            )
            causes.append(
                f"the {title} was over {format_duration(bound)} in {over} of {total} calls,"
                f" by up to {amount(worst - bound, catalog.SECONDS)}"
            )
    return "; ".join(causes + ["the server fell behind"] * result.fell_behind())


def _failures(where: str, calls: Sequence[MeasuredCall]) -> Iterator[str]:
    """Each message with its own count. A server that words every one differently gets only its commonest quoted."""
    by_cause: dict[str, Counter[str]] = {}
    for call in calls:
        if not call.ok:
            by_cause.setdefault(call.record[names.ERROR_TYPE], Counter())[call.problem] += 1
    for cause, problems in by_cause.items():
        shown = dict(problems.most_common(_MESSAGES_SHOWN))
        if others := problems.total() - sum(shown.values()):
            shown[f"with {count(len(problems) - len(shown), 'other message')}"] = others
        for problem, times in shown.items():
            yield f"{where}: {times} of {len(calls)} calls failed ({cause}): {problem}."


def _notes(result: Result) -> Iterator[str]:
    where, total, workload = _where(result), len(result.calls), result.workload
    yield from _failures(where, result.calls)
    if withheld := result.group.withheld:
        reasons = "; ".join(names.WITHHELD_REASONS.get(reason, reason) for reason, _ in withheld.most_common())
        yield f"{where}: {withheld.total()} of {total} calls have no decode speed: {reasons}."
    if not result.good:
        return
    if not (result.complete or result.abandoned):
        yield f"{where}: the load was cut short, so it is not judged."
    if cache := _cache_use(result):
        yield f"{where}: {cache}."
    asked = sum(prompts.shape_of(workload, number).output for number in range(total)) / total
    if not workload.prompts and (result.mean(names.OUTPUT_TOKENS) or math.inf) < asked / 2:
        yield f"{where}: replies stopped before half of the {asked:,.0f} tokens allowed, on average."
    if result.complete and result.load != ALONE and result.speed is None:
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
