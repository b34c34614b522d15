"""What holds for all wire formats alike."""

import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.decoding import cut, decode, decoder_for, in_pieces
from support.formats import FORMATS, SSE

from tokenpace._wire import decoder as decoder_module
from tokenpace._wire.decoder import FRAME, MILESTONE, NOTHING

pytestmark = pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
quick = settings(derandomize=True, deadline=None, max_examples=30, database=None)

PROTOCOL = [
    *('"usage":{"completion_tokens":9}', '"finish_reason":"stop"', '"error":{"code":"x"}', '"done":true', "[DONE]"),
    *("\n\ndata: [DONE]\n\n", "event: error\n", "message_stop", "message-end", "response.completed", "metadata"),
    *('"type":"ping"', '"finishReason":"STOP"', '"choices":[]', "}", "{", "\\", '"', "\u2028", "\x85", "\r", "error"),
]
cuts = st.lists(st.integers(0, 10_000), max_size=12)


def run(format, reads, content_type=None, **options):
    return decode(
        reads, format.path, format.body, format.content_type if content_type is None else content_type, **options
    )


def stream(format, tokens=5, **options):
    return [frame for part in format.frames(tokens, 32, **options) for frame in part]


def test_a_stream_gives_its_counts_and_finishes(format):
    decoded = run(format, stream(format))
    assert decoded.counts[:2] == (32, 5)
    assert decoded.streamed and decoded.reply.finished and len(decoded.reply.finish_reasons) == 1
    assert not (decoded.reply.error or decoded.reply.unreadable or decoded.reply.reasoning_hidden)


def test_only_the_first_token_and_the_ending_are_milestones(format):
    opening, tokens, closing = format.frames(4, 32)
    statuses = run(format, opening + tokens + closing).statuses
    assert MILESTONE not in statuses[: len(opening)]
    assert statuses[len(opening) :][:4] == [MILESTONE, FRAME, FRAME, FRAME]
    assert statuses[-2:] == [MILESTONE, NOTHING]


def test_a_stream_that_stops_short_is_not_finished(format):
    opening, tokens, _ = format.frames(4, 32)
    reply = run(format, [*opening, *tokens, tokens[0][:20]]).reply
    assert reply.first_answer and not (reply.finished or reply.error or reply.unreadable)
    assert reply.output_tokens is None


@pytest.mark.parametrize("sent", [0, 3])
def test_an_error_in_the_stream_gives_a_code_and_never_the_message(format, sent):
    opening, tokens, _ = format.frames(sent, 32)
    decoded = run(format, [*opening, *tokens, format.error_frame])
    codes = {"server_error", "overloaded_error", "UNAVAILABLE", "ERROR", "throttlingException"}
    assert decoded.reply.error in ({"_OTHER"} if "/api/" in format.path else codes)
    assert decoded.statuses[-2] == MILESTONE


def test_a_whole_reply_gives_counts_and_no_first_token(format):
    path, body, reply = format.whole(5, 32)
    decoded = decode(in_pieces(reply, 50), path, body, "application/json")
    assert decoded.counts[:2] == (32, 5)
    assert decoded.reply.finished and not (decoded.streamed or decoded.reply.first_token or decoded.reply.unreadable)
    assert set(decoded.statuses[:-1]) == {FRAME}


def test_a_stream_request_may_be_answered_with_one_document(format):
    reply = json.dumps(json.loads(format.whole(5, 32)[2]), indent=2).encode()
    decoded = run(format, in_pieces(b"\n \n" + reply, 9), "application/json")
    assert decoded.counts[:2] == (32, 5) and not decoded.streamed


@pytest.mark.parametrize("content_type", ["", "application/json", "text/plain"])
def test_a_stream_is_known_by_its_bytes_whatever_was_asked_and_labelled(format, content_type):
    path, body, _ = format.whole(5, 32)
    decoded = decode(in_pieces(b"".join(stream(format)), 3), path, body, content_type)
    assert decoded.result == run(format, stream(format)).result


@pytest.mark.parametrize("document", [b"<html>Sign in</html>", b'{"status":"ok"}', b'{"choices":[', b""])
def test_a_whole_reply_in_another_format_is_unreadable(format, document):
    path, body, _ = format.whole(5, 32)
    assert decode([document], path, body, "application/json").reply.unreadable


def test_an_error_with_status_200_is_an_error(format):
    path, body, _ = format.whole(5, 32)
    reply = decode([b'{"error":{"code":502,"message":"no"}}'], path, body, "application/json").reply
    assert (reply.error, reply.unreadable) == ("502", False)


@quick
@given(points=cuts, fails=st.booleans(), hide_usage=st.booleans())
def test_any_split_gives_the_same_result(format, points, fails, hide_usage):
    opening, tokens, closing = format.frames(4, 32)
    frames = opening + tokens + ([format.error_frame] if fails else closing)
    split = run(format, cut(b"".join(frames), points), hide_usage=hide_usage)
    assert split.result == run(format, frames, hide_usage=hide_usage).result


@quick
@given(words=st.lists(st.sampled_from(PROTOCOL), min_size=1, max_size=4))
def test_model_text_that_looks_like_protocol_changes_nothing(format, words):
    plain, odd = (run(format, stream(format, word=word)) for word in ("word", "".join(words)))
    odd.reply.opening_bytes, odd.reply.closing_bytes = plain.reply.opening_bytes, plain.reply.closing_bytes
    assert (odd.result[0], odd.statuses) == (plain.result[0], plain.statuses)


@quick
@given(edits=st.lists(st.tuples(st.integers(0, 10_000), st.binary(max_size=6)), max_size=5), points=cuts)
def test_a_damaged_stream_never_raises_and_reaches_the_app_the_same_however_cut(format, edits, points):
    body = bytearray(b"".join(stream(format)))
    for place, junk in edits:
        body[place % len(body) : place % len(body) + 2] = junk
    whole, split = (run(format, reads, hide_usage=True) for reads in ([bytes(body)], cut(bytes(body), points)))
    assert split.forwarded == whole.forwarded


def test_ordinary_frames_are_not_parsed_once_the_answer_has_begun(format, monkeypatch):
    if "invoke" in format.path or (format.content_type != SSE and "Content" in format.path):
        pytest.skip("base64 and the JSON array have no fast path")
    opening, tokens, _ = format.frames(3, 32)
    decoder = decoder_for(format.path, format.body, format.content_type)
    decoder.feed(b"".join([*opening, tokens[0]]))
    monkeypatch.setattr(decoder_module.Decoder, "_advance", None)
    assert [decoder.feed(frame) for frame in tokens[1:]] == [FRAME, FRAME]


def test_memory_does_not_grow_with_the_stream(format):
    opening, (token,), _ = format.frames(1, 32)
    decoder = decoder_for(format.path, format.body, format.content_type)
    decoder.feed(b"".join([*opening, token]))
    tracemalloc.start()
    try:
        for _ in range(1000):
            decoder.feed(token[:30])
            decoder.feed(token[30:])
        snapshot = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*_wire*")])
    finally:
        tracemalloc.stop()
    assert sum(trace.size for trace in snapshot.traces) < 20_000
