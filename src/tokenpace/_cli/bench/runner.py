"""Decides which call is made when."""

import asyncio
import itertools
import random
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._core import names
from . import failures, prompts, settings
from .caller import Call, Caller
from .plan import ALONE, Load, Plan, Target, Workload
from .results import Result

_OPENING_FAILURES = 3
_LATE = 0.05


@dataclass(eq=False)
class Pairing:
    """One workload on one target."""

    target: Target
    workload: Workload
    script: prompts.Script
    results: dict[Load, Result]
    warmups: list[Call] = field(default_factory=list)
    started: int = 0
    opening_failures: int = 0

    @property
    def hopeless(self) -> bool:
        """Its first trials all failed, and not from load, so the rest would only cost time and money."""
        return self.opening_failures >= _OPENING_FAILURES


class Runner:
    """Holds all that is done so far, so that a run which is cut short still has results."""

    def __init__(self, plan: Plan, finished: Callable[[Call], None]) -> None:
        self.plan = plan
        self.pairings = [
            Pairing(
                target,
                workload,
                prompts.Script(workload),
                {load: Result(target, workload, load) for load in plan.loads},
            )
            for workload in plan.workloads
            for target in plan.targets
        ]
        self.unusable: dict[Target, str] = {}
        self.tokens = 0
        self.capped = False
        self.stopping = False
        self._answered: set[Target] = set()
        self._finished = finished
        self._caller = Caller(plan.timeout)

    @property
    def results(self) -> list[Result]:
        return [result for pairing in self.pairings for result in pairing.results.values() if result.calls]

    async def run(self) -> None:
        async with self._caller:
            # Remote targets take turns, so that a slow minute on the network falls on them all.
            for workload in self.plan.workloads:
                await self._compare([p for p in self.pairings if p.workload is workload and not p.target.local])
            # Local ones may share a GPU, where taking turns would load each model again for every call.
            for target in self.plan.targets:
                for pairing in self.pairings:
                    if pairing.target is target and target.local:
                        await self._compare([pairing])

    async def _compare(self, pairings: Sequence[Pairing]) -> None:
        for pairing in pairings:
            for number in range(self.plan.warmups(pairing.workload)):
                await self._trial(pairing, ALONE, number, warmup=True)
        for load in self.plan.loads:
            if load == ALONE:
                await self._take_turns(pairings)
                continue
            for pairing in pairings:
                if self._may_call(pairing):
                    await self._under_load(pairing, load)

    async def _take_turns(self, pairings: Sequence[Pairing]) -> None:
        for number in range(self.plan.trials_at(ALONE)):
            for pairing in pairings:
                if calls := await self._trial(pairing, ALONE, number):
                    pairing.results[ALONE].steady.append((calls[0].start, calls[-1].end))

    async def _under_load(self, pairing: Pairing, load: Load) -> None:
        began, used = time.monotonic(), time.process_time()
        await (self._arrivals(pairing, load) if load.rate else self._users(pairing, load))
        pairing.results[load].cpu_share = (time.process_time() - used) / max(time.monotonic() - began, 0.1)

    async def _users(self, pairing: Pairing, load: Load) -> None:
        """The load is steady from when the last user is warm until the first finds no trial left."""
        numbers = iter(range(self.plan.trials_at(load)))
        warm: list[float] = []
        idle: list[float] = []

        # Users who start together stay in step, and hit the server in waves that no real traffic has.
        replies = [call.end - call.first_token for call in pairing.warmups if call.ok and call.first_token]
        spread = min(replies, default=0) if self.plan.ramp(load) else 0

        async def user(index: int) -> None:
            await asyncio.sleep(spread * index / load.users)
            calls = await self._trial(pairing, load, index, warmup=True) if self.plan.ramp(load) else []
            measured: list[Call] = []
            for number in numbers:
                measured += await self._trial(pairing, load, number)
            if measured:
                warm.append(measured[0].start)
            if calls := calls + measured:
                idle.append(calls[-1].end)

        await _together(map(user, range(load.users)))
        if len(warm) == load.users:
            pairing.results[load].steady.append((max(warm), min(idle)))

    async def _arrivals(self, pairing: Pairing, load: Load) -> None:
        """The load is steady from when the first trial ends until the last one starts."""
        result, loop = pairing.results[load], asyncio.get_running_loop()
        began = loop.time()
        ends: list[float] = []
        starts: list[float] = []

        async def arrive(number: int, offset: float) -> None:
            result.late_starts += loop.time() - began - offset > _LATE
            if calls := await self._trial(pairing, load, number):
                starts.append(calls[0].start)
                ends.extend(call.end for call in calls[-1:] if call.ok)

        tasks = []
        try:
            for number, offset in enumerate(arrival_times(load.rate, self.plan.trials_at(load))):
                await asyncio.sleep(began + offset - loop.time())
                if not self._may_call(pairing):
                    break
                tasks.append(asyncio.create_task(arrive(number, offset)))
            await asyncio.gather(*tasks)
        finally:
            await _cancel(tasks)
        if ends:
            result.steady.append((min(ends), max(starts)))

    def _may_call(self, pairing: Pairing) -> bool:
        if self.stopping or pairing.target in self.unusable or pairing.hopeless:
            return False
        # The plan's figure is an estimate, so the cap is also held against the servers' own counts.
        self.capped = self.tokens >= self.plan.token_cap
        return not self.capped

    async def _trial(self, pairing: Pairing, load: Load, number: int, *, warmup: bool = False) -> list[Call]:
        """One call, or one conversation, which ends at its first failure."""
        calls: list[Call] = []
        if not self._may_call(pairing):
            return calls
        opening = pairing.started < _OPENING_FAILURES
        pairing.started += 1
        messages = pairing.script.opening(number)
        described = settings.describe(self.plan, pairing.target, pairing.workload, load)
        for turn in range(1, pairing.workload.turns + 1):
            call = await self._caller.call(pairing.target, pairing.workload, pairing.script.to_send(messages))
            if pairing.target not in self._answered and failures.means_wrong_target(call.record):
                self.unusable.setdefault(pairing.target, call.problem)
                break
            call.record.update({**described, settings.TURN: turn, **({settings.WARMUP: True} if warmup else {})})
            self.tokens += call.record.get(names.INPUT_TOKENS, 0) + call.record.get(names.OUTPUT_TOKENS, 0)
            calls.append(call)
            (pairing.warmups if warmup else pairing.results[load].calls).append(call)
            self._finished(call)
            if not call.ok:
                pairing.opening_failures += opening and turn == 1 and not failures.may_pass(call.record)
                break
            self._answered.add(pairing.target)
            if turn == pairing.workload.turns or not self._may_call(pairing):
                break
            messages, call.reply = pairing.script.continued(messages, call.reply), ""
        return calls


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


async def _cancel(tasks: Sequence["asyncio.Task[None]"]) -> None:
    """Leaves no call running behind an interruption or an error."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
