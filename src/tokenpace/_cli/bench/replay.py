"""Reads the shape of the traffic in a call log: when each call started, and how large it was."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ..._core import names
from ..._export.calllog import FORMAT
from .. import textfiles
from ..analysis import lines
from ..errors import UsageError
from .plan import MOST_INPUT_TOKENS, MOST_OUTPUT_TOKENS, LoggedTraffic, Shape
from .settings import WARMUP

MOST_CALLS = 1_000_000
_LINES_NAMED = 5
_Tokens = Annotated[int, msgspec.Meta(ge=0)]


class _LoggedCall(msgspec.Struct):
    format: float = msgspec.field(name=names.LOG_FORMAT, default=FORMAT)
    outcome: str = msgspec.field(name=names.OUTCOME, default="")
    operation: str = msgspec.field(name=names.OPERATION, default="")
    warmup: bool = msgspec.field(name=WARMUP, default=False)
    input: _Tokens = msgspec.field(name=names.INPUT_TOKENS, default=0)
    output: _Tokens = msgspec.field(name=names.OUTPUT_TOKENS, default=0)
    cached: _Tokens = msgspec.field(name=names.CACHED_TOKENS, default=0)


class _Unplayable(Exception):
    """Its words follow "lines"."""


def read(path: Path) -> LoggedTraffic:
    calls: list[tuple[float, Shape]] = []
    left_out: dict[str, list[int]] = defaultdict(list)
    for number, text in enumerate(textfiles.lines(path, errors="replace"), 1):
        if not text.strip():
            continue
        try:
            calls.append(_call(text))
        except _Unplayable as reason:
            left_out[str(reason)].append(number)
        if len(calls) > MOST_CALLS:
            raise UsageError(f"{path} has over {MOST_CALLS:,} calls: cut out the stretch that you want to replay")
    sentences = [_named(reason, numbers) for reason, numbers in left_out.items()]
    if not calls:
        raise UsageError("; ".join([f"{path} has no call to replay", *sentences]))
    # A call is logged when it ends, and logs get joined.
    calls.sort()
    return LoggedTraffic([start - calls[0][0] for start, _ in calls], [shape for _, shape in calls], sentences)


def _call(text: str) -> tuple[float, Shape]:
    try:
        record: Any = lines.as_record(text)
        start = lines.parse_time(record.get(names.LOG_TIME)).timestamp()
        # Other tools write nulls, and numbers as text.
        line = msgspec.convert(
            {key: record[key] for key in record if record[key] is not None}, _LoggedCall, strict=False
        )
    except (ValueError, msgspec.ValidationError, AttributeError, RecursionError):
        raise _Unplayable("that are damaged, or not from a call log") from None
    faults = {
        "from a later tokenpace, whose format this one cannot read": line.format > FORMAT,
        "for sessions, whose calls have lines of their own": not line.outcome,
        "for embeddings and other operations that write no text": line.operation in names.OTHER_OPERATIONS,
        "for a benchmark's warm-up": line.warmup,
        "for failed calls": line.outcome == "error",
        "without token counts": not line.input or not line.output,
        "with impossible token counts": (
            line.input > MOST_INPUT_TOKENS or line.output > MOST_OUTPUT_TOKENS or line.cached > line.input
        ),
    }
    if fault := next(filter(faults.get, faults), None):
        raise _Unplayable(fault)
    return start, Shape(line.input, line.output, line.cached)


def _named(reason: str, numbers: list[int]) -> str:
    more = f" and {len(numbers) - _LINES_NAMED:,} more" * (len(numbers) > _LINES_NAMED)
    return f"lines {reason}: {len(numbers):,} (line {', '.join(map(str, numbers[:_LINES_NAMED]))}{more})"
