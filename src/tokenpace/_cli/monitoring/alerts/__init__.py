"""`tokenpace alerts`: prints Prometheus rules for a latency objective."""

from .command import configure, run

__all__ = ["configure", "run"]
