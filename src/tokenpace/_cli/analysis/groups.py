"""What `--by` means, and splitting rows by it."""

import re
import unicodedata
from collections.abc import Collection, Sequence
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
    "tier": names.SERVICE_TIER,
    "host": names.HOST,
    "port": names.PORT,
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
OPERATION = Dimension("operation", names.OPERATION)

FROM_REPLY = frozenset((names.SERVED_BY, names.PROMPT_SIZE, names.CACHE, names.RESPONSE_MODEL, names.REASONING))
"""A call that fails early has none of these, so failures gather in a group of their own."""


def gathers_failures(by: Sequence[Dimension], key: Key) -> bool:
    return any(each.key in FROM_REPLY and value in (None, "unknown") for each, value in zip(by, key, strict=True))


class Source(NamedTuple):
    """What the default grouping needs to know of a call."""

    model: Value
    provider: Value
    host: Value
    port: Value
    tier: Value
    trial: bool


def sources(calls: Rows) -> set[Source]:
    keys = (names.MODEL, names.PROVIDER, names.HOST, names.PORT, names.SERVICE_TIER, *(key for _, key in BENCH))
    return {
        Source(model, provider, host, port, tier, None not in labels)
        for model, provider, host, port, tier, *labels in calls.distinct(*keys)
    }


def default(*logs: Collection[Source]) -> tuple[Dimension, ...]:
    """Trials of a benchmark are alike only in the same target, workload and load, whatever model the target is."""
    trials = {source.trial for log in logs for source in log}
    if trials == {True}:
        return BENCH
    tiers = any(source.tier is not None for log in logs for source in log)
    # Judged in each log alone: a server that took another port for the next run is still the same server.
    servers = [{source[:4] for source in log if source.port is not None} for log in logs]
    ports = any(len({server[:3] for server in found}) < len(found) for found in servers)
    return USUAL + (dimension("port"),) * ports + (dimension("tier"),) * tiers + BENCH * (True in trials)


def present(rows: Rows, by: Dimension) -> bool:
    return any(value is not None for (value,) in rows.distinct(by.key))


def check(by: Sequence[Dimension], log: Log) -> None:
    """A misspelt label would otherwise put every call into one group, without a word."""
    for each in by:
        if each.key not in SHORT_NAMES.values() and not any(present(rows, each) for rows in log[:3]):
            choices = ", ".join([*SHORT_NAMES, *sorted(log.labels)])
            raise UsageError(f"--by {each.name}: no call has that label. Choose from {choices}")


def split(rows: Rows, by: Sequence[Dimension]) -> dict[Key, Members]:
    kinds = rows.distinct(*(each.key for each in by))
    codes: dict[Key, int] = {}
    code_of_kind = [codes.setdefault(tuple(map(text, kind)), len(codes)) for kind in kinds]
    if not codes:
        return {}
    group = np.array(code_of_kind)[rows.kind]
    members = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
    return dict(sorted(zip(codes, members, strict=True), key=lambda item: [_order(value) for value in item[0]]))


def text(value: Value) -> str | None:
    if isinstance(value, bool):
        return "true" if value else "false"
    # An accent can be stored in two ways, which would make two groups that look the same.
    return None if value is None else unicodedata.normalize("NFC", str(value))


def _order(value: str | None) -> tuple[bool, str]:
    """Sorts "4k" before "16k", and a missing value last."""
    padded = re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), value or "")
    return value is None, padded.replace("<", " ")
