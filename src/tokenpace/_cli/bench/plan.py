"""What is to be measured: targets, workloads and loads. `planfile` builds these from a plan or from flags."""

import bisect
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ..analysis.objective import Limits, Objective

Message = dict[str, str]

DEFAULT_TRIALS = 20  # The fewest that `report` ranks.
TRIALS_PER_USER = 3  # With fewer, the load is hardly steady before it starts to fall.
DEFAULT_ARRIVAL_SECONDS = 30
MOST_USERS = MOST_RATE = 10_000
MOST_INPUT_TOKENS, MOST_OUTPUT_TOKENS = 10_000_000, 1_000_000


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    api: str
    url: str = field(repr=False)
    """Where calls go. Its query may hold a secret, so only `endpoint` is shown or saved."""
    model: str
    local: bool
    key: str | None = field(default=None, repr=False)
    key_env: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    proxy: str | None = field(default=None, repr=False)

    @property
    def endpoint(self) -> str:
        return self.url.partition("?")[0]


class Shape(NamedTuple):
    """The size of one call, in tokens."""

    input: int
    output: int
    shared: int = 0
    """How much of its input's start other calls have too, and so a cache may hold."""


class LoggedTraffic(NamedTuple):
    """The calls of a log, in the order in which they started."""

    starts: list[float]
    """In seconds after the first."""
    shapes: list[Shape]
    timings: list[tuple[float, ...]]
    """Each call's values of `replay.TIMINGS`, with NaN for those that it lacks."""
    left_out: list[str]
    """For each reason why lines cannot be replayed, a sentence that counts and names them."""


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    input_tokens: int = 1000
    output_tokens: int = 256
    turns: int = 1
    warm_cache: bool = False
    shared_prefix: float = 0
    spread: float = 0
    prompts: tuple[list[Message], ...] = ()
    """The user's own. Without them, text is made up."""
    replay: LoggedTraffic | None = None
    """Gives the sizes of the made-up text, in place of the settings above."""

    @cached_property
    def longest_prefix(self) -> int:
        if self.replay:
            return max(shape.shared for shape in self.replay.shapes)
        return round(self.shared_prefix * self.input_tokens)


class Prompt(NamedTuple):
    """What one call asks for."""

    messages: list[Message]
    output_tokens: int
    shared_characters: int = 0
    """How much of the first message's start other calls have too."""


class Load(NamedTuple):
    """One of three kinds, so only one field is set."""

    users: int = 0
    """Each starts a trial when their last one ends."""
    rate: float = 0
    """Trials a second, whatever happens."""
    speedup: float = 0
    """Trials start when a log's calls did, this many times as fast."""

    @property
    def kind(self) -> str:
        return "users" if self.users else "rate" if self.rate else "speedup"

    @property
    def size(self) -> float:
        return self.users or self.rate or self.speedup

    def __str__(self) -> str:
        if self.users:
            return f"{self.users} user{'s' * (self.users != 1)}"
        return f"{self.rate:g}/s" if self.rate else f"{self.speedup:g}x"


ALONE = Load(users=1)
AS_LOGGED = Load(speedup=1)


@dataclass(frozen=True)
class Plan:
    targets: tuple[Target, ...]
    workloads: tuple[Workload, ...]
    loads: tuple[Load, ...] = ()
    find: bool = False
    """Whether a workload's one load is only where a search starts."""
    trials: int | None = None
    duration: float | None = None
    warmup: int = 1
    workers: int = 1
    token_cap: int = 1_000_000
    timeout: float = 600
    region: str | None = None
    objective: Objective = field(default=Objective(Limits()))

    def loads_of(self, workload: Workload) -> list[Load]:
        if workload.replay:
            return list(self.loads) or [AS_LOGGED]
        return [load for load in self.loads if not load.speedup] or [ALONE]

    def trials_at(self, workload: Workload, load: Load) -> int | None:
        """None where users go on until the time is up."""
        if load.speedup and workload.replay:
            starts = workload.replay.starts[: self.trials]
            return bisect.bisect(starts, self.duration * load.speedup) if self.duration else len(starts)
        if load.rate and self.duration:
            return math.ceil(load.rate * self.duration)
        if load.rate:
            return self.trials or max(DEFAULT_TRIALS, math.ceil(load.rate * DEFAULT_ARRIVAL_SECONDS))
        if self.duration:
            return None
        return max(self.trials or DEFAULT_TRIALS, TRIALS_PER_USER * load.users if load.users > 1 else 1)

    def rate_at(self, workload: Workload, load: Load) -> float | None:
        """The mean number of trials that start in a second, where that is planned."""
        if not (load.speedup and workload.replay):
            return load.rate or None
        gaps = (self.trials_at(workload, load) or 1) - 1
        return load.speedup * gaps / workload.replay.starts[gaps] if workload.replay.starts[gaps] else None

    def warmups(self, workload: Workload) -> int:
        """Trials sent one at a time before a target's first load. A cache needs to have seen all that is repeated."""
        if workload.warm_cache:
            trials = [self.trials_at(workload, load) for load in self.loads_of(workload)]
            used = len(workload.prompts) if self.find or None in trials else max(filter(None, trials))
            return max(self.warmup, 1, min(len(workload.prompts), used))
        if workload.longest_prefix:
            return max(self.warmup, 2 if workload.replay else 1)  # A replay's first only measures the chat template.
        return self.warmup

    def ramp(self, load: Load) -> int:
        """Unmeasured trials that build the load up. Up to as many again keep it on until the measured ones end."""
        return load.users if load.users > 1 and self.warmup else 0
