"""A finished call's attempts in, its span's attributes and events out. Each figure stands or falls by its own doubt."""

import bisect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from . import catalog, names
from .bounds import TOLERANCE, Bounds, exactly, trusted
from .call_attempt import CallAttempt
from .reply import Content, Reply, Request
from .tokens import Stretch

PREFILL_FROM = 16_000
"""Input tokens. Below this the wait for the first token is mostly queue and round trip."""
SHORTEST_GENERATION = 0.2
_USUAL_FINISH = 0.2  # Seconds that a server may take, after its last token, to say that the reply is over.
_UNSENT_TOKENS = 5  # A server may count so many that it never sends, such as those that mark the end of a turn.
_SIZES, _SIZE_LIMITS = list(names.PROMPT_SIZES), list(names.PROMPT_SIZES.values())

Attributes = dict[str, Any]


class SpanEvent(NamedTuple):
    name: str
    at: float
    attributes: Mapping[str, str] | None = None


def describe(
    request: Request, start: float, attempts: Sequence[CallAttempt], ended: float
) -> tuple[Attributes, tuple[SpanEvent, ...]]:
    first, last = attempts[0], attempts[-1]
    found: Attributes = {
        names.STREAM: request.stream,
        names.OUTCOME: last.outcome,
        names.ERROR_TYPE: last.error,
        names.ATTEMPTS: len(attempts),
        names.RETRY_CAUSES: tuple(attempt.error for attempt in attempts[:-1] if attempt.error) or None,
        names.NEW_CONNECTION: last.new_connection,
        names.REQUEST_ID: last.request_id,
        catalog.DURATION.name: ended - start,
        catalog.OVERHEAD.name: between(exactly(start), first.dispatch),
        catalog.RETRY_TIME.name: 0.0 if first is last else between(first.dispatch, last.dispatch),
        catalog.CONNECT_TIME.name: last.connect_time,
        **_counts(last.reply),
        **_audio(last),
        catalog.LONGEST_PAUSE.name: _longest_pause(last),
    }
    if last.outcome == "ok" and last.last_frame and not last.reply.unreadable:
        found |= _whole_reply(last, last.last_frame, ended)
    if request.operation in names.OTHER_OPERATIONS:
        found |= {catalog.OPERATION_DURATION.name: ended - start, catalog.THROUGHPUT.name: None}
    else:
        found |= _reported(last.reply) | _first_tokens(last) | _app_waited(request, start, last, ended)
        if last.outcome == "ok":
            found |= _generation(request, last)
    found = {name: value for name, value in found.items() if value is not None}
    return found, _events(attempts, found)


def provider_end(attempt: CallAttempt) -> tuple[float, float]:
    """When the provider was done with an attempt, and the doubt in its length if that is past the tolerance."""
    if attempt.outcome == "ok" and (end := attempt.last_frame):
        is_sure = between(attempt.dispatch, end) is not None
        return end.latest, 0.0 if is_sure else max(end.doubt, attempt.dispatch.doubt)
    return attempt.closed.latest, attempt.closed.doubt if attempt.closed.doubt > TOLERANCE else 0.0


def between(start: Bounds, end: Bounds) -> float | None:
    """Both are dated late, so their errors cancel and do not add up."""
    value = end.latest - start.latest
    return max(value, 0.0) if trusted(value, max(start.doubt, end.doubt)) else None


def _since_dispatch(attempt: CallAttempt, end: Bounds) -> float | None:
    return between(attempt.dispatch, end) if attempt.start_known else None


def _first_tokens(attempt: CallAttempt) -> Attributes:
    tokens, reply, found = attempt.tokens, attempt.reply, {}
    if tokens.all:
        wait = found[catalog.TIME_TO_FIRST_TOKEN.name] = _since_dispatch(attempt, tokens.all.first)
        prompt = _prompt_tokens(reply) or 0
        if wait and prompt >= PREFILL_FROM:
            found[catalog.PREFILL_SPEED.name] = prompt / wait
    if tokens.answer:
        found[catalog.TIME_TO_FIRST_ANSWER_TOKEN.name] = _since_dispatch(attempt, tokens.answer.first)
    return found


def _app_waited(request: Request, start: float, attempt: CallAttempt, ended: float) -> Attributes:
    """These are the app's own times, so they are in no doubt, unless it had moved on and an arrival stands in."""
    if not attempt.start_known or not (request.stream or attempt.first_token_read is not None):
        return {}
    if attempt.moved_on:
        first = attempt.tokens.audio or attempt.tokens.all
        if first and not trusted(first.first.latest - start, first.first.doubt):
            return {catalog.STREAM_WAIT.name: max(first.first.earliest - start, 0.0), names.WAIT_OUTCOME: "interrupted"}
        ended = max((attempt.finish or attempt.closed).earliest, start)
    if (until := _answered(attempt)) is not None:
        outcome = "token"
    elif attempt.outcome == "ok":
        if attempt.reply.unreadable and attempt.reply.streamed:
            return {}  # Its tokens went unseen, so nothing tells when the wait ended.
        until, outcome = ended, "empty"
    else:
        until, outcome = ended, "interrupted" if attempt.reply.interrupted else attempt.outcome
    found = {catalog.STREAM_WAIT.name: max(until - start, 0.0), names.WAIT_OUTCOME: outcome}
    if attempt.first_token_read is not None:
        found[catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.name] = max(attempt.first_token_read - start, 0.0)
    return found


def _answered(attempt: CallAttempt) -> float | None:
    """When the app's wait ended: at the first token or, since a listener waits for sound, at the first audio."""
    if attempt.first_audio_read is not None:
        return attempt.first_audio_read
    if attempt.first_token_read is not None and (audio := attempt.tokens.audio):
        return max(audio.first.latest, attempt.first_token_read)  # Nothing announced it, so its read went unnoted.
    return None if attempt.reply.audio_due and attempt.outcome != "ok" else attempt.first_token_read


def _longest_pause(attempt: CallAttempt) -> float | None:
    reply = attempt.reply
    return None if reply.unreadable or reply.server_tools else attempt.tokens.longest_pause()


def _whole_reply(attempt: CallAttempt, end: Bounds, ended: float) -> Attributes:
    reply, duration = attempt.reply, _since_dispatch(attempt, end)
    found = {catalog.PROVIDER_DURATION.name: duration}
    if duration and reply.output_tokens and not (reply.continued or reply.spoken or attempt.tokens.audio):
        found[catalog.THROUGHPUT.name] = reply.output_tokens / duration
    if reply.streamed and trusted(ended - end.earliest, end.doubt):
        found[catalog.CONSUMER_LAG.name] = max(ended - end.latest, 0.0)
    return found


class _Sent(NamedTuple):
    """The part of a reply whose tokens were sent as they were written."""

    stretch: Stretch
    tokens: int | None
    first_frame: int | None

    def first_flight(self) -> float | None:
        return self.stretch.first_flight(self.tokens, self.first_frame) if self.tokens else None


def _generation(request: Request, attempt: CallAttempt) -> Attributes:
    reply, every = attempt.reply, attempt.tokens.all
    found: Attributes = {}
    time = doubted = None
    if every and not reply.unreadable:
        time = found[catalog.GENERATION_TIME.name] = between(every.first, every.last)
        if time is None:
            doubted = max(every.first, every.last, key=lambda arrival: arrival.doubt).cause
    written = max((reply.output_tokens or 0) - (reply.rejected_tokens or 0), 0)
    sent = _sent(attempt, written)
    is_held = attempt.tokens.buffered(written) or (sent is not None and sent.stretch.drained_backlog(sent.tokens))
    is_held_by_compression = is_held and reply.compressed
    applies = {
        "not_streamed": not reply.streamed,
        "unreadable": reply.unreadable,
        "no_output": not every,
        "server_tools": reply.server_tools,
        "audio": reply.spoken or attempt.tokens.audio is not None,
        "continued": reply.continued,
        "short_generation": (time or 0) < SHORTEST_GENERATION and not is_held_by_compression,
        "compressed": is_held_by_compression,
        "buffered": is_held,
        "undelivered_tokens": sent is not None and _dropped_tokens(attempt, sent),
        "no_usage": not reply.output_tokens,
        "multiple_choices": request.choices > 1,
    }
    reason = next((each for each in names.WITHHELD_REASONS if applies.get(each) or each == doubted), None)
    found[names.WITHHELD] = reason
    if reason == "no_usage" and (reply.usage_not_asked or request.declines_usage):
        found[names.USAGE_NOT_ASKED] = True
    elif reason == "no_usage" and attempt.left_early:
        found[names.LEFT_EARLY] = True
    if reason is None and time and written:
        # Tokens that came with the first were written before the clock started. A few are within the tolerance.
        early = (sent.first_flight() or 1) - 1 if sent and every and sent.stretch.first is every.first else 0
        found[catalog.GENERATION_SPEED.name] = (written - early if early > TOLERANCE * written else written) / time
        if sent and (speed := _decode_speed(sent)):
            found[catalog.DECODE_SPEED.name] = speed
            found[catalog.TIME_PER_OUTPUT_TOKEN.name] = 1 / speed
    return found


def _sent(attempt: CallAttempt, written: int) -> _Sent | None:
    """With hidden reasoning that is the answer, whose count is known only if the reasoning's is."""
    reply, tokens = attempt.reply, attempt.tokens
    if reply.reasoning != "hidden":
        return _Sent(tokens.all, written, reply.first_frame_tokens) if tokens.all else None
    if reply.reasoning_resumed:
        return None
    count = None if reply.reasoning_tokens is None else max(written - reply.reasoning_tokens, 0)
    return _Sent(tokens.answer, count, reply.first_answer_tokens) if tokens.answer else None


def _dropped_tokens(attempt: CallAttempt, sent: _Sent) -> bool:
    """Whether the model went on writing after the last token that came, as when a tool's input is held back.

    The signs are a silence before the finish, and a count that the frames do not account for.
    """
    stretch, finish = sent.stretch, attempt.finish
    if not finish or (sent.tokens and sent.tokens <= stretch.frames * (1 + TOLERANCE) + _UNSENT_TOKENS):
        return False
    silence = finish.latest - stretch.last.latest
    if trusted(finish.latest - stretch.first.latest, silence):
        return False
    if attempt.reply.cut_off and attempt.tokens.last_content == Content.TOOL_CALL:
        return True
    return silence > _USUAL_FINISH and (attempt.reply.cut_off or (sent.tokens or 0) > stretch.size)


def _decode_speed(sent: _Sent) -> float | None:
    """Counts only the tokens that arrived after the first flight, over the time in which they did."""
    time, flight = between(sent.stretch.first, sent.stretch.last) or 0, sent.first_flight()
    if not (sent.tokens and flight) or time < SHORTEST_GENERATION or sent.tokens - flight < 1:
        return None
    return (sent.tokens - flight) / time


def _audio(attempt: CallAttempt) -> Attributes:
    reply, audio = attempt.reply, attempt.tokens.audio
    if not audio:
        return {}
    found = {catalog.TIME_TO_FIRST_AUDIO.name: _since_dispatch(attempt, audio.first)}
    if reply.audio_rate:
        found[catalog.AUDIO_GAP.name] = attempt.tokens.audio_gap()
    time = between(audio.first, audio.last) or 0
    if attempt.outcome == "ok" and reply.audio_seconds and audio.size and time >= SHORTEST_GENERATION:
        later = 1 - audio.first_flight(audio.size) / audio.size
        found[catalog.AUDIO_SPEED.name] = reply.audio_seconds * later / time
    return found


def _prompt_tokens(reply: Reply) -> int | None:
    """What the model read before its first token. The provider's own tools add to the input after that."""
    return reply.first_input_tokens if reply.server_tools else reply.input_tokens


def _counts(reply: Reply) -> Attributes:
    return {
        names.RESPONSE_MODEL: reply.model,
        names.RESPONSE_ID: reply.id,
        names.SERVED_BY: reply.served_by,
        names.SERVICE_TIER: reply.service_tier,
        names.INPUT_TOKENS: reply.input_tokens,
        names.OUTPUT_TOKENS: reply.output_tokens,
        names.CACHED_TOKENS: reply.cached_tokens,
        names.CACHE_WRITE_TOKENS: reply.cache_write_tokens,
        names.REASONING_TOKENS: reply.reasoning_tokens,
    }


def _reported(reply: Reply) -> Attributes:
    """What else the provider said of a reply that it wrote."""
    size = cache = "unknown"
    if (prompt := _prompt_tokens(reply)) is not None:
        size = _SIZES[bisect.bisect(_SIZE_LIMITS, prompt)]
    if reply.input_tokens is not None and reply.cached_tokens is not None:
        cache = "hit" if reply.cached_tokens and 2 * reply.cached_tokens >= reply.input_tokens else "miss"
    return {
        names.FINISH_REASONS: (*reply.finish_reasons, *(["interrupted"] if reply.interrupted else [])) or None,
        names.TOOL_CALLS: reply.tool_calls or None,
        names.REASONING: reply.reasoning,
        names.PROMPT_SIZE: size,
        names.CACHE: cache,
        catalog.SERVER_QUEUE_TIME.name: reply.queue_time,
        catalog.SERVER_LOAD_TIME.name: reply.load_time,
        catalog.SERVER_PREFILL_TIME.name: reply.prefill_time,
        catalog.SERVER_GENERATION_TIME.name: reply.generation_time,
    }


def _events(attempts: Sequence[CallAttempt], found: Attributes) -> tuple[SpanEvent, ...]:
    events = [
        SpanEvent("tokenpace.dispatch", each.dispatch.latest, {names.ERROR_TYPE: each.error} if each.error else None)
        for each in attempts
    ]
    last = attempts[-1]
    every, answer = last.tokens.all, last.tokens.answer
    for name, arrival, figure in (
        ("tokenpace.first_token", every and every.first, catalog.TIME_TO_FIRST_TOKEN),
        ("tokenpace.first_answer_token", answer and answer.first, catalog.TIME_TO_FIRST_ANSWER_TOKEN),
        ("tokenpace.last_token", every and every.last, catalog.GENERATION_TIME),
        ("tokenpace.end", last.last_frame, catalog.PROVIDER_DURATION),
    ):
        if arrival and figure.name in found:  # An event's time would give a withheld figure away.
            events.append(SpanEvent(name, arrival.latest))
    return tuple(events)
