"""Chooses the calls that the HTML report lists one by one, since no browser can list a million."""

from heapq import nlargest
from operator import itemgetter

NEWEST = 8000
SLOWEST = 1000
FAILED = 1000
_ALL = NEWEST + SLOWEST + FAILED


class Sample:
    """Keeps every call of a small log. Of a large one: the newest, the slowest to start, and the newest failures."""

    def __init__(self) -> None:
        self._kept: list[tuple[float, float, bool, str]] = []

    def offer(self, line: str, time: float, wait: float, failed: bool) -> None:
        self._kept.append((time, wait, failed, line))
        if len(self._kept) >= 5 * _ALL:
            self._thin()

    def lines(self) -> list[str]:
        """Newest first."""
        if len(self._kept) > _ALL:
            self._thin()
        return [line for *_, line in sorted(self._kept, key=itemgetter(0), reverse=True)]

    def _thin(self) -> None:
        # Logs are nearly in order of time, which makes this sort almost free.
        self._kept.sort(key=itemgetter(0))
        older, newest = self._kept[:-NEWEST], self._kept[-NEWEST:]
        failed = [call for call in older if call[2]][-FAILED:]
        slowest = nlargest(SLOWEST, (call for call in older if call[1] > 0 and not call[2]), key=itemgetter(1))
        self._kept = failed + slowest + newest
