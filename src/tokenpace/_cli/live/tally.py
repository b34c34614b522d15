"""What `watch`, `run` and `demo` do with each record: save it, make its row, and count it for the summary."""

import statistics
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._core import catalog, names
from ..._export import rows
from ..saving import Saver
from ..table import Table
from ..wording import NONE

if TYPE_CHECKING:
    from ..page.live import LivePage

Record = Mapping[str, Any]

_MAX_GROUPS = 200


class _Column(NamedTuple):
    value: Callable[[Record], float | None]
    show: Callable[[float], str]
    always: bool = False
    """Otherwise it is shown only where some record has it."""


def _unstreamed(call: Record) -> bool:
    return call.get(names.WITHHELD) == "not_streamed"


def _waited(call: Record) -> float | None:
    streamed = call.get(catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.name)
    return call.get(catalog.DURATION.name) if streamed is None and not call.get(names.STREAM) else streamed


def _server_decode(call: Record) -> float | None:
    tokens, seconds = call.get(names.OUTPUT_TOKENS), call.get(catalog.SERVER_GENERATION_TIME.name)
    return tokens / seconds if _unstreamed(call) and tokens and seconds else None


def _rest(session: Record) -> float | None:
    other = session.get(catalog.SESSION_OTHER_TIME.name)
    return other and max(other - session.get(catalog.SESSION_RETRY_TIME.name, 0), 0)


def _figure(figure: catalog.Figure) -> Callable[[Record], float | None]:
    return lambda record: record.get(figure.name)


_OF_CALLS = {
    "median speed": _Column(_figure(catalog.GENERATION_SPEED), rows.speed, always=True),
    "median to first": _Column(_figure(catalog.TIME_TO_FIRST_TOKEN), rows.duration, always=True),
    "to first audio": _Column(_figure(catalog.TIME_TO_FIRST_AUDIO), rows.duration),
    "app waited": _Column(_waited, rows.duration),
    "throughput": _Column(lambda call: call.get(catalog.THROUGHPUT.name) if _unstreamed(call) else None, rows.speed),
    "server's decode": _Column(_server_decode, rows.speed),
}
_OF_SESSIONS = {
    "mean duration": _Column(_figure(catalog.SESSION_DURATION), rows.duration, always=True),
    "model": _Column(_figure(catalog.SESSION_MODEL_TIME), rows.duration),
    "retries": _Column(_figure(catalog.SESSION_RETRY_TIME), rows.duration),
    "rest": _Column(_rest, rows.duration),
    "to first text": _Column(_figure(catalog.SESSION_TIME_TO_FIRST_TEXT), rows.duration),
}


class _Groups:
    """One table of the summary."""

    def __init__(
        self, by: list[str], counted: list[str], columns: Mapping[str, _Column], average: Callable[[Any], float]
    ) -> None:
        self._by, self._counted, self._columns, self._average = by, counted, columns, average
        self._counts: dict[tuple[str, ...], Counter[str]] = {}
        self._values: defaultdict[tuple[tuple[str, ...], str], array[float]] = defaultdict(lambda: array("d"))

    def add(self, key: tuple[str, ...], record: Record, kind: str | None = None) -> None:
        """`kind` is what else the record is counted as. A failure has no figures."""
        if key not in self._counts and len(self._counts) >= _MAX_GROUPS:
            key = ("_other",) * len(key)
        self._counts.setdefault(key, Counter()).update(filter(None, (self._counted[0], kind)))
        for heading, column in self._columns.items():
            if kind != "failed" and (value := column.value(record)) is not None:
                self._values[key, heading].append(value)

    def lines(self) -> list[str]:
        having = {heading for _, heading in self._values}
        columns = {heading: column for heading, column in self._columns.items() if column.always or heading in having}
        table = [
            [
                *key,
                *(f"{counts[kind]:,}" for kind in self._counted),
                *(
                    column.show(self._average(values)) if (values := self._values.get((key, heading))) else NONE
                    for heading, column in columns.items()
                ),
            ]
            for key, counts in sorted(self._counts.items())
        ]
        return Table("", [*self._by, *self._counted, *columns], table, len(self._by)).aligned() if table else []


class Tally:
    def __init__(self, saver: Saver, live: "LivePage | None" = None) -> None:
        self._saver, self._live = saver, live
        self._layout = rows.Layout()
        counted = ["calls", "failed", "cancelled", "no rate"]
        self._calls = _Groups(["model", "provider"], counted, _OF_CALLS, statistics.median)
        # Means, as medians would not add up to the duration.
        self._sessions = _Groups(["session"], ["sessions"], _OF_SESSIONS, statistics.fmean)

    def add(self, record: Record, logged_to: str | None = None) -> str | None:
        """Returns the row of a call or a session. `logged_to` is a log that has it already."""
        if not self._saver.writes_to(logged_to):
            self._saver.save(record)
        if self._live:
            self._live.add(record)
        if names.OUTCOME in record:
            self._calls.add((rows.model(record), rows.provider(record)), record, _kind(record))
        elif catalog.SESSION_DURATION.name in record:
            self._sessions.add((str(record.get(names.SESSION, "?"))[:80],), record)
        else:
            return None
        return self._layout.row(record, datetime.fromisoformat(record[names.LOG_TIME].replace("Z", "+00:00")))

    def summary(self) -> str:
        """A line for each model and provider, and for each name of a session; empty if there was no call."""
        if not (lines := self._calls.lines()):
            return ""
        if sessions := self._sessions.lines():
            lines += ["", *sessions]
        if self._saver.lost:
            lines.append(rows.printable(f"Not saved to {self._saver.path}: {self._saver.lost:,} records"))
        return "\n".join(lines)


def _kind(call: Record) -> str | None:
    if call[names.OUTCOME] in ("error", "cancelled"):
        return "failed" if call[names.OUTCOME] == "error" else "cancelled"
    has_rate = catalog.GENERATION_SPEED.name in call or call.get(names.OPERATION) in names.OTHER_OPERATIONS
    return None if has_rate else "no rate"
