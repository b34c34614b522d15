"""`tokenpace proxy URL`: measures the calls of any program, by relaying them through an instrumented client."""

from .command import configure, run

__all__ = ["configure", "run"]
