"""One line of text per call or session, for `console=True` and the commands."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from .._core import catalog, names

_MOST_LISTED = 8
_CLEARLY_MORE = 0.25
"""The app's wait is shown when it exceeds the provider's time by both this many seconds and this share."""
DRY_FROM = 0.05
"""The shortest gap in a spoken reply, in seconds, that a row or the page marks."""
_NO_WAIT = ("interrupted", "empty")
"""Nobody was waiting for the one, and the row already has the whole time of the other."""


def printable(value: object) -> str:
    """Model names and error codes come from outside, so their control characters must not reach a terminal."""
    return "".join(char if char.isprintable() else "\N{REPLACEMENT CHARACTER}" for char in str(value))


def speed(tokens_per_second: float) -> str:
    if tokens_per_second >= 9999.5:
        return f"{tokens_per_second / 1000:.1f}k tok/s"
    return f"{tokens_per_second:,.{0 if tokens_per_second >= 9.95 else 1}f} tok/s"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f}ms" if seconds < 0.9995 else f"{seconds:.1f}s"


def model(call: Mapping[str, Any]) -> str:
    return _name(call.get(names.MODEL, "?"))


def provider(call: Mapping[str, Any]) -> str:
    name = _name(call.get(names.PROVIDER, "?"))
    return f"{name} via {_name(call[names.SERVED_BY])}" if names.SERVED_BY in call else name


def why_no_speed(call: Mapping[str, Any]) -> str:
    if call.get(names.OUTCOME) == "error":
        return f"failed: {_name(call.get(names.ERROR_TYPE, 'unknown error'))}"
    if "interrupted" in str(call.get(names.FINISH_REASONS)):
        return "the user broke in"
    if call.get(names.OUTCOME) == "cancelled" and call.get(names.WAIT_OUTCOME) == "interrupted":
        return "nobody was waiting for it any more"
    if call.get(names.OUTCOME) == "cancelled":
        return "the app left before the end"
    if call.get(names.LEFT_EARLY):
        return "the app left before the token counts came"
    if call.get(names.WITHHELD) == "no_usage":
        is_unasked = call.get(names.USAGE_NOT_ASKED)
        return "token counts were not asked for" if is_unasked else "the provider sent no token counts"
    reason = str(call.get(names.WITHHELD, "no reason given"))
    return names.WITHHELD_REASONS.get(reason, _name(reason))


class Layout:
    """A column widens to fit what it has shown, so that later rows line up."""

    def __init__(self) -> None:
        self._widths = [14, 9, 32]

    def row(self, record: Mapping[str, Any], started: datetime) -> str:
        """`record` holds the attributes of a call's span, or of a session's."""
        if catalog.SESSION_DURATION.name in record:
            cells = (_name(record.get(names.SESSION, "?")), "session", _calls(record))
            parts = [*_session(record), *_labels(record)]
        else:
            cells = (model(record), provider(record), _usage(record))
            parts = [*_pace(record), *_delays(record), *_labels(record)]
            if names.SESSION in record:
                parts.append(f"session {_name(record[names.SESSION])}")
        self._widths = [max(width, min(len(cell), 36)) for width, cell in zip(self._widths, cells, strict=True)]
        rest = " \N{MIDDLE DOT} ".join(parts)
        return "  ".join((f"{started.astimezone():%H:%M:%S}", *map(str.ljust, cells, self._widths), rest))


def row(record: Mapping[str, Any], started: datetime) -> str:
    return Layout().row(record, started)


def _name(value: object) -> str:
    text = str(value)
    return printable(text if len(text) <= 80 else f"{text[:79]}\N{HORIZONTAL ELLIPSIS}")


def _listed(items: Sequence[object], between: str) -> str:
    return between.join([*map(_name, items[:_MOST_LISTED]), *["\N{HORIZONTAL ELLIPSIS}"] * (len(items) > _MOST_LISTED)])


def _labels(record: Mapping[str, Any]) -> list[str]:
    labels = {name: value for name, value in record.items() if "." not in name and name != names.LOG_TIME}
    if str(record.get(names.SESSION)).endswith(f" {labels.get(names.ROUTE)}"):
        labels.pop(names.ROUTE, None)  # The session's name has it.
    return [_listed([f"{name}={value}" for name, value in labels.items()], " ")] if labels else []


def _usage(call: Mapping[str, Any]) -> str:
    if names.INPUT_TOKENS not in call and names.OUTPUT_TOKENS not in call:
        return "no token counts"
    tokens_in = _tokens(call, names.INPUT_TOKENS, "in", names.CACHED_TOKENS, "cached")
    if call.get(names.OPERATION) in names.OTHER_OPERATIONS and names.OUTPUT_TOKENS not in call:
        return tokens_in
    tokens_out = _tokens(call, names.OUTPUT_TOKENS, "out", names.REASONING_TOKENS, "reasoning")
    return f"{tokens_in}, {tokens_out}"


def _tokens(call: Mapping[str, Any], total: str, direction: str, part: str, kind: str) -> str:
    if total not in call:
        return f"? {direction}"
    return f"{call[total]:,} {direction}" + (f" ({call[part]:,} {kind})" if call.get(part) else "")


def _pace(call: Mapping[str, Any]) -> list[str]:
    """The provider's speed, and then its time."""
    parts = _speeds(call)
    if (audio := call.get(catalog.TIME_TO_FIRST_AUDIO.name)) is not None:
        parts.append(f"{duration(audio)} to first audio")
    elif (prefill := call.get(catalog.PREFILL_SPEED.name)) is not None:
        parts.append(f"{speed(prefill)} prefill")
    elif (first := call.get(catalog.TIME_TO_FIRST_TOKEN.name)) is not None:
        parts.append(f"{duration(first)} to first")
    elif (whole := call.get(catalog.PROVIDER_DURATION.name)) is not None:
        parts.append(f"{duration(whole)} in all")
    return parts


def _speeds(call: Mapping[str, Any]) -> list[str]:
    is_other = call.get(names.OPERATION) in names.OTHER_OPERATIONS
    parts = [call[names.OPERATION]] if is_other else []
    if (headline := call.get(catalog.GENERATION_SPEED.name)) is not None:
        parts.append(speed(headline))
    elif (audio := call.get(catalog.AUDIO_SPEED.name)) is not None:
        parts.append(f"audio at {audio:.2f}\N{MULTIPLICATION SIGN} real time")
    elif call.get(names.WITHHELD) == "not_streamed" and catalog.THROUGHPUT.name in call:
        parts.append(f"{speed(call[catalog.THROUGHPUT.name])} throughput (not streamed)")
    elif not is_other or call.get(names.OUTCOME) != "ok":
        parts.append(f"\N{EN DASH} ({why_no_speed(call)})")
    tokens, seconds = call.get(names.OUTPUT_TOKENS), call.get(catalog.SERVER_GENERATION_TIME.name)
    if call.get(names.WITHHELD) == "not_streamed" and tokens and seconds:
        parts.append(f"{speed(tokens / seconds)} decode, says the server")
    return parts


def _delays(call: Mapping[str, Any]) -> list[str]:
    """What the provider's figures leave out."""
    parts = []
    if (gap := call.get(catalog.AUDIO_GAP.name, 0)) >= DRY_FROM:
        parts.append(f"ran dry for {duration(gap)}")
    if catalog.STREAM_WAIT.name in call:
        waited = call[catalog.STREAM_WAIT.name] if call.get(names.WAIT_OUTCOME) not in _NO_WAIT else 0
        provided = call.get(catalog.TIME_TO_FIRST_AUDIO.name, call.get(catalog.TIME_TO_FIRST_TOKEN.name))
    elif catalog.TIME_TO_FIRST_AUDIO.name in call:  # Streamed speech, whose duration is no wait.
        provided = call[catalog.TIME_TO_FIRST_AUDIO.name]
        waited = provided + call.get(catalog.OVERHEAD.name, 0) + call.get(catalog.RETRY_TIME.name, 0)
    elif call.get(names.STREAM):
        waited, provided = 0, None
    else:
        waited, provided = call.get(catalog.DURATION.name, 0), call.get(catalog.PROVIDER_DURATION.name)
    if waited - (provided or 0) >= _CLEARLY_MORE * max(provided or 0, 1):
        parts.append(f"app waited {duration(waited)}")
    if call.get(names.ATTEMPTS, 1) > 1:
        causes = call.get(names.RETRY_CAUSES)
        parts.append(f"{call[names.ATTEMPTS]} attempts" + (f" ({_listed(causes, ', ')})" if causes else ""))
    if (lag := call.get(catalog.CONSUMER_LAG.name, 0)) >= 0.5:
        parts.append(f"app {duration(lag)} behind")
    return parts


def _calls(session: Mapping[str, Any]) -> str:
    count = session.get(names.SESSION_CALLS, 0)
    return f"{count:,} call{'s' * (count != 1)}"


def _session(session: Mapping[str, Any]) -> list[str]:
    whole = duration(session[catalog.SESSION_DURATION.name])
    model_time, other = session.get(catalog.SESSION_MODEL_TIME.name), session.get(catalog.SESSION_OTHER_TIME.name)
    retries = session.get(catalog.SESSION_RETRY_TIME.name, 0)
    split = {"model": model_time, "retries": retries or None, "rest": other and max(other - retries, 0)}
    known = ", ".join(f"{duration(seconds)} {part}" for part, seconds in split.items() if seconds is not None)
    parts = [f"{whole}: {known}" if known else whole]
    if blocked := session.get(catalog.SESSION_BLOCKED_TIME.name):
        parts.append(f"loop blocked {duration(blocked)}")
    if (text := session.get(catalog.SESSION_TIME_TO_FIRST_TEXT.name)) is not None:
        parts.append(f"{duration(text)} to first text")
    if names.ERROR_TYPE in session:
        parts.append(f"failed: {_name(session[names.ERROR_TYPE])}")
    return parts
