"""`tokenpace alerts`: prints a Prometheus rule file for a latency objective."""

from .command import DEFAULT_PERCENT, DEFAULT_TPOT, DEFAULT_TTFT, configure, run

__all__ = ["DEFAULT_PERCENT", "DEFAULT_TPOT", "DEFAULT_TTFT", "configure", "run"]
