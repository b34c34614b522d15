"""`tokenpace bench`: makes ordinary streamed calls to a plan, and lets tokenpace measure them."""

from .command import configure, run

__all__ = ["configure", "run"]
