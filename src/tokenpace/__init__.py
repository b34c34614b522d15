"""Time to first token and tokens per second for every LLM call, as OpenTelemetry spans and histograms.

    import tokenpace
    tokenpace.instrument()

The names here are the whole public API.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._api.blocks import current_session, labels, session
from ._api.measure import measure
from ._api.middleware import ASGIMiddleware, WSGIMiddleware
from ._api.recent import recent
from ._api.switch import TokenpaceInstrumentor, flush, instrument, uninstrument

__all__ = [
    "ASGIMiddleware",
    "SpeedProcessor",
    "TokenpaceInstrumentor",
    "WSGIMiddleware",
    "current_session",
    "flush",
    "instrument",
    "labels",
    "measure",
    "recent",
    "session",
    "uninstrument",
]

if _TYPE_CHECKING:
    from ._api.processor import SpeedProcessor
else:
    # It derives from OpenTelemetry's SDK, whose import is slow, and raises on a bad `OTEL_*` variable.
    def __getattr__(name: str) -> object:
        if name != "SpeedProcessor":
            raise AttributeError(f"module 'tokenpace' has no attribute {name!r}")
        from ._api.processor import SpeedProcessor

        return SpeedProcessor

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
