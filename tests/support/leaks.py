"""Counts what a process holds, with telemetry that itself keeps nothing."""

import collections
import gc
import os
import sys
import threading
from typing import NamedTuple

from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import tokenpace

from .telemetry import Backend


class Holdings(NamedTuple):
    blocks: int
    """Of memory, in Python's allocator."""
    threads: int
    descriptors: int


def holdings():
    gc.collect()
    tokenpace.flush(60)
    gc.collect()
    return Holdings(sys.getallocatedblocks(), threading.active_count(), len(os.listdir("/dev/fd")))


class Forgetful(Backend, SpanProcessor):
    def __init__(self):
        super().__init__()
        self.ended, self._lock = 0, threading.Lock()
        self.tracer_provider = TracerProvider(shutdown_on_exit=False)
        self.tracer_provider.add_span_processor(self)

    def on_end(self, span):
        with self._lock:  # Not reentrant, like the locks of real processors.
            self.ended += 1

    def force_flush(self, timeout_millis=0):
        return True

    def outcomes(self):
        counts = collections.Counter()
        for point in self.points("calls"):
            counts[point.attributes["tokenpace.outcome"]] += point.value
        return counts
