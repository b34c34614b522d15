"""The newest calls of a running command, for the page to ask for."""

import json
import secrets
import threading
from collections import deque
from collections.abc import Mapping
from typing import Any

from ..._core import catalog
from ..analysis import groups
from ..analysis.goal import Goal
from ..analysis.lines import WARM_UP
from ..analysis.summary import MIN_CALLS
from . import batch, viewer
from .batch import Batch

MOST_CALLS = 100_000
MOST_BYTES = 64 << 20
"""Encoded. An ordinary call takes about 500, so this only binds where labels are long or sessions many."""
_BATCH_BYTES = 2 << 20


class LivePage:
    """Lines gather in an open batch. A full one is encoded for good, and the oldest are dropped."""

    def __init__(self, command: str, goal: Goal | None, hint: str | None = None) -> None:
        name = f"tokenpace {command}"
        source = {
            "live": True,
            "name": name,
            "figure": catalog.TIME_TO_FIRST_TOKEN.key,
            "verdicts": [],
            "by": [],
            "notes": [],
        }
        self.html = viewer.render(f"tokenpace: {name}", goal, MIN_CALLS, source).encode()
        self._goal = goal
        # Tells a page that was left open that another command has taken the port.
        self._run = secrets.token_hex(8)
        self._lock = threading.Lock()
        self._full: deque[Batch] = deque()
        self._dropped = 0
        self._open: list[str] = []
        self._open_bytes = 0

    def add(self, record: Mapping[str, Any]) -> None:
        if record.get(WARM_UP):
            return
        line = json.dumps(record)
        with self._lock:
            self._open.append(line)
            self._open_bytes += len(line)
            if len(self._open) == batch.SIZE or self._open_bytes > _BATCH_BYTES:
                self._full.append(self._encode_open())
                self._open, self._open_bytes = [], 0
                self._drop_oldest()

    def end(self, words: str) -> None:
        self._ended = words

    def news(self, seen: str) -> list[bytes]:
        """JSON, in pieces: the batches that changed since the answer whose `seen` this is."""
        with self._lock:
            now = f"{self._run}-{self._dropped + len(self._full)}-{len(self._open)}"
            if seen == now:
                return [b"null"]
            batches, oldest = [*self._full, self._encode_open()], self._dropped
        known = {f"{self._run}-{oldest + index}": index for index in range(len(batches))}
        first = known.get(seen.rpartition("-")[0], 0)
        kept = f"The newest {sum(each.calls for each in batches):,} calls are kept; older ones have been dropped."
        head = {
            "seen": now,
            "run": self._run,
            "oldest": oldest,
            "by": [each._asdict() for each in groups.default(set().union(*(each.sources for each in batches)))],
            "notes": [kept if oldest else f"Up to about {MOST_CALLS:,} of the newest calls are kept."],
        }
        # Not joined, or each reader would cost another copy of everything.
        pieces = [piece for each in batches[first:] for piece in (b",", each.encoded)]
        return [b"[", json.dumps(head).encode(), *pieces, b"]"]

    def _encode_open(self) -> Batch:
        return batch.encode(self._dropped + len(self._full), self._open, self._goal)

    def _drop_oldest(self) -> None:
        while (
            sum(each.calls for each in self._full) - self._full[0].calls >= MOST_CALLS
            or sum(len(each.encoded) for each in self._full) > MOST_BYTES
        ):
            self._full.popleft()
            self._dropped += 1
