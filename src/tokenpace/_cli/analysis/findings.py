"""All that there is to say of a log. The report's formats, the page and the closing summaries render this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._core import catalog
from ..._core.catalog import Figure
from ..wording import count
from . import baseline, judge, loads, summariser, timeline, verdicts
from .columns import CALL_FIGURES
from .dimensions import Dimension
from .loads import Floor, LoadSpeed
from .objective import MIN_CALLS, Objective
from .ranking import Ranking, rank
from .reader import LeftOut, Log
from .summariser import Summary
from .verdicts import Verdict


@dataclass
class Findings:
    """What only some formats show is worked out when it is asked for."""

    log: Log
    calls: Summary
    sessions: Summary
    judgement: judge.Judgement | None
    comparison: baseline.Comparison | None
    least_speeds: Mapping[str, float]

    @property
    def min_calls(self) -> int:
        return self.calls.min_calls

    @cached_property
    def operations(self) -> Summary:
        return summariser.of_operations(self.log, self.min_calls)

    @cached_property
    def ranking(self) -> Ranking:
        return rank(self.calls)

    @cached_property
    def tools(self) -> timeline.ToolTimes:
        return timeline.tool_times(self.log) if self.sessions.groups else timeline.ToolTimes({}, True)

    @cached_property
    def loads(self) -> list[LoadSpeed]:
        return loads.measure(self.log.calls)

    @cached_property
    def floors(self) -> list[Floor]:
        return loads.floors(self.loads, self.least_speeds) if self.least_speeds else []

    @cached_property
    def left_out(self) -> LeftOut:
        return self.log.left_out

    @cached_property
    def _verdicts(self) -> list[Verdict]:
        found = [verdicts.of_objective(self.judgement, self.log)] if self.judgement else []
        found += [verdicts.of_comparison(self.comparison)] if self.comparison else []
        return found + ([verdicts.of_floors(self.floors)] if self.floors else [])

    def verdicts(self) -> list[Verdict]:
        """One for each check that was asked for."""
        return self._verdicts

    def outages(self) -> list[str]:
        return verdicts.outages(self.calls) + verdicts.outages(self.sessions)

    def period(self) -> tuple[str, str]:
        first, last = self.log.everything.total("coalesce(min(start), 0)", "coalesce(max(start), 0)")
        return _timestamp(first), _timestamp(last)

    def headline(self) -> str:
        what = count(self.calls.calls, "call")
        if self.operations.calls:
            what += f", {count(self.operations.calls, 'other operation')}"
        if self.sessions.calls:
            what += f" and {count(self.sessions.calls, 'session')}"
        first, last = (time[:19].replace("T", " ") for time in self.period())
        return f"{what}, {first} to {last.removeprefix(first[:11])} UTC"

    def notes(self) -> list[str]:
        if catalog.PREFILL_SPEED not in self.calls.figures or not (number := self.prefill_left_out()):
            return self.omissions()
        calls = count(number, "call")
        note = f"Prefill speed leaves out {calls} not known to have missed the prompt cache; --by cache shows them."
        return [*self.omissions(), note]

    def omissions(self) -> list[str]:
        left_out = self.left_out
        parts = [
            (left_out.warm_up_calls, "warm-up call", ""),
            (left_out.older_lines, "line", " from before --since"),
            (left_out.damaged_lines, "damaged line", ""),
            (left_out.impossible_values, "impossible value", " (zero, negative or not finite)"),
        ]
        listed = ", ".join(count(number, noun) + rest for number, noun, rest in parts if number)
        return [f"Left out: {listed}."] if listed else []

    def prefill_left_out(self) -> int:
        counts = summariser.counts(catalog.PREFILL_SPEED, self.calls.by)
        return len(self.log.calls.where(f"prefill_speed IS NOT NULL AND NOT {counts}"))


def find(
    log: Log,
    by: Sequence[Dimension] = (),
    objective: Objective | None = None,
    min_calls: int = MIN_CALLS,
    *,
    figures: Sequence[Figure] = CALL_FIGURES,
    old: Log | None = None,
    compared: Sequence[Figure] = (),
    tolerance: float = 0.05,
    least_speeds: Mapping[str, float] | None = None,
) -> Findings:
    """`figures` are those of calls to take percentiles of. `old` is a baseline, to compare on `compared` if given."""
    by = by or log.default_by(*filter(None, [old]))
    calls, sessions = Summary(log.calls, by, figures, min_calls), summariser.of_sessions(log, by, min_calls)
    judgement = objective and judge.judge(calls if objective.on == "call" else sessions, objective)
    comparison = None
    if old:
        before = Summary(old.calls, calls.by), Summary(old.sessions, sessions.by)
        comparison = baseline.compare((before[0], calls), (before[1], sessions), compared, tolerance)
    return Findings(log, calls, sessions, judgement, comparison, least_speeds or {})


def _timestamp(seconds: float) -> str:
    return f"{np.datetime64(round(seconds * 1000), 'ms')}Z"
