"""`tokenpace dashboard`: prints the Grafana dashboard."""

from .command import configure, run

__all__ = ["configure", "run"]
