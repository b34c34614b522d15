"""Writes the call log: JSON Lines, one flat object per call, and one per session."""

import json
import os
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any, BinaryIO

from .._core import names

FORMAT = 2
"""It rises when a key changes its meaning. `_cli/analysis/migration.py` brings older lines up to date."""


def entry(attributes: Mapping[str, Any], started: datetime) -> dict[str, Any]:
    time = started.astimezone(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {names.LOG_FORMAT: FORMAT, names.LOG_TIME: time, **attributes}


def append(path: str | os.PathLike[str], *records: Mapping[str, Any]) -> None:
    """Adds whole lines in each write, so that processes can share the file. Raises OSError if it did not all fit.

    The file is opened each time, which makes rotating or deleting it safe.
    """
    lines = [json.dumps(record, separators=(",", ":")).encode() + b"\n" for record in records]
    with open(path, "a+b", buffering=0) as file:
        if not file.seekable():
            for line in lines:  # A pipe keeps only short writes in one piece.
                _write(file, line)
            return
        # A writer that died or met a full disk leaves half a line, which must not spoil this one too. But a writer
        # that is still at work looks the same. So a space is kept free, and becomes a line break if one is missing.
        maybe_torn = not _starts_line(file, file.seek(0, os.SEEK_END))
        _write(file, text := b" " * maybe_torn + b"".join(lines))
        if maybe_torn and not _starts_line(file, start := file.tell() - len(text)):
            with open(path, "r+b", buffering=0) as in_place:
                if os.path.sameopenfile(file.fileno(), in_place.fileno()):
                    in_place.seek(start)
                    in_place.write(b"\n")


def _write(file: BinaryIO, text: bytes) -> None:
    if file.write(text) != len(text):
        raise OSError("a line was cut short; the disk may be full")


def _starts_line(file: BinaryIO, offset: int) -> bool:
    if offset == 0:
        return True
    file.seek(offset - 1)
    return file.read(1) == b"\n"
