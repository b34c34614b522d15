"""All state of the process: the options, where records go, the threads and the calls in flight.

`instrument` makes the one `Runtime`, and `uninstrument` closes it. It starts no thread until the first call or
session, so the master of a pre-fork server has none, and gevent may still patch after `instrument`. A forked child
inherits no threads, and locks in any state, so it gets a fresh `Runtime`. The parent's calls stay the parent's.
"""

import atexit
import contextlib
import functools
import gc
import operator
import os
import sys
from collections.abc import Mapping
from typing import Any

from opentelemetry import context as otel_context

from . import _options, _sigterm, _threads
from ._clock.sweeper import Sweeper
from ._core.counted import Counted
from ._core.figures import Attributes
from ._core.recent import RecentCalls
from ._core.reply import Request
from ._export import metrics
from ._export.exporter import Exporter
from ._export.pipeline import Pipeline
from ._export.worker import Job, Worker
from ._guard import guarded
from ._open_call import OpenCall
from ._wire.asking import Asking

current: "Runtime | None" = None
"""None while tokenpace is off."""


class _Collection(_threads.unpatched("_thread", "_local")):  # type: ignore[misc]
    """Whether the garbage collector is running on this thread. Its callback reads the attribute named by its phase.

    All of that is C code. A callback in Python would swallow the exception of any signal that comes during a
    collection, such as KeyboardInterrupt.
    """

    is_running = False
    start = property(operator.methodcaller("__setattr__", "is_running", True))
    stop = property(operator.methodcaller("__setattr__", "is_running", False))


class Runtime:
    def __init__(self, given: Mapping[str, Any], options: _options.Options, pipeline: Pipeline) -> None:
        self.given, self.options = given, options
        self.asking, self.counted = Asking(), Counted()
        self.open_calls: dict[int, OpenCall] = {}
        self.recent = RecentCalls()
        self._worker = Worker("tokenpace")
        self.exporter = Exporter(
            options,
            pipeline,
            self._worker,
            on_first_use=self._start,
            collecting=self.collecting,
            awaits_token=self._awaits_token,
        )
        self._collection = _Collection()
        self._note_gc_phase = functools.partial(getattr, self._collection)

    @functools.cached_property
    def clock(self) -> Sweeper:
        """Made when first needed, so that its thread and its queue are of one kind if gevent has patched meanwhile."""
        return Sweeper()

    def open_call(self, request: Request, start: float, server: Attributes) -> OpenCall | None:
        """`server` holds the attributes that say who is called."""
        context = otel_context.get_current()
        if context.get(otel_context._SUPPRESS_INSTRUMENTATION_KEY) or context.get("suppress_instrumentation"):
            return None
        return OpenCall(self.exporter, self.open_calls, self.recent, request, start, server)

    def collecting(self) -> bool:
        """Whether the caller is a finalizer that the garbage collector is running.

        Its thread may hold a lock of OpenTelemetry's, so it must not end a span, but `defer` that.
        """
        return self._collection.is_running

    def defer(self, job: Job) -> None:
        """Has the worker thread do `job`. Safe in a finalizer."""
        self._worker.put(job)

    @guarded
    def flush(self, timeout: float) -> bool:
        return self.exporter.flush(timeout)

    @guarded
    def close(self) -> None:
        """Ends the open calls, sends what is held and stops the threads."""
        self._end_open_calls()
        self.exporter.close()
        self.clock.close()
        self._worker.stop()
        self._unhook()

    def send_held(self, *, ending: bool) -> None:
        """For a process that is about to be frozen or, if `ending`, to end without running its exit handlers."""
        if ending and self.open_calls:
            self.defer(self._end_open_calls)  # The caller may be a signal handler, whose thread can hold any lock.
            self.exporter.unsent = True
        self.exporter.flush_before_exit()

    def _awaits_token(self) -> bool:
        return any(each.call.awaits_token for each in list(self.open_calls.values()))

    def _end_open_calls(self) -> None:
        for call in list(self.open_calls.values()):
            call.abandon()

    def for_child(self) -> "Runtime":
        self._unhook()
        self.open_calls.clear()
        self.exporter.destinations.after_fork()
        return Runtime(self.given, self.options, self.exporter.pipeline.for_child())

    def _start(self) -> None:
        gc.callbacks.append(self._note_gc_phase)
        self._worker.start()
        _sigterm.install(send_held)  # For a forked child, which starts without it.
        # Exit handlers run last in, first out. By now the app's providers have theirs, so ours runs before them.
        atexit.register(self._exit)
        if multiprocessing := sys.modules.get("multiprocessing.util"):
            multiprocessing.Finalize(None, self._exit, exitpriority=0)  # Its children leave by `os._exit`.

    def _exit(self) -> None:
        """Leaves the threads running, for calls that later exit handlers make."""
        if self is current:  # A forked child inherits the parent's handlers.
            self._end_open_calls()
            guarded(self.exporter.close)()

    def _unhook(self) -> None:
        atexit.unregister(self._exit)
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(self._note_gc_phase)


def configure(options: Mapping[str, Any]) -> None:
    """Switches on, or changes the options. Changes nothing if it raises."""
    global current
    given = _options.merge(current.given if current else {}, options)
    resolved = _options.resolve(given)
    runtime = current or Runtime(given, resolved, Pipeline())
    runtime.given, runtime.options = given, resolved
    runtime.exporter.configure(resolved)
    current = runtime
    _sigterm.install(send_held)


def send_held(ending: bool) -> None:
    if runtime := current:
        runtime.send_held(ending=ending)


@guarded
def renew() -> None:
    """Sends what is held, and goes on with the same options under new ids."""
    global current
    if old := current:
        current = Runtime(old.given, old.options, Pipeline())
        old.close()


def stop() -> None:
    global current
    runtime, current = current, None
    _sigterm.remove()
    if runtime:
        runtime.close()


@guarded
def _after_fork() -> None:
    global current
    metrics.after_fork()
    current = current and current.for_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
