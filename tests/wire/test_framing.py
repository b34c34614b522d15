"""Frames, however they are spelled and cut."""

import json
import tracemalloc

import pytest
from support.decoding import decode, decoder_for, in_pieces
from support.formats import FORMATS, aws, sse

from tokenpace._wire.decoder import FRAME, MILESTONE, NOTHING
from tokenpace._wire.framing import MAX_FRAME, AwsEventStream, JsonArray, Lines, ServerSentEvents

OPENING, TOKENS, CLOSING = FORMATS["openai-chat"].frames(3, 32)
FRAMES = TOKENS + CLOSING
BODY = b"".join(FRAMES)


def respelled(**options):
    documents = (json.dumps(json.loads(frame[6:]), **options) for frame in FRAMES[:-1])
    return "".join("data: " + text.replace("\n", "\ndata: ") + "\n\n" for text in documents).encode() + FRAMES[-1]


@pytest.mark.parametrize("size", [1, 2, 100, 10_000])
@pytest.mark.parametrize(
    "body",
    [
        pytest.param(BODY.replace(b"\n", b"\r\n"), id="CRLF"),
        pytest.param(BODY.replace(b"\n", b"\r"), id="CR"),
        pytest.param(BODY.replace(b"\n\n", b"\n\n\n"), id="spare lines"),
        pytest.param(BODY.replace(b"data: ", b"data:"), id="no space"),
        pytest.param(BODY.replace(b"data: ", b"id: 1\n: note\ndata: "), id="other fields"),
        pytest.param(BODY.replace(b"word", b"\xff\t"), id="bad text"),
        pytest.param(b"\xef\xbb\xbf" + BODY, id="BOM"),
        pytest.param(BODY.rstrip(), id="no last blank line"),
        pytest.param(respelled(), id="spaced JSON"),
        pytest.param(respelled(separators=(" , ", " : ")), id="loose JSON"),
        pytest.param(respelled(indent=1), id="several data lines"),
    ],
)
def test_every_spelling_of_server_sent_events_is_read(body, size):
    decoded = decode(in_pieces(body, size))
    assert decoded.reply.terminal and decoded.reply.finish_reasons == ("stop",) and decoded.counts[:2] == (32, 3)


@pytest.mark.parametrize("before", [OPENING, TOKENS], ids=["waiting", "answering"])
@pytest.mark.parametrize(
    "ping",
    [
        b": hi\n\n",
        b"\n",
        b"\n\n",
        b"data:\n\n",
        b"event: ping\ndata: {}\n\n",
        sse({"type": "keepalive"}),
        b"retry: 5\n\n",
    ],
)
def test_a_keep_alive_is_no_frame(before, ping):
    assert decode([*before, ping]).statuses[-2] == NOTHING


def test_a_frame_counts_when_its_last_byte_comes():
    reads = [TOKENS[0][:-1], b"\n", TOKENS[1][:-1], b"\n"]
    assert decode(reads).statuses == [NOTHING, MILESTONE, NOTHING, FRAME, NOTHING]


def test_opening_bytes_end_with_the_first_token_however_much_came_with_it():
    assert decode([b"".join(OPENING) + BODY]).reply.opening_bytes == len(OPENING[0] + TOKENS[0])


@pytest.mark.parametrize(
    "odd", [b"not json", b"\xff\xfe", b"[1]", b"[" * 200_000, b"9" * 9999, b'{"type":{}}'], ids=len
)
@pytest.mark.parametrize("position", [0, 2])
def test_an_odd_frame_spoils_nothing(odd, position):
    decoded = decode([*FRAMES[:position], b"data: " + odd + b"\n\n", *FRAMES[position:]])
    assert decoded.result[0] | {"opening_bytes": 0} == decode(FRAMES).result[0] | {"opening_bytes": 0}


@pytest.mark.parametrize("size", [1 << 20, 1 << 30])
def test_a_frame_over_the_limit_ends_the_decoding_and_passes_through(size):
    huge = TOKENS[0].replace(b"word", b"x" * MAX_FRAME)
    reads = [TOKENS[0], *in_pieces(huge, size), *CLOSING]
    decoded = decode(reads, hide_usage=True)
    assert decoded.reply.unreadable and decoded.forwarded == b"".join(reads)


def test_a_binary_frame_of_impossible_length_is_unreadable():
    format = FORMATS["bedrock-converse"]
    assert decode([aws("messageStart", {}), bytes(20)], format.path, format.body, format.content_type).reply.unreadable


def test_binary_headers_of_other_types_are_stepped_over():
    frame, extra = aws("metadata", {}), b"\x01a\x00" + b"\x01b\x04" + bytes(4) + b"\x01c\x09" + bytes(16)
    lengths = b"".join((int.from_bytes(frame[at : at + 4], "big") + len(extra)).to_bytes(4, "big") for at in (0, 4))
    assert AwsEventStream().open(lengths + frame[8:12] + extra + frame[12:]) == ("metadata", b"{}")


@pytest.mark.parametrize("size", [1, 3, 5000, 10**6])
@pytest.mark.parametrize(
    ("kind", "frame"),
    [
        (ServerSentEvents, b"data: " + b"x\n" * 5000 + b"\n"),
        (Lines, b"x" * 10_000 + b"\n"),
        (JsonArray, b',{"a":"' + b'\\"}' * 3000 + b'"}'),
    ],
    ids=["SSE", "lines", "array"],
)
def test_the_search_for_a_frames_end_never_goes_back_over_old_bytes(kind, frame, size):
    searched = []

    class Counting(kind):
        def find_end(self, buffer, start, seen):
            end = super().find_end(buffer, start, seen)
            searched.append((end or len(buffer)) - seen)
            return end

    framing = Counting()
    assert [found for data in in_pieces(frame * 3, size) for found in framing.split(data)] == [frame] * 3
    assert sum(searched) == 3 * len(frame)


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
def test_a_small_read_does_not_copy_the_large_frame_that_it_adds_to(format):
    opening, (token,), _ = format.frames(1, 32, word="x" * 300_000)
    decoder = decoder_for(format.path, format.body, "", hide_usage=True)
    for data in (b"".join(opening) + token[:-2000], token[-2000:-1999]):
        decoder.feed(data)
    reads = in_pieces(token[-1999:-1000], 1)
    tracemalloc.start()
    try:
        for data in reads:
            decoder.feed(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200_000
