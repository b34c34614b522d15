"""What a saved call says about how it was made. Never a key, a URL's query or a prompt."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from .plan import Load, Plan, Target, Workload

PREFIX = "tokenpace.bench."
WARMUP = PREFIX + "warmup"
TURN = PREFIX + "turn"

_PRIVATE_NAME = re.compile(r"key|token$|secret|passw|auth|credential|header|system|prompt|content|user", re.IGNORECASE)
_PLAIN_VALUE = re.compile(r"[\w./:-]{0,32}", re.ASCII)
_NOT_SAVED = "(not saved)"


def describe(plan: Plan, target: Target, workload: Workload, load: Load) -> dict[str, Any]:
    labels = {"target": target.name, "workload": workload.name, "load": str(load)}
    if plan.region:
        labels["region"] = plan.region
    settings = {
        "endpoint": target.endpoint,
        "api": target.api,
        "local": target.local,
        **({"prompts": len(workload.prompts)} if workload.prompts else {"input_tokens": workload.input_tokens}),
        "output_tokens": workload.output_tokens,
        "turns": workload.turns,
        "warm_cache": workload.warm_cache,
        **({"rate": load.rate} if load.rate else {"concurrency": load.users}),
        "trials": plan.trials_at(load),
        **dict(_flattened("extra", target.extra)),
    }
    return {**labels, **{PREFIX + key: value for key, value in settings.items()}}


def _flattened(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Extra fields can hold anything, a gateway's key or a system prompt included, so only plain settings are kept."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flattened(f"{path}.{key}", inner)
    elif isinstance(value, (bool, int, float)):
        yield path, value
    elif value is not None:
        items = value if isinstance(value, list) else [value]
        plain = not _PRIVATE_NAME.search(path) and all(_PLAIN_VALUE.fullmatch(str(item)) for item in items)
        yield path, ",".join(map(str, items)) if plain else _NOT_SAVED
