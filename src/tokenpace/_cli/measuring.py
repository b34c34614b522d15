"""Turns tokenpace on for the calls that `demo` and `bench` make themselves."""

import os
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
    try:
        tokenpace.instrument(tracer_provider=traces, meter_provider=metrics, request_usage=True, console=False)
    except ValueError as error:  # From a TOKENPACE_* variable.
        raise UsageError(str(error)) from None
