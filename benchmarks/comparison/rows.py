"""The rows of the comparison: what each measures, and one round of measuring it."""

import random
from statistics import median
from typing import NamedTuple

from .contenders import BARE, CONTENDERS, TOKENPACE, Contender
from .crew import Crew
from .server import Server
from .workload import Script, Workload


class Reading(NamedTuple):
    """A cost without and with the contender, or else a true time and the one reported (None if withheld)."""

    base: float
    value: float | None


Round = dict[Contender, Reading]


class Row(NamedTuple):
    key: str
    title: str
    measures: str
    """One of cpu, memory, switching_on, first_call, first_token and generation."""
    work: Workload | None
    rounds: int
    contenders: tuple[Contender, ...] = CONTENDERS

    @property
    def is_error(self) -> bool:
        return self.measures in ("first_token", "generation")

    @property
    def is_paced(self) -> bool:
        return self.measures == "cpu" and bool(self.work.script and self.work.script.gap)


def _paced(frames: int, **work: int) -> Workload:
    return Workload(Script(frames, wait=0.4, gap=0.01), **work)


_SHORT = Workload(Script(20), calls=8)
_PROMPT = Workload(Script(20), calls=3, prompt=2**20)  # From this size the SDK encodes faster: a harder yardstick.
_ROLE_FIRST = Workload(Script(101, wait=0.5, gap=0.01))
_TOGETHER = Workload(_ROLE_FIRST.script._replace(role_first=False))
_ALONE, _INSTRUMENTED = (TOKENPACE,), CONTENDERS[1:]

ROWS = (
    Row("long", "1,000-frame call", "cpu", Workload(Script(1000)), 120),
    Row("short", "20-frame call", "cpu", _SHORT, 120),
    Row("short-otlp", "20-frame call, span encoded as OTLP", "cpu", _SHORT._replace(encodes=True), 20),
    Row("short-unasked", "20-frame call, usage not asked for", "cpu", _SHORT._replace(asks_usage=False), 120),
    Row("paced-long", "1,000 frames, paced, async", "cpu", _paced(1000, streams=1), 6),
    Row("paced-long-8", "1,000 frames, paced, async, 8 at once", "cpu", _paced(1000, streams=8), 4),
    Row("paced-short", "20 frames, paced, async", "cpu", _paced(20, streams=1), 60),
    Row("paced-short-8", "20 frames, paced, async, 8 at once", "cpu", _paced(20, streams=8), 30),
    Row("paced-short-sync", "20 frames, paced, sync", "cpu", _paced(20), 14),
    Row("other", "Request that is no LLM call", "cpu", Workload(None, calls=25), 60),
    Row("prompt", "1 MB prompt", "cpu", _PROMPT, 120),
    Row("prompt-unasked", "1 MB prompt, usage not asked for", "cpu", _PROMPT._replace(asks_usage=False), 240, _ALONE),
    Row("prompt-x10", "10 MB prompt", "cpu", _PROMPT._replace(prompt=10 * 2**20, calls=1), 24, _ALONE),
    Row("long-x10", "10,000-frame call", "cpu", Workload(Script(10_000)), 40, _ALONE),
    Row("memory", "Memory, 1,000 frames", "memory", Workload(Script(1000)), 1),
    Row("memory-x100", "Memory, 100,000 frames", "memory", Workload(Script(100_000)), 1),
    Row("import", "Import and `instrument()`", "switching_on", None, 4),
    Row("import-first-call", "The same, SDK set-up and first call", "first_call", None, 4),
    Row("error-first", "First token, sent with the role frame", "first_token", _TOGETHER, 4, _INSTRUMENTED),
    Row("error-role", "First token, role frame first", "first_token", _ROLE_FIRST, 4, _INSTRUMENTED),
    Row("error-generation", "Generation time", "generation", _TOGETHER, 4, _INSTRUMENTED),
    Row(
        "error-slow",
        "Generation time, app 3 times too slow",
        "generation",
        _TOGETHER._replace(dawdles=0.03),
        2,
        _INSTRUMENTED,
    ),
)
# Not the 10 MB prompt: only one contender runs it, and blocks of that size could change how its malloc behaves.
_SET_AGAINST_EACH_OTHER = {"long", "long-x10", "short", "short-unasked", "prompt", "prompt-unasked"}


def schedule(rows: list[Row], sitting: int, sittings: int) -> list[tuple[Row, int]]:
    """One sitting's rounds in order. Rows that a target compares take turns, so that they meet the same noise."""
    rounds = [
        (row, number)
        for row in rows
        for number in range(row.rounds * sitting // sittings, row.rounds * (sitting + 1) // sittings)
    ]
    return sorted(rounds, key=lambda each: each[1] / each[0].rounds if each[0].key in _SET_AGAINST_EACH_OTHER else 1)


def measure(row: Row, number: int, crew: Crew, server: Server) -> Round:
    """Round `number`. It sets the order of the contenders, and whether the bare run comes first."""
    order = random.Random(number).sample(row.contenders, len(row.contenders))
    if row.is_paced:
        # These take real time, so all contenders run side by side. The machine's speed drifts between a pair's two
        # halves, and the bare app shows by how much.
        pairs = _pairs(crew, order, row.work, number)
        drift = pairs[BARE].value / pairs[BARE].base
        return {each: Reading(base * drift, value) for each, (base, value) in pairs.items()}
    if row.measures == "cpu":
        return {each: _pairs(crew, [each], row.work, number)[each] for each in order}
    if row.is_error:
        reported = crew.ask(order, "timings", row.work)
        return {each: Reading(server.truth[each.name][row.measures], reported[each][row.measures]) for each in order}
    # The bare app stands in for every contender's own: allocations repeat, and a process starts only once.
    if row.measures == "memory":
        found = crew.ask(order, "memory", row.work, True)
    else:
        found = {each: crew.start_up(each, number)[row.measures == "first_call"] for each in order}
    return {each: Reading(found[BARE], found[each]) for each in order}


def levelled(row: Row, rounds: list[Round]) -> list[Round]:
    """Scales each pair of CPU times to the usual bare cost. A shared machine's speed can halve between two pairs."""
    if row.measures != "cpu":
        return rounds
    usual = median(reading.base for each in rounds for reading in each.values())
    return [{name: Reading(usual, value * usual / base) for name, (base, value) in each.items()} for each in rounds]


def _pairs(crew: Crew, group: list[Contender], work: Workload, number: int) -> Round:
    runs = {on: crew.ask(group, "cpu", work, on) for on in ((False, True) if number % 2 else (True, False))}
    return {each: Reading(runs[False][each], runs[True][each]) for each in group}
