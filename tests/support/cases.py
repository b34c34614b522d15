"""The one table of cases that `report`, the page and the alert rules must judge alike, under `--ttft 2s`."""

from typing import NamedTuple

from tokenpace._cli.analysis.objective import Mark
from tokenpace._core import catalog, names

LIMIT = "2s"


def call(wait, ended_by, outcome=None):
    """A stream's attributes. Unless `outcome` is given, the call ended as its wait did."""
    outcome = outcome or {"token": "ok", "empty": "ok", "interrupted": "cancelled"}.get(ended_by, ended_by)
    record = whole(wait + (ended_by == "token"), outcome) | {names.STREAM: True, names.WITHHELD: None}
    record |= {catalog.STREAM_WAIT.name: wait, names.WAIT_OUTCOME: ended_by}
    if ended_by == "token":
        record |= {catalog.TIME_TO_FIRST_TOKEN.name: wait, catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.name: wait}
    return _present(record)


def whole(seconds, outcome="ok"):
    """The attributes of a call that was not streamed."""
    return _present(
        {
            names.OPERATION: "chat",
            names.PROVIDER: "north",
            names.MODEL: "small",
            names.STREAM: False,
            names.OUTCOME: outcome,
            names.ERROR_TYPE: "503" if outcome == "error" else None,
            names.WITHHELD: "not_streamed" if outcome == "ok" else None,
            catalog.DURATION.name: seconds,
            catalog.OVERHEAD.name: 0.0,
            catalog.RETRY_TIME.name: 0.0,
        }
    )


def session(wait, ended_by, error=None):
    return _present(
        {
            names.SESSION: "ask",
            names.SESSION_CALLS: 1,
            names.ERROR_TYPE: error,
            names.TEXT_OUTCOME: ended_by,
            catalog.SESSION_DURATION.name: wait + (ended_by == "token"),
            catalog.SESSION_TEXT_WAIT.name: wait,
            catalog.SESSION_TIME_TO_FIRST_TEXT.name: wait if ended_by == "token" else None,
        }
    )


def _present(record):
    return {key: value for key, value in record.items() if value is not None}


class Case(NamedTuple):
    name: str
    on: str
    record: dict
    mark: Mark
    in_rules: Mark
    """It differs only where the wait's histogram cannot see a failure. `TokenpaceErrorRate` counts those calls."""


_WAITS = [
    ("answered in time", 0.5, "token", Mark.MET),
    ("answered at the limit", 2.0, "token", Mark.MET),
    ("answered late", 2.1, "token", Mark.MISSED),
    ("failed at once", 0.1, "error", Mark.MISSED),
    ("failed late", 3.0, "error", Mark.MISSED),
    ("given up before the limit", 1.5, "cancelled", Mark.GIVEN_UP),
    ("given up past the limit", 2.5, "cancelled", Mark.MISSED),
    ("interrupted before the limit", 0.5, "interrupted", Mark.NOT_JUDGED),
    ("interrupted past the limit", 4.0, "interrupted", Mark.NOT_JUDGED),
    ("empty before the limit", 0.5, "empty", Mark.NOT_JUDGED),
    ("empty past the limit", 2.5, "empty", Mark.MISSED),
]
_MAKERS = {"call": call, "session": session}

CASES = [
    *(
        Case(f"{on} {name}", on, make(wait, ended_by), mark, mark)
        for on, make in _MAKERS.items()
        for name, wait, ended_by, mark in _WAITS
    ),
    Case("call left after a token", "call", call(0.5, "token", "cancelled"), Mark.MET, Mark.MET),
    Case("call failed after a token", "call", call(0.5, "token", "error"), Mark.MISSED, Mark.MET),
    Case("call not streamed", "call", whole(9.0), Mark.NOT_JUDGED, Mark.NOT_JUDGED),
    Case("call not streamed, and failed", "call", whole(0.1, "error"), Mark.MISSED, Mark.NOT_JUDGED),
    Case("session failed after its text", "session", session(0.5, "token", "KeyError"), Mark.MISSED, Mark.MET),
]


class Mix(NamedTuple):
    name: str
    on: str
    records: list
    passes: bool
    """Under the default objective: 99% within the limit, and at most 10% given up."""


_MIXES = [
    ("healthy", 50, 0, 0.5, "token", True),
    ("half late", 25, 25, 3.0, "token", False),
    ("half failed", 25, 25, 0.1, "error", False),
    ("a tenth given up", 45, 5, 1.5, "cancelled", True),
    ("over a tenth given up", 44, 6, 1.5, "cancelled", False),
    ("all given up", 0, 50, 1.5, "cancelled", False),
    ("3 of 20 given up", 17, 3, 1.5, "cancelled", False),
    ("3 of 19 given up", 16, 3, 1.5, "cancelled", True),
    ("half interrupted", 25, 25, 4.0, "interrupted", True),
]
MIXES = [
    Mix(f"{on}s {name}", on, [make(0.5, "token")] * answered + [make(wait, ended_by)] * others, passes)
    for on, make in _MAKERS.items()
    for name, answered, others, wait, ended_by, passes in _MIXES
]
