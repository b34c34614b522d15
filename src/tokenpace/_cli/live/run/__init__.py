"""`tokenpace run -- python app.py`: measures a program that has never heard of tokenpace."""

from .command import configure, run

__all__ = ["configure", "run"]
