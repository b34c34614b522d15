"""Keeps the number of series bounded, whatever models, hosts and labels an app uses."""

from collections.abc import Mapping
from typing import Any

from .._core import names
from .._guard import warn_once

OTHER = "_other"

Series = frozenset[tuple[str, str]]
"""The dimensions that every instrument has for one kind of call."""

_CALL = (names.PROVIDER, names.MODEL, names.HOST, names.SERVED_BY, names.SERVICE_TIER)
_STANDARD = (names.OPERATION, names.PROVIDER, names.MODEL, names.RESPONSE_MODEL, names.HOST, names.PORT)
_MOST_VALUES, _MOST_PER_LABEL, _MOST_LABELS = 50, 20, 20
_MOST_COMBINATIONS, _MOST_FOLDED = 200, 50
# An app's routes are many, but its code fixes their number. They have room of their own, so they crowd nothing out.
_MOST_ROUTES, _MOST_COMBINATIONS_WITH_ROUTE = 200, 1000


class Dimensions:
    """Takes no lock: threads that race can overshoot a limit by one each, which does no harm."""

    def __init__(self, trusted: "Dimensions | None" = None) -> None:
        """What `trusted` has admitted is admitted here too, and takes up no room."""
        self._admitted: dict[str, set[object]] = {}
        self._trusted: dict[str, set[object]] = trusted._admitted if trusted else {}
        self._whole: dict[tuple[Any, ...], Series] = {}

    def of_call(self, attributes: Mapping[str, Any], labels: Mapping[str, str]) -> Series:
        given = (*map(attributes.get, _CALL), *labels.items())
        if series := self._whole.get(given):
            return series
        own = {name: attributes[name] for name in _CALL if name in attributes}
        series = self._combine({name: self.capped(name, value) for name, value in own.items()}, labels)
        if series == {*own.items(), *labels.items()}:
            self._whole[given] = series
        return series

    def of_session(self, attributes: Mapping[str, Any], labels: Mapping[str, str]) -> Series:
        name = attributes[names.SESSION]
        if names.ROUTE in labels and name.endswith(labels[names.ROUTE]):  # The middleware's: a method and the route.
            name = self.capped("the name of a request's session", name, 2 * _MOST_ROUTES)
        else:
            name = self.capped(names.SESSION, name)
        return self._combine({names.SESSION: name}, labels)

    def of_standard(self, call: Mapping[str, Any]) -> dict[str, Any]:
        """For the `gen_ai.client.*` metrics, which have the conventions' dimensions and no labels."""
        own = {name: self.capped(name, call[name]) for name in (*_STANDARD, names.ERROR_TYPE) if name in call}
        if self._admit("standard combinations", frozenset(own.items()), _MOST_COMBINATIONS):
            return own
        _warn(f"there are over {_MOST_COMBINATIONS} combinations of model, host and error")
        return dict.fromkeys(own, OTHER)

    def capped(self, name: str, value: str, most: int = _MOST_VALUES) -> str:
        if self._admit(f"values of {name}", value, most):
            return value
        _warn(f"{name} has over {most} values")
        return OTHER

    def _combine(self, own: dict[str, str], labels: Mapping[str, str]) -> Series:
        kept = {}
        for name, value in labels.items():
            if self._admit("label names", name, _MOST_LABELS):
                kept[name] = self.capped(name, value, _MOST_ROUTES if name == names.ROUTE else _MOST_PER_LABEL)
            else:
                _warn(f"there are over {_MOST_LABELS} label names")
        kind, most = "combinations", _MOST_COMBINATIONS
        if names.ROUTE in kept:
            kind, most = "combinations with a route", _MOST_COMBINATIONS_WITH_ROUTE
        if self._admit(kind, whole := frozenset((own | kept).items()), most):
            return whole
        _warn(f"there are over {most} combinations of model, host and labels")
        folded = frozenset((own | dict.fromkeys(kept, OTHER)).items())
        if folded in self._admitted[kind] or self._admit("folded combinations", folded, _MOST_FOLDED):
            return folded
        return frozenset((name, OTHER) for name in own)

    def _admit(self, kind: str, value: object, most: int) -> bool:
        admitted = self._admitted.setdefault(kind, set())
        if value in admitted or value in self._trusted.get(kind, ()):
            return True
        if has_room := len(admitted) < most:
            admitted.add(value)
        return has_room


def _warn(cause: str) -> None:
    warn_once("dimensions", f"{cause}, so metrics count further ones under {OTHER!r}. Spans keep them all.")
