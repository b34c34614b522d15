"""What a saved call says about how it was made. Never a key, a header, a URL's query or a prompt."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from .plan import Load, Plan, Target, Workload

PREFIX = "tokenpace.bench."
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
        **_of_workload(workload),
        **_of_load(plan, workload, load),
        **dict(_flattened("extra", target.extra)),
    }
    return {**labels, **{PREFIX + key: value for key, value in settings.items() if value is not None}}


def extra(target: Target) -> str:
    """The extra fields for a reader, with the same ones left out as in the log."""
    return ", ".join(
        f"{path[1:]} = {json.dumps(value, ensure_ascii=False)}" for path, value in _flattened("", target.extra)
    )


def _of_workload(workload: Workload) -> dict[str, Any]:
    # False vouches that no cache can have helped, which prefill speed needs from a server that does not say.
    warm_cache = None if workload.longest_prefix else workload.warm_cache
    if workload.replay:
        return {"replay": len(workload.replay.shapes), "warm_cache": warm_cache}
    return {
        **({"prompts": len(workload.prompts)} if workload.prompts else {"input_tokens": workload.input_tokens}),
        "output_tokens": workload.output_tokens,
        "turns": workload.turns,
        "warm_cache": warm_cache,
        "shared_prefix": workload.shared_prefix or None,
        "spread": workload.spread or None,
    }


def _of_load(plan: Plan, workload: Workload, load: Load) -> dict[str, Any]:
    return {
        "concurrency": load.users or None,
        "rate": plan.rate_at(workload, load),
        "speedup": load.speedup or None,
        "trials": plan.trials_at(workload, load),
        "duration": plan.duration,
    }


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
