"""`tokenpace report`: percentiles, rankings and comparisons from call logs."""

from .command import configure, run

__all__ = ["configure", "run"]
