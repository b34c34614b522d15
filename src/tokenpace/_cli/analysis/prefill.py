"""Prefill speed as `report` and `bench` both give it: two figures that are never mixed, each on cache misses only."""

from collections.abc import Mapping
from typing import Any

from ..._core import catalog, names
from ..._core.catalog import Figure

WARM_CACHE = "tokenpace.bench.warm_cache"

SERVER_SPEED = Figure(
    "tokenpace.server.prefill_speed",
    catalog.SPEED,
    "Server's prefill speed",
    "Input tokens that were not cached divided by the server's own time on them",
)
"""Worked out from a call's line, and for a prompt of any size. `catalog.PREFILL_SPEED` is on the client's clock."""
FIGURES = (catalog.PREFILL_SPEED, SERVER_SPEED)


def missed_cache(cache: object, warm_cache: object) -> bool:
    """Takes a call's `names.CACHE` and `WARM_CACHE`.

    Ollama counts cached tokens as read and does not say how many, which would give hundreds of times the true speed.
    So a server that is silent about its cache counts only in a benchmark that made each prompt new.
    """
    return cache == "miss" or (cache != "hit" and warm_cache is False)


def server_speed(tokens: Any, cached: Any, seconds: Any) -> Any:
    """Of numbers, or of arrays of them."""
    return (tokens - cached) / seconds


def speed(call: Mapping[str, Any], figure: Figure) -> float | None:
    """The call's value of one of `FIGURES`, if it has one that counts."""
    if not missed_cache(call.get(names.CACHE), call.get(WARM_CACHE)):
        return None
    if figure is catalog.PREFILL_SPEED:
        return call.get(figure.name)
    tokens, seconds = call.get(names.INPUT_TOKENS), call.get(catalog.SERVER_PREFILL_TIME.name)
    return float(server_speed(tokens, call.get(names.CACHED_TOKENS, 0), seconds)) if tokens and seconds else None
