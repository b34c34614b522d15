"""Reads the traffic in a call log: when each call started, how large it was, and how long it took."""

import math
from collections import defaultdict
from pathlib import Path

from ..._core import catalog, names
from .. import textfiles
from ..analysis import columns, percentiles, records
from ..errors import UsageError
from .plan import MOST_INPUT_TOKENS, MOST_OUTPUT_TOKENS, Load, LoggedTraffic, Plan, Shape, Workload

MOST_CALLS = 1_000_000
TIMINGS = (catalog.TIME_TO_FIRST_TOKEN, catalog.DURATION, catalog.DECODE_SPEED)
_LINES_NAMED = 5


def read(path: Path) -> LoggedTraffic:
    calls = []
    left_out: dict[str, list[int]] = defaultdict(list)
    for number, text in enumerate(textfiles.lines(path, errors="replace"), 1):
        if not text.strip():
            continue
        try:
            record = records.parse(text)
            fault = _fault(record)
        except records.NewerFormat:
            fault = "from a later tokenpace, whose format this one cannot read"
        except ValueError:
            fault = "that are damaged, or not from a call log"
        if fault:
            left_out[fault].append(number)
        else:
            timings = tuple(record.get(figure.name, math.nan) for figure in TIMINGS)
            calls.append((record[names.LOG_TIME].timestamp(), Shape(*map(round, _counts(record))), timings))
        if len(calls) > MOST_CALLS:
            raise UsageError(f"{path} has over {MOST_CALLS:,} calls: cut out the stretch that you want to replay")
    sentences = [_named(reason, numbers) for reason, numbers in left_out.items()]
    if not calls:
        raise UsageError("; ".join([f"{path} has no call to replay", *sentences]))
    # A call is logged when it ends, and logs get joined.
    starts, shapes, timed = zip(*sorted(calls), strict=True)
    return LoggedTraffic([start - starts[0] for start in starts], list(shapes), list(timed), sentences)


def played(plan: Plan, workload: Workload, load: Load) -> LoggedTraffic:
    """The part of the log that a load has time for."""
    assert workload.replay
    (starts, shapes, timings, left_out), end = workload.replay, plan.trials_at(workload, load)
    return LoggedTraffic(starts[:end], shapes[:end], timings[:end], left_out)


def medians(traffic: LoggedTraffic) -> list[float | None]:
    """Of each of `TIMINGS`."""
    measured = ([value for value in values if 0 < value < math.inf] for values in zip(*traffic.timings, strict=True))
    return [percentiles.percentiles(values, [50]).get(50) for values in measured]


def _counts(record: records.Record) -> list[float]:
    return [record.get(name, 0) for name in (names.INPUT_TOKENS, names.OUTPUT_TOKENS, names.CACHED_TOKENS)]


def _fault(record: records.Record) -> str | None:
    """Why a line cannot be replayed, in words that follow "lines"."""
    sent, written, cached = _counts(record)
    faults = {
        "for sessions, whose calls have lines of their own": names.OUTCOME not in record,
        "for embeddings and other operations that write no text": (
            str(record.get(names.OPERATION)) in names.OTHER_OPERATIONS
        ),
        "for a benchmark's warm-up": record.get(columns.WARM_UP) in (True, "true"),
        "for failed calls": record.get(names.OUTCOME) == "error",
        "without token counts": not sent or not written,
        "with impossible token counts": not (
            1 <= sent <= MOST_INPUT_TOKENS and 1 <= written <= MOST_OUTPUT_TOKENS and 0 <= cached <= sent
        ),
    }
    return next(filter(faults.get, faults), None)


def _named(reason: str, numbers: list[int]) -> str:
    more = f" and {len(numbers) - _LINES_NAMED:,} more" * (len(numbers) > _LINES_NAMED)
    return f"lines {reason}: {len(numbers):,} (line {', '.join(map(str, numbers[:_LINES_NAMED]))}{more})"
