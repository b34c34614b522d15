"""`tokenpace demo`: the real SDK, the real measuring and real OTLP, with only the providers simulated."""

from .command import configure, run

__all__ = ["configure", "run"]
