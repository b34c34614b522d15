"""`tokenpace stack`: writes the files of a local monitoring stack into a folder."""

from .command import configure, contents, run

__all__ = ["configure", "contents", "run"]
