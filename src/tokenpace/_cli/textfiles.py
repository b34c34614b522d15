"""Opens text files as people save them: any line ending, a byte-order mark, UTF-16 or UTF-32, gzip."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from .errors import UsageError

Path = str | os.PathLike[str]

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Office document",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ\x00": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"%PDF-": "a PDF",
}


class CutShort(UsageError):
    """A gzip file ends early or is damaged. The lines before that point have been given."""


def read(path: Path) -> str:
    """The whole file, with every line ending as "\\n"."""
    with _open(path, "strict") as file:
        return file.read()


def lines(path: Path, *, errors: str = "strict") -> Iterator[str]:
    """Each line without its ending, blank ones too, so that a caller can number them. `errors` is as for `open`."""
    with _open(path, errors) as file:
        for line in file:
            # Files joined with `cat` have a mark at each seam.
            yield line.removesuffix("\n").removeprefix("\ufeff")


@contextmanager
def _open(path: Path, errors: str) -> Iterator[io.TextIOWrapper]:
    name, encoding = os.fspath(path), "utf-8"
    try:
        with ExitStack() as stack:
            # Peeking, never seeking, lets the file be a pipe such as /dev/stdin.
            binary: Any = stack.enter_context(open(path, "rb"))
            if binary.peek(2).startswith(b"\x1f\x8b"):
                binary = stack.enter_context(gzip.GzipFile(fileobj=binary))
            encoding = _encoding(name, binary.peek(256)[:256])
            yield stack.enter_context(io.TextIOWrapper(binary, encoding, errors))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise CutShort(f"{name} is a gzip file that is cut short or damaged") from error
    except UnicodeError as error:
        expected = "-".join(encoding.upper().split("-")[:2])
        raise UsageError(f"{name} is not valid {expected} text: save it as UTF-8") from error
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror or error}") from error


def _encoding(name: str, head: bytes) -> str:
    for magic, kind in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise UsageError(f"{name} is {kind}: give plain text, or text compressed with gzip")
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows in the zero byte beside each ASCII character, always on the same side of it.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if odd > len(head) / 4 and even < odd / 4:
        return "utf-16-le"
    if even > len(head) / 4 and odd < even / 4:
        return "utf-16-be"
    return "utf-8-sig"
