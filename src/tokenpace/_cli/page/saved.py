"""The page as one offline file."""

import os
from collections.abc import Sequence
from heapq import nlargest
from operator import attrgetter
from typing import Any, NamedTuple

from ..._core import catalog
from ..._export.rows import printable
from ..analysis import lines
from ..analysis.findings import Findings
from ..analysis.log import Section
from ..report import data, tables
from . import batch, frame, viewer

NEWEST = 100_000
OLDER = 2_000
"""Of the rest, this many with the longest waits, with the longest durations, and that failed."""

_PERCEIVED, _UNANSWERED, _DURATION, _PROVIDER, _RETRIES = (
    lines.CALL.start + lines.CALL_NUMBERS.index(figure.name)
    for figure in (
        catalog.PERCEIVED_TIME_TO_FIRST_TOKEN,
        catalog.UNANSWERED_WAIT,
        catalog.DURATION,
        catalog.PROVIDER_DURATION,
        catalog.RETRY_TIME,
    )
)


class _Line(NamedTuple):
    time: float
    wait: float
    duration: float
    failed: bool
    text: str


class _Kept:
    def __init__(self) -> None:
        self.lines: list[_Line] = []
        self.whole_from: float | None = None
        """Where lines were dropped, the time from which none was."""

    def thin(self) -> None:
        # Logs are nearly in order of time, which makes this sort almost free.
        self.lines.sort(key=attrgetter("time"))
        if older := self.lines[:-NEWEST]:
            slowest = (line for by in ("wait", "duration") for line in nlargest(OLDER, older, key=attrgetter(by)))
            chosen = {id(line) for line in (*slowest, *[line for line in older if line.failed][-OLDER:])}
            if len(chosen) < len(older):
                self.whole_from = self.lines[-NEWEST].time
                self.lines[:-NEWEST] = [line for line in older if id(line) in chosen]


class Sample:
    """Chooses the lines that the page holds, since no browser can hold a million: the newest, and the worst."""

    def __init__(self) -> None:
        self.calls, self.sessions = _Kept(), _Kept()

    def offer(self, section: Section, text: str, fields: tuple[Any, ...]) -> None:
        # `max` keeps its first argument against NaN. A log of the first release has only the parts of a duration.
        wait = max(0, fields[_PERCEIVED], fields[_UNANSWERED])
        whole = max(wait, fields[_DURATION], fields[_RETRIES] + fields[_PROVIDER], fields[lines.SESSION_DURATION])
        kept = self.sessions if section == "sessions" else self.calls
        kept.lines.append(_Line(fields[lines.TIME].timestamp(), wait, whole, fields[lines.OUTCOME] == "error", text))
        if len(kept.lines) >= 1.5 * NEWEST + 3 * OLDER:
            kept.thin()


def render(findings: Findings, sample: Sample, logs: Sequence[str], baselines: Sequence[str]) -> str:
    both = sample.calls, sample.sessions
    for kept in both:
        kept.thin()
    texts = [line.text for kept in both for line in kept.lines]
    goal = findings.objective.goal if findings.objective else None
    batches = (
        batch.encode(number, texts[start : start + batch.SIZE], goal)
        for number, start in enumerate(range(0, len(texts), batch.SIZE))
    )
    whole_from = max((kept.whole_from for kept in both if kept.whole_from is not None), default=None)
    notes = findings.omissions()
    if whole_from is not None:
        notes.append(
            f"This log is too long for one page, which holds the newest {NEWEST:,} calls and sessions, and the slowest"
            " and failed older ones. The verdict and the tables cover the whole log until you filter or regroup it;"
            " then, like the plots, they cover the newest."
        )
    name = _names(logs)
    source = {
        "live": False,
        "name": name + (f", against {_names(baselines)}" if baselines else ""),
        "by": [each._asdict() for each in findings.calls.by],
        "figure": findings.figures[0].key,
        "notes": notes,
        "verdicts": [{"passed": passed, "sentence": printable(words)} for passed, words in findings.comparisons()],
        "wholeFrom": whole_from,
        "wholeLog": None if whole_from is None else data.document(findings),
    }
    checks = f'<template id="checks">{"".join(map(frame.section, tables.checks(findings)))}</template>'
    more = [checks, *(frame.data(each.encoded.decode(), "batch") for each in batches)]
    return viewer.render(f"tokenpace: {name}", goal, findings.min_calls, source, more)


def _names(paths: Sequence[str]) -> str:
    """Without the folders, which are nobody else's business, unless only they tell the files apart."""
    short = [os.path.basename(path) for path in paths]
    shown = short if len(set(short)) == len(set(paths)) else paths
    return printable(", ".join(shown[:3]) + (f" and {len(shown) - 3:,} more" if len(shown) > 3 else ""))
