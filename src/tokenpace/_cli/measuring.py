"""Turns tokenpace on for the calls that `demo`, `bench` and the proxy make themselves."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import tokenpace

from .. import _options
from .errors import UsageError


def check() -> None:
    if _options.disabled():
        raise UsageError("nothing could be measured, as TOKENPACE_DISABLED or OTEL_SDK_DISABLED is set")


def start(traces: Any, metrics: Any) -> None:
    # That log is the app's. These calls would pass for its traffic there, and count twice if --save names it too.
    os.environ.pop("TOKENPACE_LOG_FILE", None)
    _instrument(tracer_provider=traces, meter_provider=metrics, request_usage=True)


@contextlib.contextmanager
def relayed_calls(**options: Any) -> Iterator[None]:
    """These are an app's own calls, so the `TOKENPACE_*` and `OTEL_*` variables apply as they would in the app."""
    _instrument(**options)
    try:
        yield
    finally:
        tokenpace.uninstrument()


def _instrument(**options: Any) -> None:
    try:
        tokenpace.instrument(console=False, **options)
    except ValueError as error:  # From a TOKENPACE_* variable.
        raise UsageError(str(error)) from None
