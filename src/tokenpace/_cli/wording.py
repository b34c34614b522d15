"""How tables and verdicts write their numbers."""

from .._core import catalog
from .._core.catalog import Figure

NONE = "\N{EN DASH}"
COUNT = "{token}"
"""The unit of token counts."""


def amount(value: float | None, unit: str = catalog.SPEED) -> str:
    """Three digits or more, so that a difference of a few percent shows. A rate has its unit in its heading."""
    if value is None:
        return NONE
    if unit == COUNT:
        return f"{value:,.0f}"
    if unit == catalog.SECONDS:
        return f"{_digits(value * 1000)}ms" if value < 0.9995 else f"{_digits(value)}s"
    return _digits(value) + ("\N{MULTIPLICATION SIGN}" if unit == catalog.RATIO else "")


def _digits(value: float) -> str:
    return f"{value:,.{0 if value >= 99.95 or not value else 1 if value >= 9.995 else 2}f}"


def heading(figure: Figure) -> str:
    return figure.title + (", tok/s" if figure.unit == catalog.SPEED else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def share(part: int, whole: int, *, up: bool = False) -> str:
    """Rounded down, or up where less is better, so that a miss never reads as the objective itself."""
    return f"{(10_000 * part + up * (whole - 1)) // whole / 100:g}%" if whole else NONE
