"""Switching on and off."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from .. import _guard, _options, _runtime
from .._clients import patching

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider
    from typing_extensions import Unpack

    class _Keywords(TypedDict, total=False):
        tracer_provider: TracerProvider | None
        meter_provider: MeterProvider | None
        request_usage: bool | Literal["auto"] | None
        histograms: Iterable[str] | None
        provider_names: Mapping[str, str] | None
        console: bool | None
        log_file: str | os.PathLike[str] | None
        on_call: Callable[[dict[str, Any]], object] | None
        standard_metrics: bool | None


def instrument(**options: "Unpack[_Keywords]") -> None:
    """Measures every LLM call that this process makes from now on.

    Options given in a later call replace earlier ones, and a bad one raises TypeError or ValueError.

    Args:
        tracer_provider: Where spans go. By default the global provider, else a private OTLP pipeline.
        meter_provider: Likewise for metrics.
        request_usage: Whether to ask OpenAI-style streams for token counts: "auto", True or False.
        histograms: The figures to keep as histograms. "default" stands for the usual ones, and "all" for all.
        provider_names: Maps a host, or host:port, to the provider's name.
        console: Prints a row per call on stderr.
        log_file: Appends a line of JSON per call.
        on_call: Is given each call and session as the dict that the log would hold, on a thread of its own.
        standard_metrics: Also records OpenTelemetry's `gen_ai.client.*` metrics.
    """
    if not _options.disabled():
        _runtime.configure(options)
        patching.install()


def uninstrument() -> None:
    """Stops measuring, ends the calls that are open, and forgets the options and all that was learned."""
    patching.remove()
    _runtime.stop()
    _guard.forget_warnings()


def flush(timeout: float = 5.0) -> bool:
    """Exports all finished calls now. Returns whether that succeeded within `timeout` seconds."""
    runtime = _runtime.current
    return runtime is None or bool(runtime.flush(timeout))


class TokenpaceInstrumentor:
    """What `opentelemetry-instrument` loads."""

    def instrumentation_dependencies(self) -> tuple[str, ...]:
        return ()

    def instrument(self, **options: Any) -> None:
        """As `tokenpace.instrument`, but ignores the keywords that OpenTelemetry's loader adds."""
        instrument(**{name: value for name, value in options.items() if name in _options.Options._fields})

    def uninstrument(self, **options: Any) -> None:
        uninstrument()
