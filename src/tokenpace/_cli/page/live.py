"""The newest calls of a running command, for the page to ask for."""

import json
import secrets
import threading
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._core import catalog
from ..analysis import findings
from ..analysis.objective import Objective
from ..analysis.reader import Log
from . import batch, viewer

MOST_CALLS = 100_000
MOST_BYTES = 64 << 20
"""Encoded. An ordinary call takes about 500, so this only binds where labels are long or sessions many."""
_BATCH_LINES, _BATCH_BYTES = 1000, 2 << 20
"""The browser fetches the open batch again each time that it grows."""


class _HeldCalls(NamedTuple):
    encoded: bytes
    calls: int
    end: int
    """The line after its last."""


class LivePage:
    """Lines gather in an open batch. A full one is encoded for good, and the oldest are dropped."""

    def __init__(self, command: str, objective: Objective | None, hint: str | None = None) -> None:
        """An empty page shows the `hint`, or else how to send calls to `watch`."""
        self._objective = objective
        # Tells a page that was left open that another process has taken the port.
        self._run = secrets.token_hex(8)
        self._lock = threading.Lock()
        self._log = Log()
        self._full: deque[_HeldCalls] = deque()
        self._dropped = 0
        self._open: dict[int, str] = {}
        self._unread: list[str] = []
        """The open batch's latest lines. The log takes many at once for the price of one."""
        self._open_bytes = 0
        self._ended: str | None = None
        name = f"tokenpace {command}"
        source = {"live": True, "run": self._run, "name": name, "hint": hint, "figure": catalog.TIME_TO_FIRST_TOKEN.key}
        self.html = viewer.render(name, objective, source | self._conclusions()).encode()

    def add(self, record: Mapping[str, Any]) -> None:
        line = json.dumps(record)
        with self._lock:
            self._unread.append(line)
            self._open_bytes += len(line)
            if len(self._open) + len(self._unread) == _BATCH_LINES or self._open_bytes > _BATCH_BYTES:
                self._full.append(self._encode_open())
                self._open, self._open_bytes = {}, 0
                self._drop_oldest()

    def end(self, words: str) -> None:
        """No more calls will come. The page says the `words` in place of "Live"."""
        self._ended = words

    def news(self, seen: str) -> list[bytes]:
        """JSON, in pieces: a head with the verdict, and the batches that changed since the answer named `seen`."""
        with self._lock:
            ended = self._ended
            progress = len(self._open) + len(self._unread) + bool(ended)
            now = f"{self._run}-{self._dropped + len(self._full)}-{progress}"
            if seen == now:
                return [b"null"]
            batches, oldest = [*self._full, self._encode_open()], self._dropped
            head = self._conclusions() | {"seen": now, "run": self._run, "oldest": oldest, "ended": ended}
        known = {f"{self._run}-{oldest + index}": index for index in range(len(batches))}
        first = known.get(seen.rpartition("-")[0], 0)
        # Not joined, or each reader would cost another copy of everything.
        pieces = [piece for each in batches[first:] for piece in (b",", each.encoded)]
        return [b"[", json.dumps(head).encode(), *pieces, b"]"]

    def _conclusions(self) -> dict[str, Any]:
        found = findings.find(self._log, objective=self._objective, figures=())
        kept = (
            f"The newest {found.calls.calls + found.operations.calls:,} calls are kept; older ones have been dropped."
        )
        note = kept if self._dropped else f"Up to about {MOST_CALLS:,} of the newest calls are kept."
        return viewer.conclusions(found) | {"notes": [note]}

    def _encode_open(self) -> _HeldCalls:
        added = self._log.add(self._unread)
        self._open.update(zip(added, self._unread, strict=True))
        self._unread = []
        rows = self._log.everything.where(f"line >= {added.stop - len(self._open)}")
        lines = (self._open[line] for (line,) in rows.select("line"))
        encoded = batch.encode(self._dropped + len(self._full), rows, lines, self._objective)
        return _HeldCalls(encoded.encode(), len(rows.where("section <> 'session'")), added.stop)

    def _drop_oldest(self) -> None:
        while self._full and (
            sum(each.calls for each in self._full) - self._full[0].calls >= MOST_CALLS
            or sum(len(each.encoded) for each in self._full) > MOST_BYTES
        ):
            self._log.forget(self._full.popleft().end)
            self._dropped += 1
