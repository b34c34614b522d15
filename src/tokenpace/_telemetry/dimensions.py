"""Keeps the number of series bounded, whatever models, hosts and labels an app uses."""

from collections.abc import Mapping
from typing import Any

from .._core import names
from .._guard import warn_once

OTHER = "_other"

_CALL = (names.PROVIDER, names.MODEL, names.HOST, names.SERVED_BY)
_MOST_VALUES, _MOST_PER_LABEL, _MOST_LABELS = 50, 20, 20
_MOST_COMBINATIONS, _MOST_WITH_FOLDED_LABELS = 200, 250


class Dimensions:
    """Takes no lock: threads that race can overshoot a limit by one each, which does no harm."""

    def __init__(self) -> None:
        self._values: dict[str, set[str]] = {}
        self._labels: set[str] = set()
        self._combinations: set[frozenset[tuple[str, str]]] = set()

    def of_call(self, attributes: Mapping[str, Any], labels: Mapping[str, str]) -> dict[str, str]:
        return self._combine(
            {name: self.capped(name, attributes[name]) for name in _CALL if name in attributes}, labels
        )

    def of_session(self, attributes: Mapping[str, Any], labels: Mapping[str, str]) -> dict[str, str]:
        return self._combine({names.SESSION: self.capped(names.SESSION, attributes[names.SESSION])}, labels)

    def capped(self, name: str, value: str, most: int = _MOST_VALUES) -> str:
        if _admit(self._values.setdefault(name, set()), value, most):
            return value
        _warn(f"{name} has over {most} values")
        return OTHER

    def _combine(self, own: dict[str, str], labels: Mapping[str, str]) -> dict[str, str]:
        kept = {}
        for name, value in labels.items():
            if _admit(self._labels, name, _MOST_LABELS):
                kept[name] = self.capped(name, value, _MOST_PER_LABEL)
            else:
                _warn(f"there are over {_MOST_LABELS} label names")
        if _admit(self._combinations, frozenset((whole := own | kept).items()), _MOST_COMBINATIONS):
            return whole
        _warn(f"there are over {_MOST_COMBINATIONS} combinations of model, host and labels")
        folded = own | dict.fromkeys(kept, OTHER)
        if _admit(self._combinations, frozenset(folded.items()), _MOST_WITH_FOLDED_LABELS):
            return folded
        return dict.fromkeys(own, OTHER)


def _admit(seen: set[Any], value: object, most: int) -> bool:
    if value not in seen and len(seen) >= most:
        return False
    seen.add(value)
    return True


def _warn(cause: str) -> None:
    warn_once("dimensions", f"{cause}, so metrics count further ones under {OTHER!r}. Spans keep them all.")
