"""What surrounds a call: the `labels` and `session` blocks and the web request in which it starts.

One context variable holds the blocks that have been entered, outermost first. Tasks inherit it. A block ends by taking
its own entry out, so blocks may end in any order, and a generator can take its entries along from step to step.

A block in a generator puts its entry into the context of the code that drives the generator, but may end in another:
asyncio closes an abandoned generator in a task of its own, and any thread may close one. The entry is then *stranded*.
It is taken out when the driver's context is next read. Tasks that were made inside the block have copies, and keep it.

A generator's next step may also run in a context that never had the entry: FastAPI gives each step of a sync generator
a new one. So a block in a generator also holds wherever that generator's frame is on the stack.
"""

import contextvars
import gc
import inspect
import itertools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.context import Context

from ._clock.stalls import running_asyncio_loop
from ._guard import Ignoring
from ._open_session import Labels, OpenSession, Session

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_RESUMABLE = _GENERATOR | inspect.CO_COROUTINE


@dataclass(eq=False, slots=True)
class Entry:
    """One entry into one block."""

    labels: Labels = field(default_factory=dict)
    session: OpenSession | None = None
    handle: Session | None = None
    """What the app is given for the session. A `session` block has one even while tokenpace is off."""
    outer_trace: Context | None = None
    """OpenTelemetry's context from before, if the block made a span current."""
    token: "contextvars.Token[tuple[Entry, ...]] | None" = None
    """Tells the context in which the block began from its copies, as it can be used only there."""
    loop: Any = None
    """The asyncio loop on which the block began."""
    is_stranded: bool = False
    generator: CodeType | None = None
    """The code of the generator that holds the block, if one does."""
    frame: int = 0
    """The id of the frame that holds the block. The frame itself could keep an abandoned generator alive."""
    order: int = field(default_factory=itertools.count().__next__)


entered: contextvars.ContextVar[tuple[Entry, ...]] = contextvars.ContextVar("tokenpace.entered", default=())


_in_generators: dict[int, tuple[Entry, ...]] = {}
"""The open blocks in generators, by `Entry.frame`."""


def entries() -> tuple[Entry, ...]:
    """The blocks that hold here, outermost first."""
    here = in_context()
    if _in_generators and (missing := [entry for entry in _on_stack() if entry not in here]):
        return tuple(sorted((*here, *missing), key=lambda entry: entry.order))
    return here


def in_context() -> tuple[Entry, ...]:
    """Those of them that the context holds."""
    for entry in reversed(entered.get()):
        if entry.is_stranded and _began_here(entry):
            _take_out(entry)
    return entered.get()


def _on_stack() -> Iterator[Entry]:
    """The blocks of the generators that are running here. In a task, the search ends at the event loop's frames."""
    frame: FrameType | None = sys._getframe()
    is_in_task = False
    while frame and (frame.f_code.co_flags & _RESUMABLE or not is_in_task):
        is_in_task = is_in_task or bool(frame.f_code.co_flags & inspect.CO_COROUTINE)
        for entry in _in_generators.get(id(frame), ()):
            if entry.generator is frame.f_code:
                yield entry
        frame = frame.f_back


def sessions_in(blocks: Sequence[Entry]) -> list[OpenSession]:
    return [each.session for each in blocks if each.session]


def labels_in(blocks: Sequence[Entry]) -> list[Labels]:
    return [each.labels for each in blocks]


def enter(entry: Entry, frame: FrameType) -> None:
    """Begins a block that `frame` holds."""
    entry.token, entry.loop = entered.set((*in_context(), entry)), running_asyncio_loop()
    entry.frame = id(frame)
    # The generator of a `contextmanager` is suspended while the code that its block is meant for runs.
    if frame.f_code.co_flags & _GENERATOR and frame.f_back and frame.f_back.f_globals.get("__name__") != "contextlib":
        entry.generator = frame.f_code
        _in_generators[entry.frame] = (*_in_generators.get(entry.frame, ()), entry)


def leave(entry: Entry) -> None:
    """Ends a block, in whichever context."""
    loop, entry.loop = entry.loop, None
    if entry.generator and (rest := tuple(each for each in _in_generators.pop(entry.frame, ()) if each is not entry)):
        _in_generators[entry.frame] = rest
    _take_out(entry)
    if _began_here(entry):
        return
    entry.is_stranded = True
    if loop:
        # The driver may make tasks before it reads its context, and they would copy the entry. So its loop reads it.
        # Before Python 3.12 a task does not give its context away, but the token refers to it.
        for context in gc.get_referents(entry.token):
            if isinstance(context, contextvars.Context):
                with Ignoring(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(in_context, context=context)


def _began_here(entry: Entry) -> bool:
    """True once at most."""
    if not (token := entry.token):
        return False
    here = entered.get()
    try:
        entered.reset(token)
    except (ValueError, RuntimeError):  # It is another context's token, or another thread has just used it.
        return False
    entered.set(here)
    entry.token = None
    return True


def _take_out(entry: Entry) -> None:
    if entry in (here := entered.get()):
        entered.set(tuple(each for each in here if each is not entry))
        if entry.session and entry.outer_trace is not None and trace.get_current_span() is entry.session.span:
            otel_context.attach(entry.outer_trace)  # Unlike `detach`, this works in a generator's next context.


class Steps:
    """Keeps the blocks that a generator has entered to itself, so that they hold during its steps and not between.

    Each step may run in another context, as it does in a thread pool.
    """

    def __init__(self, *own: Entry) -> None:
        self._own = own
        self._trace: Context | None = None

    def resume(self) -> None:
        self._outer = entered.get()
        self._inner = self._outer + self._own
        self._token = entered.set(self._inner)
        if self._trace is not None:
            self._outer_trace = otel_context.get_current()
            otel_context.attach(self._trace)

    def pause(self) -> None:
        inner = entered.get()
        try:
            entered.reset(self._token)
        except ValueError:  # The garbage collector is closing a coroutine, in a context that is not ours to change.
            return
        if inner is self._inner and self._trace is None:
            return
        entered.set(tuple(entry for entry in self._outer if entry in inner))  # An outer block may have ended meanwhile.
        self._own = tuple(entry for entry in inner if entry not in self._outer)
        # A session's span is current during the steps, and not between them.
        before = [entry.outer_trace for entry in self._own if entry.outer_trace is not None]
        inside = otel_context.get_current() if before else None
        if self._trace is not None:
            otel_context.attach(self._outer_trace)
        elif before:
            otel_context.attach(before[0])
        self._trace = inside

    def __enter__(self) -> "Steps":
        self.resume()
        return self

    def __exit__(self, *exception: object) -> None:
        self.pause()
