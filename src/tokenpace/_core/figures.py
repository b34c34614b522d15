"""A finished call's timeline in, its span attributes out. A figure that is in too much doubt is left out."""

import bisect
from typing import Any

from . import catalog, names
from .arrival import Bounds, trusted
from .reply import Reply, Request
from .timeline import Attempt, Timeline

PREFILL_FROM = 16_000
"""Input tokens. Below this the wait for the first token is mostly queue and round trip."""
SHORTEST_GENERATION = 0.2
_SIZES, _SIZE_LIMITS = list(names.PROMPT_SIZES), list(names.PROMPT_SIZES.values())

Attributes = dict[str, Any]


def describe(request: Request, timeline: Timeline) -> Attributes:
    first, last = timeline.attempts[0], timeline.attempts[-1]
    found: Attributes = {
        names.OUTCOME: last.outcome,
        names.ERROR_TYPE: last.error,
        names.ATTEMPTS: len(timeline.attempts),
        names.NEW_CONNECTION: last.new_connection,
        catalog.OVERHEAD.name: first.dispatch - timeline.start,
        catalog.RETRY_TIME.name: last.dispatch - first.dispatch,
        **_reported(last.reply),
    }
    clock = _Stopwatch(last)
    if last.first_token and last.first_token_read is not None:
        wait = found[catalog.TIME_TO_FIRST_TOKEN.name] = clock.until(last.first_token)
        found[catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.name] = last.first_token_read - timeline.start
        if wait and (last.reply.input_tokens or 0) >= PREFILL_FROM:
            found[catalog.PREFILL_SPEED.name] = (last.reply.input_tokens or 0) / wait
    elif request.stream and last.outcome != "ok":
        found[catalog.UNANSWERED_WAIT.name] = timeline.ended - timeline.start
    if last.first_answer:
        # A stopwatch of its own: doubt about this one figure is no reason to withhold the headline.
        found[catalog.TIME_TO_FIRST_ANSWER_TOKEN.name] = _Stopwatch(last).until(last.first_answer)
    if last.outcome == "ok":
        found |= _completed(request, last, clock, timeline.ended)
    return {name: value for name, value in found.items() if value is not None}


class _Stopwatch:
    """Measures intervals of an attempt, and remembers why it could not."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self.causes: set[str] = set()

    def until(self, end: Bounds) -> float | None:
        attempt = self._attempt
        earliest, latest, cause = end
        doubt = latest - earliest
        cause = cause if doubt >= attempt.dispatch_doubt else "busy_process"
        return self._checked(latest - attempt.dispatch, doubt + attempt.dispatch_doubt, cause)

    def between(self, start: Bounds, end: Bounds) -> float | None:
        worse = start if start.doubt >= end.doubt else end
        return self._checked(end.latest - start.latest, worse.doubt, worse.cause)

    def _checked(self, value: float, doubt: float, cause: str) -> float | None:
        if trusted(value, doubt):
            return max(value, 0.0)
        self.causes.add(cause)
        return None


def _completed(request: Request, attempt: Attempt, clock: _Stopwatch, ended: float) -> Attributes:
    reply, end = attempt.reply, attempt.end
    found: Attributes = {}
    generation = None
    if end and not reply.unreadable:
        duration = found[catalog.PROVIDER_DURATION.name] = clock.until(end)
        if duration and reply.output_tokens:
            found[catalog.THROUGHPUT.name] = reply.output_tokens / duration
        if attempt.streamed and trusted(ended - end.earliest, end.doubt):
            found[catalog.CONSUMER_LAG.name] = max(ended - end.latest, 0.0)
        if attempt.first_token:
            generation = found[catalog.GENERATION_TIME.name] = clock.between(attempt.first_token, end)
            found[catalog.LONGEST_PAUSE.name] = attempt.longest_pause

    applies = {
        "not_streamed": not attempt.streamed,
        "unreadable": reply.unreadable,
        "no_output": not attempt.first_token,
        "shared_connection": attempt.shared_connection,
        "slow_consumer": "slow_consumer" in clock.causes,
        "busy_process": "busy_process" in clock.causes,
        "short_generation": (generation or 0) < SHORTEST_GENERATION,
        "buffered": attempt.buffered,
        "no_usage": not reply.output_tokens,
        "multiple_choices": request.choices > 1,
    }
    reason = found[names.WITHHELD] = next(filter(applies.get, names.WITHHELD_REASONS), None)
    if reason is None and generation and end and reply.output_tokens:
        found[catalog.GENERATION_SPEED.name] = reply.output_tokens / generation
        if speed := _decode_speed(attempt, reply.output_tokens, end):
            found[catalog.DECODE_SPEED.name] = speed
            found[catalog.TIME_PER_OUTPUT_TOKEN.name] = 1 / speed
    return found


def _decode_speed(attempt: Attempt, output_tokens: int, end: Bounds) -> float | None:
    reply = attempt.reply
    if _reasoning(reply) != "hidden":
        start, tokens = attempt.first_token, output_tokens - (reply.first_frame_tokens or 1)
    elif reply.reasoning_tokens is not None:
        start, tokens = attempt.first_answer, output_tokens - reply.reasoning_tokens - (reply.first_answer_tokens or 1)
    else:
        return None
    time = _Stopwatch(attempt).between(start, end) if start else None
    return tokens / time if time and time >= SHORTEST_GENERATION and tokens >= 1 else None


def _reasoning(reply: Reply) -> str:
    if reply.reasoning_hidden or (reply.reasoning_tokens and not reply.reasoning_streamed):
        return "hidden"
    return "streamed" if reply.reasoning_streamed else "none"


def _reported(reply: Reply) -> Attributes:
    """What the provider said, as opposed to what was timed."""
    size = cache = "unknown"
    if reply.input_tokens is not None:
        size = _SIZES[bisect.bisect(_SIZE_LIMITS, reply.input_tokens)]
        if reply.cached_tokens is not None:
            cache = "hit" if reply.cached_tokens and 2 * reply.cached_tokens >= reply.input_tokens else "miss"
    return {
        names.RESPONSE_MODEL: reply.model,
        names.RESPONSE_ID: reply.id,
        names.FINISH_REASONS: tuple(reply.finish_reasons) or None,
        names.SERVED_BY: reply.served_by,
        names.REASONING: _reasoning(reply),
        names.PROMPT_SIZE: size,
        names.CACHE: cache,
        names.INPUT_TOKENS: reply.input_tokens,
        names.OUTPUT_TOKENS: reply.output_tokens,
        names.CACHED_TOKENS: reply.cached_tokens,
        names.REASONING_TOKENS: reply.reasoning_tokens,
        catalog.SERVER_QUEUE_TIME.name: reply.queue_time,
        catalog.SERVER_LOAD_TIME.name: reply.load_time,
        catalog.SERVER_PREFILL_TIME.name: reply.prefill_time,
        catalog.SERVER_GENERATION_TIME.name: reply.generation_time,
    }
