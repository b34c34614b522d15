"""Prefill speed as `report` and `bench` both give it: two figures that are never mixed, each on cache misses only."""

from ..._core import catalog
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
