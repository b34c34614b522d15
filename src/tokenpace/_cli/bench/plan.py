"""What is to be measured: targets, workloads and loads. `planfile` builds these from a plan or from flags."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..limits import Limits

Message = dict[str, str]

DEFAULT_TRIALS = 20  # The fewest that `report` ranks.
TRIALS_PER_USER = 3  # With fewer, the load is hardly steady before it starts to fall.
DEFAULT_ARRIVAL_SECONDS = 30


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

    @property
    def endpoint(self) -> str:
        return self.url.partition("?")[0]


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    input_tokens: int = 1000
    output_tokens: int = 256
    turns: int = 1
    warm_cache: bool = False
    prompts: tuple[list[Message], ...] = ()
    """The user's own. Without them, `input_tokens` of text are made up."""


class Load(NamedTuple):
    """So many users who each start a trial when their last one ends, or so many trials a second whatever happens."""

    users: int = 0
    rate: float = 0

    def __str__(self) -> str:
        return f"{self.rate:g}/s" if self.rate else f"{self.users} user{'s' * (self.users != 1)}"


ALONE = Load(users=1)


@dataclass(frozen=True)
class Plan:
    targets: tuple[Target, ...]
    workloads: tuple[Workload, ...]
    loads: tuple[Load, ...] = (ALONE,)
    trials: int | None = None
    warmup: int = 1
    token_cap: int = 1_000_000
    timeout: float = 600
    region: str | None = None
    limits: Limits = field(default_factory=Limits)

    def trials_at(self, load: Load) -> int:
        if load.rate:
            return self.trials or max(DEFAULT_TRIALS, math.ceil(load.rate * DEFAULT_ARRIVAL_SECONDS))
        return max(self.trials or DEFAULT_TRIALS, TRIALS_PER_USER * load.users if load.users > 1 else 1)

    def warmups(self, workload: Workload) -> int:
        """Trials sent one at a time before a target's first load. A warm cache needs to have seen every prompt."""
        if not workload.warm_cache:
            return self.warmup
        return max(self.warmup, 1, min(len(workload.prompts), max(map(self.trials_at, self.loads))))

    def ramp(self, load: Load) -> int:
        """Each user's first trial is warm-up too, as it has to connect and meets a load that is still building."""
        return load.users if load.users > 1 and self.warmup else 0
