"""Undoing a Content-Encoding."""

import gzip
import sys
import zlib

import pytest
from support.decoding import in_pieces

from tokenpace._wire.compression import MAX_EXPANSION, inflater

PLAIN = b"".join(b"data: %d\n\n" % number for number in range(300))


def zstd(data):
    for name in ("compression.zstd", "backports.zstd"):
        try:
            return __import__(name, fromlist=["compress"]).compress(data)
        except ImportError:
            continue
    return pytest.importorskip("zstandard").compress(data)


COMPRESSORS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "Deflate ": lambda data: zlib.compress(data)[2:-4],
    "br": lambda data: pytest.importorskip("brotli").compress(data, quality=1),
    "zstd": zstd,
    "deflate, gzip": lambda data: gzip.compress(zlib.compress(data)),
}
encodings = pytest.mark.parametrize("encoding", COMPRESSORS)


@encodings
@pytest.mark.parametrize("size", [1, 100, 10_000])
def test_a_body_inflates_however_it_is_cut(encoding, size):
    reads = in_pieces(COMPRESSORS[encoding](PLAIN), size)
    assert b"".join(map(inflater(encoding), [b"", *reads, b""])) == PLAIN


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
@pytest.mark.parametrize("size", [1, 10_000])
def test_a_body_may_have_several_members(encoding, size):
    reads = in_pieces(COMPRESSORS[encoding](PLAIN) * 2 + bytes(3), size)
    assert b"".join(map(inflater(encoding), reads)) == PLAIN * 2


def test_a_flushed_frame_comes_out_at_once():
    compressor = zlib.compressobj(wbits=31)
    assert inflater("gzip")(compressor.compress(PLAIN) + compressor.flush(zlib.Z_SYNC_FLUSH)) == PLAIN


@encodings
def test_corrupt_data_is_a_value_error(encoding):
    COMPRESSORS[encoding](b"")
    with pytest.raises(ValueError, match="corrupt"):
        inflater(encoding)(b"\xff" * 100)


@encodings
def test_a_read_that_expands_too_far_is_a_value_error(encoding):
    bomb = COMPRESSORS[encoding](bytes(MAX_EXPANSION + 1))
    with pytest.raises(ValueError, match="32 MiB"):
        inflater(encoding)(bomb)


def test_no_encoding_changes_nothing():
    assert inflater("")(PLAIN) == inflater("identity")(PLAIN) == PLAIN


@pytest.mark.parametrize("encoding", ["compress", "br", "gzip, br"])
def test_an_encoding_that_cannot_be_undone_has_no_inflater(encoding, monkeypatch):
    for name in ("brotli", "brotlicffi"):
        monkeypatch.setitem(sys.modules, name, None)
    assert inflater(encoding) is None
