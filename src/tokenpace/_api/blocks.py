"""`labels` and `session`: what the app says about the calls made inside a block or a function."""

import abc
import functools
import inspect
import re
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from types import FrameType, TracebackType
from typing import Any, Generic, TypeVar, cast

from opentelemetry import context as otel_context
from opentelemetry import trace

from .. import _context, _runtime
from .._context import Entry, Steps
from .._export.text import clean
from .._guard import guarded, warn_once
from .._open_session import OpenSession, Session, ending

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

# Prometheus's own labels, the log's `time`, and our dimensions as Prometheus spells them.
_TAKEN = re.compile(r"$|(job|instance|le|time|error_type|server_address)$|__|gen_ai_|tokenpace_|otel_scope_")


class _Block(abc.ABC, Generic[T]):
    """For `with`, `async with` and as a decorator. Any number of tasks and threads may be inside one object."""

    def __init__(self) -> None:
        self._inside: set[Entry] = set()
        """The entries that have not ended."""

    def __enter__(self) -> T:
        return self._given(self._enter(sys._getframe(1)))

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._exit(sys._getframe(1), error)

    async def __aenter__(self) -> T:
        return self._given(self._enter(sys._getframe(1)))

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._exit(sys._getframe(1), error)

    def __call__(self, function: F) -> F:
        """The wrapper is of the same kind as `function`, since frameworks go by that."""
        if inspect.isasyncgenfunction(function):
            wrapper = _round_async_generator(self, function)
        elif inspect.isgeneratorfunction(function):
            wrapper = _round_generator(self, function)
        elif inspect.iscoroutinefunction(function):
            wrapper = _round_coroutine(self, function)
        else:
            wrapper = _round_function(self, function)
        return cast(F, functools.wraps(function)(wrapper))

    @abc.abstractmethod
    def _open(self) -> Entry: ...

    @abc.abstractmethod
    def _given(self, entry: Entry | None) -> T:
        """What `with` gives. There is no entry if tokenpace has failed."""

    @guarded
    def _enter(self, frame: FrameType) -> Entry:
        entry = self._open()
        _context.enter(entry, frame)
        self._inside.add(entry)
        return entry

    @guarded
    def _exit(self, frame: FrameType, error: BaseException | None) -> None:
        entry = next((each for each in reversed(_context.entered.get()) if each in self._inside), None)
        if entry is None:
            if not (inside := sorted(self._inside.copy(), key=lambda each: each.order)):
                return
            # The block is in a generator that has moved to another context. Only its frame tells its entry.
            entry = next((each for each in reversed(inside) if each.frame == id(frame)), inside[0])
            if error is None and not entry.generator:
                warn_once(
                    "moved block",
                    f"a `with tokenpace.{type(self).__name__}` block ended in another context than it began in, so "
                    "calls may have missed it. In a FastAPI dependency, make the function `async def`.",
                )
        self._inside.remove(entry)
        _context.leave(entry)
        if entry.session:
            entry.session.leave(*ending(error))


class labels(_Block[None]):
    """Adds the app's own dimensions, such as a feature or a region, to the calls that start inside.

    Blocks nest. Values are turned into text, and None removes a label that an outer block set.
    """

    def __init__(self, /, **values: object) -> None:
        super().__init__()
        self._values = values

    def _given(self, entry: Entry | None) -> None:
        return None

    def _open(self) -> Entry:
        usable = filter(_is_usable, self._values)
        return Entry({clean(name): None if (value := self._values[name]) is None else clean(value) for name in usable})


def _is_usable(name: str) -> bool:
    if "." in name:
        cause = f"a label's name cannot have a dot. Write {name.replace('.', '_')!r}"
    elif _TAKEN.match(name):
        cause = "its name is taken"
    else:
        return True
    warn_once(f"label {name}", f"the label {name!r} is dropped, as {cause}.")
    return False


class session(_Block[Session]):
    """Groups the calls of one user request, agent run or conversation under a span with figures of its own.

    `name` becomes a metric dimension, so it should be one of few. `id` stands on spans only.
    """

    def __init__(self, name: str, *, id: object = None) -> None:
        if inspect.isfunction(name):
            raise TypeError(f'a session needs a name: write @tokenpace.session("{name.__name__}")')
        super().__init__()
        self._name, self._id = name, id

    def _given(self, entry: Entry | None) -> Session:
        return entry.handle if entry and entry.handle else Session()

    def _open(self) -> Entry:
        if not (runtime := _runtime.current):
            return Entry(handle=Session())  # So that an app which uses it also runs while tokenpace is off.
        blocks = _context.entries()
        opened = OpenSession(
            clean(self._name),
            _context.labels_in(blocks),
            _context.sessions_in(blocks),
            conversation=None if self._id is None else clean(self._id),
        )
        opened.begin(runtime.exporter)
        entry = Entry(session=opened, handle=opened.handle, outer_trace=opened.outer_trace)
        otel_context.attach(trace.set_span_in_context(opened.span))
        return entry


def current_session() -> Session | None:
    """The innermost session that a call made here would be part of."""
    for entry in reversed(_context.entries()):
        if entry.handle and not (entry.session and entry.session.over):
            return entry.handle
    return None


def _round_function(block: _Block[Any], function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with block:
            return function(*args, **kwargs)

    return wrapper


def _round_coroutine(block: _Block[Any], function: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with block:
            return await function(*args, **kwargs)

    return wrapper


def _round_generator(block: _Block[Any], function: Callable[..., Generator[Any, Any, Any]]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator = function(*args, **kwargs)
        with Steps() as steps, block as given:
            output = _watch_output(given)
            try:
                item = next(generator)
                while True:
                    output(item)
                    steps.pause()
                    try:
                        sent = yield item
                    except BaseException as thrown:
                        steps.resume()
                        item = generator.throw(thrown)
                    else:
                        steps.resume()
                        item = generator.send(sent)
            except StopIteration as stop:
                return stop.value

    return wrapper


def _round_async_generator(block: _Block[Any], function: Callable[..., AsyncGenerator[Any, Any]]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = function(*args, **kwargs)
        with Steps() as steps, block as given:
            output = _watch_output(given)
            try:
                item = await _first_step(generator)
                while True:
                    output(item)
                    steps.pause()
                    try:
                        sent = yield item
                    except BaseException as thrown:
                        steps.resume()
                        item = await generator.athrow(thrown)
                    else:
                        steps.resume()
                        item = await generator.asend(sent)
            except StopAsyncIteration:
                return

    return wrapper


def _watch_output(given: Session | None) -> Callable[[object], object]:
    """The function to call with each item that a generator yields inside the block which gave `given`."""
    for opened in _context.sessions_in(_context.entered.get()):
        if opened.handle is given:
            opened.sees_output = True
            return opened.output
    return lambda item: None


def _first_step(generator: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Hides `generator` from the event loop, which would else close it and its wrapper at once, and log the clash."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return anext(generator)
    finally:
        sys.set_asyncgen_hooks(*hooks)
