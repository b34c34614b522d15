"""What the live commands do with each record: save it, show its row, put it on the page and keep it for the summary."""

import argparse
import json
from collections import deque
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from ..._core import catalog, names
from ..._export import rows
from ..analysis import objective
from ..errors import GET_THE_EXTRA
from ..saving import Saver
from ..wording import count

if TYPE_CHECKING:
    from ..page.live import LivePage

MOST_BYTES = 64 << 20
"""Of the newest records, as JSON, that are kept for the summary. A call takes about 1,600."""


class Feed:
    """It takes records from one thread at a time. This module loads without the `cli` extra, for `run`."""

    def __init__(
        self, arguments: argparse.Namespace, show: Callable[[str], None] = lambda row: print(row, flush=True)
    ) -> None:
        self.objective = objective.from_arguments(arguments)
        self._saver = Saver(arguments.save)
        self._show, self._layout = show, rows.Layout()
        self._output_error: OSError | None = None
        self._page: LivePage | None = None
        self._kept: deque[str] = deque()
        self._kept_bytes = self._dropped = 0
        self._has_call = False

    def open_page(self, command: str, hint: str | None = None) -> "LivePage":
        from ..page.live import LivePage

        self._page = LivePage(command, self.objective, hint)
        return self._page

    def add(self, record: Mapping[str, Any], logged_to: str | None = None) -> None:
        """`logged_to` is a log that has the record already."""
        if not self._saver.writes_to(logged_to):
            self._saver.save(record)
        if self._page:
            self._page.add(record)
        self._has_call |= names.OUTCOME in record
        if names.OUTCOME in record or catalog.SESSION_DURATION.name in record:
            self._keep(json.dumps(record, separators=(",", ":")))
            started = datetime.fromisoformat(record[names.LOG_TIME].replace("Z", "+00:00"))
            try:
                self._show(self._layout.row(record, started))
            except OSError as error:
                self._output_error = error

    def check_output(self) -> None:
        """Raises, in the caller's thread, what kept a row from being shown, such as a broken pipe."""
        if self._output_error:
            raise self._output_error

    def summary(self) -> str:
        """Empty if there was no call."""
        if not self._has_call:
            return ""
        lines = [self._analysis()]
        if self._dropped:
            lines.append(f"This covers the newest {count(len(self._kept), 'record')}, and not {self._dropped:,} older.")
        if self._saver.lost:
            lines.append(rows.printable(f"Not saved to {self._saver.path}: {count(self._saver.lost, 'record')}"))
        return "\n".join(lines)

    def _analysis(self) -> str:
        try:
            from ..analysis import findings, reader
            from ..report import tables, text
        except ModuleNotFoundError:
            return f"tokenpace: the summary needs the 'cli' extra. {GET_THE_EXTRA}"
        log = reader.Log()
        log.add(self._kept)
        found = findings.find(log, objective=self.objective, min_calls=1, figures=tables.OVERVIEW_FIGURES)
        return text.summary(found)

    def _keep(self, line: str) -> None:
        self._kept.append(line)
        self._kept_bytes += len(line)
        while self._kept_bytes > MOST_BYTES:
            self._kept_bytes -= len(self._kept.popleft())
            self._dropped += 1
