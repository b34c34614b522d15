"""Cuts the time of a call or a session into phases, from nothing but the log's lines."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from math import inf
from typing import NamedTuple

from .reader import Log
from .rows import Rows

CONNECTING = "connecting"
FIRST_TOKEN = "the provider's first token"
GENERATION = "generation"
RETRIES = "retries"
APP = "the app's overhead"
TOOL = "a tool"
BLOCKED = "a blocked loop"
"""It overlaps the others."""
OPERATION = "another operation"
BUSY = "a wait that the process was too busy to split"
# For a session whose calls are not in the log.
MODEL, OTHER = "model time", "tools and the app"

_ROUNDING = 0.002
"""The log gives starts to the millisecond, so calls that follow each other may seem to overlap by this much."""


class Phase(NamedTuple):
    kind: str
    detail: str = ""
    """Such as the tools, the model, or what was retried."""
    timed_out: bool = False
    """A timeout or the app's deadline ended it, and no reply did. A blocked loop can bring that about."""


Parts = Iterable[tuple[Phase, float]]
"""Phases in the order in which they came, each with its seconds."""


class LoggedCall(NamedTuple):
    start: float
    duration: float
    overhead: float
    retry_time: float | None
    """None where there were retries, but their time was withheld."""
    connect_time: float
    consumer_lag: float
    wait: float | None
    first: float | None
    """The provider's own time to the first token or audio."""
    unanswered: bool
    error: str | None
    model: str
    operation: str | None
    """For a call that writes no tokens."""
    tools: str | None
    retry_causes: str | None


_CALL = """
    start, coalesce(duration, wait, 0), coalesce(overhead, 0),
    coalesce(retry_time, CASE WHEN retry_causes IS NULL THEN 0 END), coalesce(connect_time, 0),
    coalesce(consumer_lag, 0), wait, coalesce(time_to_first_audio, time_to_first_token), unanswered, error_type,
    coalesce(gen_ai_request_model, ''), CASE WHEN section = 'operation' THEN gen_ai_operation_name END,
    tool_calls, retry_causes
"""


def call_parts(call: LoggedCall, *, replaced: bool = False) -> Parts:
    """`replaced` says that the call had no answer and that another followed it, as in a failover."""
    yield Phase(APP), call.overhead
    retried = _names(call.retry_causes)
    yield Phase(RETRIES, ", ".join(retried), bool(retried) and all(map(_is_timeout, retried))), call.retry_time or 0
    timed_out = call.unanswered and (call.error is None or _is_timeout(call.error))
    before = call.overhead + (call.retry_time or 0)
    if replaced:
        failover = f"failover after {call.error or 'giving up'} from {call.model}"
        yield Phase(RETRIES, failover, timed_out), call.duration - before
        return
    yield Phase(CONNECTING, call.model), call.connect_time
    before += call.connect_time
    if call.operation:
        yield Phase(OPERATION, f"{call.operation} by {call.model}"), call.duration - before
    elif call.unanswered or call.wait is None:
        yield Phase(FIRST_TOKEN if call.unanswered else GENERATION, call.model, timed_out), call.duration - before
    else:
        provider = 0.0 if call.first is None else min(call.first - call.connect_time, call.wait - before)
        yield Phase(FIRST_TOKEN, call.model), provider
        split = call.first is not None and call.retry_time is not None
        yield Phase(APP, "reading late") if split else Phase(BUSY), call.wait - before - provider
        lag = min(call.consumer_lag, call.duration - call.wait)
        yield Phase(GENERATION, call.model), call.duration - call.wait - lag
        yield Phase(APP, "reading late"), lag


def session_parts(start: float, duration: float, calls: Sequence[LoggedCall]) -> Parts:
    """`calls` are in order of their start. Time in which calls overlap goes to the one that began first."""
    reached, tools = start, list[str]()
    last_start = max((call.start for call in calls if not call.operation), default=-inf)

    def gap(where: str) -> Phase:
        return Phase(TOOL, ", ".join(sorted(set(tools)))) if tools else Phase(APP, where)

    for call in calls:
        yield gap("before the first call" if call is calls[0] else "between calls"), call.start - reached
        # The tools have done when the model is called again. They may ask for embeddings on the way.
        if call.start > reached - _ROUNDING and not call.operation:
            tools.clear()
        tools += _names(call.tools)
        at, reached = call.start, max(reached, call.start)
        replaced = call.unanswered and not call.operation and last_start > call.start + call.duration - _ROUNDING
        for phase, seconds in call_parts(call, replaced=replaced):
            at += max(seconds, 0)
            yield phase, at - reached
            reached = max(reached, at)
    yield gap("after the last call"), start + duration - reached


def totals(parts: Parts, until: float = inf) -> dict[Phase, float]:
    """The seconds in each phase, within the first `until` seconds."""
    found: defaultdict[Phase, float] = defaultdict(float)
    for phase, seconds in parts:
        if (seconds := min(seconds, until)) > 0:
            found[phase] += seconds
            until -= seconds
    return dict(found)


def of_calls(log: Log, calls: Rows) -> Iterator[tuple[int, Parts, float]]:
    """Each call's line, its parts, and how long the event loop of its session was blocked."""
    sessions = log.sessions.where(f"span_id IN (SELECT session_span_id {calls.source})")
    blocked = dict(sessions.select("span_id", "session_blocked_time"))
    for line, session, *call in calls.select("line", "session_span_id", _CALL):
        yield line, call_parts(LoggedCall(*call)), blocked.get(session) or 0.0


def of_sessions(log: Log, sessions: Rows) -> Iterator[tuple[int, Parts, float]]:
    """Each session's line, its parts, and how long its event loop was blocked. Nested sessions' calls are its own."""
    calls = defaultdict(list)
    for line, *call in sessions.database.run(f"""
        WITH RECURSIVE within(session, id) AS (
            SELECT line, span_id {sessions.source}
            UNION SELECT session, span_id FROM within JOIN (SELECT span_id, session_span_id {log.sessions.source})
                ON session_span_id = id
        )
        SELECT session, {_CALL} FROM lines JOIN within ON session_span_id = id
        WHERE section IN ('call', 'operation') ORDER BY start, line
    """):
        calls[line].append(LoggedCall(*call))
    times = (f"coalesce(session_{part}_time, 0)" for part in ("model", "retry", "other", "blocked"))
    for line, start, duration, model, retry, other, blocked in sessions.select(
        "line", "start", "coalesce(duration, 0)", *times
    ):
        if line in calls:
            yield line, session_parts(start, duration, calls[line]), blocked
        else:
            yield line, [(Phase(RETRIES), retry), (Phase(OTHER), other - retry), (Phase(MODEL), model)], blocked


def _is_timeout(error: str) -> bool:
    """Each client has classes of its own, such as `ConnectTimeout` and `ServerTimeoutError`."""
    return "timeout" in error.lower()


def _names(listed: str | None) -> list[str]:
    """Of a list in JSON, each once."""
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(listed or "[]"), list):
            return list(dict.fromkeys(map(str, found)))
    return [str(listed)]


TOOL_SESSIONS = 10_000


class ToolTimes(NamedTuple):
    seconds: dict[str, list[float]]
    """For the tools that were asked for together, the time that they took in each session."""
    complete: bool
    """Whether every session with tools was read, and not only the newest `TOOL_SESSIONS`."""


def tool_times(log: Log) -> ToolTimes:
    with_tools = log.sessions.where(
        f"span_id IN (SELECT session_span_id {log.calls.source} AND tool_calls IS NOT NULL)"
    )
    lines = [line for (line,) in with_tools.select("line")]
    seconds = defaultdict(list)
    for _, parts, _ in of_sessions(log, log.sessions.at(lines[-TOOL_SESSIONS:])) if lines else ():
        for phase, time in totals(parts).items():
            if phase.kind == TOOL:
                seconds[phase.detail].append(time)
    return ToolTimes(dict(sorted(seconds.items(), key=lambda item: -sum(item[1]))), len(lines) <= TOOL_SESSIONS)
