"""What `--by` means, and splitting rows by it."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._core import names
from ..errors import UsageError
from .lines import MEASURES, Value
from .log import Log, Rows

Key = tuple[str | None, ...]
Members = NDArray[np.intp]

SHORT_NAMES = {
    "model": names.MODEL,
    "provider": names.PROVIDER,
    "served-by": names.SERVED_BY,
    "prompt-size": names.PROMPT_SIZE,
    "streaming": names.STREAM,
    "cache": names.CACHE,
    "new-connection": names.NEW_CONNECTION,
    "session": names.SESSION,
}


class Dimension(NamedTuple):
    name: str
    """As the user writes it."""
    key: str
    """As the log has it."""


def dimension(name: str) -> Dimension:
    key = SHORT_NAMES.get(name.replace("_", "-"), name.removeprefix("label:"))
    if not key or key in MEASURES or not key.isprintable() or '"' in key or "\\" in key:
        raise UsageError(f"--by cannot group by {name!r}: use {', '.join(SHORT_NAMES)} or a label")
    return Dimension(name, key)


USUAL = (dimension("model"), dimension("provider"))
BENCH = (dimension("target"), dimension("workload"), dimension("load"))
SESSION = dimension("session")

FROM_REPLY = frozenset((names.SERVED_BY, names.PROMPT_SIZE, names.CACHE, names.RESPONSE_MODEL, names.REASONING))
"""A call that fails early has none of these, so failures gather in a group of their own."""


def gathers_failures(by: Sequence[Dimension], key: Key) -> bool:
    return any(each.key in FROM_REPLY and value in (None, "unknown") for each, value in zip(by, key, strict=True))


def default(*logs: Log) -> tuple[Dimension, ...]:
    """Trials of a benchmark are alike only in the same target, workload and load, whatever model the target is."""
    trials = {
        all(kind[log.calls.keys.index(key)] is not None for _, key in BENCH) for log in logs for kind in log.calls.kinds
    }
    if True not in trials:
        return USUAL
    return USUAL + BENCH if False in trials else BENCH


def present(rows: Rows, by: Dimension) -> bool:
    place = rows.keys.index(by.key)
    return any(kind[place] is not None for kind in rows.kinds)


def check(by: Sequence[Dimension], log: Log) -> None:
    """A misspelt label would otherwise put every call into one group, without a word."""
    for each in by:
        if each.key not in SHORT_NAMES.values() and not present(log.calls, each) and not present(log.sessions, each):
            choices = ", ".join([*SHORT_NAMES, *sorted(log.labels)])
            raise UsageError(f"--by {each.name}: no call has that label. Choose from {choices}")


def split(rows: Rows, by: Sequence[Dimension]) -> dict[Key, Members]:
    places = [rows.keys.index(each.key) for each in by]
    codes: dict[Key, int] = {}
    code_of_kind = [codes.setdefault(tuple(_text(kind[at]) for at in places), len(codes)) for kind in rows.kinds]
    if not codes:
        return {}
    group = np.array(code_of_kind)[rows.kind]
    members = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
    return dict(sorted(zip(codes, members, strict=True), key=lambda item: [_order(value) for value in item[0]]))


def _text(value: Value) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    # An accent can be stored in two ways, which would make two groups that look the same.
    return None if value is None else unicodedata.normalize("NFC", str(value))


def _order(value: str | None) -> tuple[bool, str]:
    """Sorts "4k" before "16k", and a missing value last."""
    padded = re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), value or "")
    return value is None, padded.replace("<", " ")
