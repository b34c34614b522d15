"""Decides which call is made when."""

import asyncio
import itertools
import math
import random
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._core import names
from ..analysis.columns import WARM_UP
from . import failures, prompts, settings
from .caller import Caller, CallOrder, MeasuredCall
from .plan import ALONE, MOST_RATE, MOST_USERS, Load, Plan, Prompt, Target, Workload
from .results import LoadRun, Result, summarise
from .workers import Pool

_OPENING_FAILURES = 3
_LATE = 0.05
_SEARCH_PRECISION = 1.05  # A search ends when a load that missed is within this factor of one that met the limits.


@dataclass(eq=False)
class Pairing:
    """One workload on one target."""

    target: Target
    workload: Workload
    writer: prompts.PromptWriter
    runs: list[LoadRun] = field(default_factory=list)
    """In the order in which they were run."""
    warmups: list[MeasuredCall] = field(default_factory=list)
    opened: int = 0
    """How many of its opening trials have started."""
    opening_failures: int = 0

    @property
    def hopeless(self) -> bool:
        """Its first trials all failed, and not from load, so the rest would only cost time and money."""
        return self.opening_failures >= _OPENING_FAILURES


class Runner:
    """Holds all that is done so far, so that a run which is cut short still has results."""

    def __init__(
        self, plan: Plan, call_ended: Callable[[MeasuredCall], None], step_ended: Callable[[Result], None]
    ) -> None:
        """`step_ended` gets each load of a search."""
        self.plan = plan
        self.pairings = [
            Pairing(target, workload, prompts.PromptWriter(workload))
            for workload in plan.workloads
            for target in plan.targets
        ]
        self.unusable: dict[Target, str] = {}
        self.tokens = 0
        self.capped = False
        self.stopping = False
        self._answered: set[Target] = set()
        self._call_ended, self._step_ended = call_ended, step_ended
        self._caller = Pool(plan.workers, plan.timeout) if plan.workers > 1 else Caller(plan.timeout)

    async def run(self) -> None:
        async with self._caller:
            # Remote targets take turns, so that a slow minute on the network falls on them all.
            for workload in self.plan.workloads:
                await self._compare(workload, [target for target in self.plan.targets if not target.local])
            # Local ones may share a GPU, where taking turns would load each model again for every call.
            for target, workload in itertools.product(self.plan.targets, self.plan.workloads):
                if target.local:
                    await self._compare(workload, [target])

    async def _compare(self, workload: Workload, targets: Sequence[Target]) -> None:
        pairings = [pairing for pairing in self.pairings if pairing.workload is workload and pairing.target in targets]
        for pairing in pairings:
            await self._warm_up(pairing)
        for load in self.plan.loads_of(workload):
            if load == ALONE and not self.plan.find:
                await self._take_turns(pairings)
                continue
            for pairing in pairings:
                await (self._search if self.plan.find else self._under_load)(pairing, load)

    async def _warm_up(self, pairing: Pairing) -> None:
        workload, writer = pairing.workload, pairing.writer
        for number in range(self.plan.warmups(workload)):
            prompt = writer.opening(number, prompts.warmup_shape(workload, number))
            calls = await self._converse(pairing, prompt, ALONE, pairing.warmups)
            if workload.replay and number == 0 and calls:
                writer.calibrate(prompt, calls[0].record.get(names.INPUT_TOKENS, 0))

    async def _search(self, pairing: Pairing, start: Load) -> None:
        tried: dict[Load, bool] = {}
        load: Load | None = start
        while load and (run := await self._under_load(pairing, load)).calls:
            (result,) = summarise([run], self.plan.objective)
            self._step_ended(result)
            met = result.meets()
            # A load that swamped this client cannot be judged, but a lower one may be.
            if met is None and not (result.complete and result.client_trouble()):
                return
            tried[load] = bool(met)
            load = next_load(tried)

    def _begin(self, pairing: Pairing, load: Load) -> LoadRun:
        pairing.runs.append(LoadRun(pairing.target, pairing.workload, load))
        return pairing.runs[-1]

    async def _take_turns(self, pairings: Sequence[Pairing]) -> None:
        going = {pairing: self._begin(pairing, ALONE) for pairing in pairings}
        spent = dict.fromkeys(pairings, 0.0)
        for number in itertools.count():
            for pairing, run in list(going.items()):
                if calls := await self._trial(pairing, run, number):
                    spent[pairing] += calls[-1].end - calls[0].start
                    out_of_time = spent[pairing] >= (self.plan.duration or math.inf)
                    run.complete = out_of_time or number + 1 == self.plan.trials_at(pairing.workload, ALONE)
                if run.complete or not calls:
                    del going[pairing]
            if not going:
                return

    async def _under_load(self, pairing: Pairing, load: Load) -> LoadRun:
        run = self._begin(pairing, load)
        if self._may_call(pairing):
            began, before = time.monotonic(), self._caller.cpu_times()
            run.complete = await (self._users if load.users else self._arrivals)(pairing, run)
            busiest = max(used - before[process] for process, used in self._caller.cpu_times().items())
            run.cpu_share = busiest / max(time.monotonic() - began, 0.1)
        return run

    async def _users(self, pairing: Pairing, run: LoadRun) -> bool:
        """Says whether the load ran to its end."""
        users, ramp = run.load.users, self.plan.ramp(run.load)
        trials = self.plan.trials_at(pairing.workload, run.load)
        numbers = iter(range(trials)) if trials else itertools.count()
        joined: list[float] = []
        finished: list[int] = []

        # Users who start together stay in step, and hit the server in waves that no real traffic has.
        replies = [call.end - call.first_token for call in pairing.warmups if call.ok and call.first_token]
        stagger = min(replies, default=0) if ramp else 0

        async def user(index: int) -> None:
            await asyncio.sleep(stagger * index / users)
            if ramp:
                await self._trial(pairing, run, index, warmup=True)
            joined.append(time.monotonic())
            for number in numbers:
                if not await self._trial(pairing, run, number):
                    return
                if len(joined) == users and time.monotonic() - joined[-1] >= (self.plan.duration or math.inf):
                    break
            finished.append(index)
            # Or the others' last calls would speed up as the server empties.
            if ramp and len(finished) < users:
                await self._trial(pairing, run, index, warmup=True)

        await _together(map(user, range(users)))
        return len(finished) == users

    async def _arrivals(self, pairing: Pairing, run: LoadRun) -> bool:
        """Says whether the load ran to its end."""
        loop, workload, load = asyncio.get_running_loop(), pairing.workload, run.load
        trials = self.plan.trials_at(workload, load) or 0
        if load.speedup and workload.replay:
            offsets = [start / load.speedup for start in workload.replay.starts[:trials]]
        else:
            offsets = arrival_times(load.rate, trials)
        began = loop.time()

        async def arrive(number: int, offset: float) -> bool:
            run.late_starts += loop.time() - began - offset > _LATE
            return bool(await self._trial(pairing, run, number))

        tasks = []
        try:
            for number, offset in enumerate(offsets):
                await asyncio.sleep(began + offset - loop.time())
                if not self._may_call(pairing):
                    break
                tasks.append(asyncio.create_task(arrive(number, offset)))
            return sum(await asyncio.gather(*tasks)) == trials
        finally:
            await _cancel(tasks)

    def _may_call(self, pairing: Pairing) -> bool:
        if self.stopping or pairing.target in self.unusable or pairing.hopeless:
            return False
        # The plan's figure is an estimate, so the cap is also held against the servers' own counts.
        self.capped = self.tokens >= self.plan.token_cap
        return not self.capped

    async def _trial(self, pairing: Pairing, run: LoadRun, number: int, *, warmup: bool = False) -> list[MeasuredCall]:
        prompt = pairing.writer.opening(number, prompts.shape_of(pairing.workload, number))
        calls = await self._converse(pairing, prompt, run.load, pairing.warmups if warmup else run.calls)
        run.abandoned = pairing.hopeless
        return calls

    async def _converse(
        self, pairing: Pairing, prompt: Prompt, load: Load, kept: list[MeasuredCall]
    ) -> list[MeasuredCall]:
        """One call, or one conversation, which ends at its first failure. Each call joins `kept` as it ends."""
        target, workload = pairing.target, pairing.workload
        calls: list[MeasuredCall] = []
        if not self._may_call(pairing):
            return calls
        opening = pairing.opened < _OPENING_FAILURES
        pairing.opened += opening
        described = settings.describe(self.plan, target, workload, load)
        if kept is pairing.warmups:
            described[WARM_UP] = True
        for turn in range(1, workload.turns + 1):
            call = await self._caller.call(CallOrder.of(target, workload, pairing.writer.to_send(prompt)))
            if target not in self._answered and failures.means_wrong_target(call.record):
                self.unusable.setdefault(target, call.problem)
                break
            call.record.update({**described, settings.TURN: turn})
            self.tokens += call.record.get(names.INPUT_TOKENS, 0) + call.record.get(names.OUTPUT_TOKENS, 0)
            calls.append(call)
            kept.append(call)
            self._call_ended(call)
            if not call.ok:
                if opening and turn == 1:
                    self._count_opening_failure(pairing, load, call)
                break
            self._answered.add(target)
            if turn == workload.turns or not self._may_call(pairing):
                break
            prompt, call.reply = pairing.writer.continued(prompt, call.reply), ""
        return calls

    def _count_opening_failure(self, pairing: Pairing, load: Load, call: MeasuredCall) -> None:
        if self.plan.find and load != ALONE and failures.may_come_from_load(call.record):
            pairing.opened -= 1  # The search goes on to a lower load, where a later trial takes this one's place.
        elif not failures.says_busy(call.record):
            pairing.opening_failures += 1


def next_load(tried: Mapping[Load, bool]) -> Load | None:
    """Doubles or halves until one load has met the limits and one has missed, and then bisects. None ends the search.

    `tried` says for each load so far whether it met them.
    """
    start = next(iter(tried))
    met = max((load.size for load in tried if tried[load]), default=0)
    missed = min((load.size for load in tried if not tried[load]), default=math.inf)
    if missed <= met * _SEARCH_PRECISION:
        return None
    if missed == math.inf:
        size = min(2 * met, MOST_USERS if start.users else MOST_RATE)
    else:
        size = math.sqrt(met * missed) if met else missed / 2
    if start.users:
        load = Load(users=max(round(size), 1))
    elif size < min(start.size / 40, 0.1):  # Each halving of a rate doubles the time that a step takes.
        return None
    else:
        size = float(f"{size:.3g}")
        load = Load(rate=size) if start.rate else Load(speedup=size)
    return None if load in tried else load


def arrival_times(rate: float, trials: int) -> list[float]:
    """Poisson arrivals, stretched to have exactly this mean rate. They are the same in every run, so runs compare."""
    chance = random.Random(0)
    *times, last = itertools.accumulate((chance.expovariate(1) for _ in range(trials)), initial=0.0)
    return [moment / last * trials / rate for moment in times]


async def _together(work: Iterator[Coroutine[Any, Any, None]]) -> None:
    tasks = [asyncio.create_task(each) for each in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        await _cancel(tasks)


async def _cancel(tasks: Sequence["asyncio.Task[Any]"]) -> None:
    """Leaves no call running behind an interruption or an error."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
