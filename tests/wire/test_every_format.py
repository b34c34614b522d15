"""What holds for all wire formats alike."""

import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.decoding import cut, decode, decoder_for, filtered, in_pieces, replay
from support.formats import FORMATS, aws, line, sse

from tokenpace._core.reply import Content, Frame

pytestmark = pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
quick = settings(derandomize=True, deadline=None, max_examples=15, database=None)

PROTOCOL = [
    *('"usage":{"completion_tokens":9}', '"finish_reason":"stop"', '"error":{"code":"x"}', '"done":true', "[DONE]"),
    *("\n\ndata: [DONE]\n\n", "event: error\n", "message_stop", "message-end", "response.completed", "metadata"),
    *('"type":"ping"', '"finishReason":"STOP"', '"choices":[]', "}", "{", "\\", '"', "\u2028", "\x85", "\r", "error"),
]
cuts = st.lists(st.integers(0, 10_000), max_size=12)


def run(format, reads, content_type=None):
    return decode(reads, format.path, format.body, format.content_type if content_type is None else content_type)


def stream(format, tokens=5, **options):
    return [frame for part in format.frames(tokens, 32, **options) for frame in part]


def test_a_stream_gives_its_counts_and_finishes(format):
    decoded = run(format, stream(format))
    assert decoded.counts[:2] == (32, 5)
    reply = decoded.reply
    assert reply.streamed and (reply.ends_with_body or (reply.finished and len(reply.finish_reasons) == 1))
    assert not (reply.error or reply.unreadable or reply.server_tools or reply.service_tier)
    assert (reply.reasoning, reply.has_text) == ("none", True)


def test_only_the_tokens_are_content_and_each_is_told_at_once(format):
    opening, tokens, closing = format.frames(4, 32)
    by_read = run(format, opening + tokens + closing).by_read
    contents = [[frame.content for frame in frames] for frames in by_read]
    assert contents[len(opening) :][:4] == [[Content.TEXT]] * 4
    assert sum(map(any, contents)) == 4
    assert contents[-2:] == [[Content.NONE], []]


def test_a_frame_ends_within_the_bytes_that_completed_it(format):
    frames, fed = stream(format), 0
    for data, found in zip(frames, run(format, frames).by_read, strict=False):
        assert all(fed < frame.end <= fed + len(data) for frame in found)
        fed += len(data)


@pytest.mark.parametrize("word", ["word ", "\u4e2d\u6587", '"\n'], ids=["plain", "Chinese", "escaped"])
def test_one_schedule_gives_the_same_figures(format, word):
    opening, tokens, closing = format.frames(51, 32, word=word)
    timeline = [(0.1, data) for data in opening] + [(0.3 + i / 100, data) for i, data in enumerate(tokens)]
    call = replay(timeline + [(2, data) for data in closing], format.path, format.body, format.content_type)
    assert (call["tokenpace.outcome"], call["tokenpace.usage.output_tokens"]) == ("ok", 51)
    figures = ("time_to_first_token", "generation_time", "decode_speed", "provider_duration")
    assert [call[f"tokenpace.{figure}"] for figure in figures] == pytest.approx([0.3, 0.5, 100, 2])


def test_a_stream_in_an_unknown_format_is_unreadable_and_no_error(format):
    payload = {"id": "1", "said": "word"}
    encode = {"application/vnd.amazon.eventstream": lambda value: aws("said", value), "text/event-stream": sse}
    timeline = [(i / 10, encode.get(format.content_type, line)(payload)) for i in range(1, 6)]
    call = replay(timeline, format.path, format.body, format.content_type)
    assert call["tokenpace.outcome"] == "ok"
    assert call["tokenpace.withheld"] == ("not_streamed" if format.content_type == "application/json" else "unreadable")


def test_a_stream_that_stops_short_is_not_finished(format):
    opening, tokens, _ = format.frames(4, 32)
    reply = run(format, [*opening, *tokens, tokens[0][:20]]).reply
    assert reply.has_text and not (reply.finished or reply.error or reply.unreadable)
    assert reply.output_tokens == (4 if reply.first_frame_tokens else None)


@pytest.mark.parametrize("sent", [0, 3])
def test_an_error_in_the_stream_gives_a_code_and_never_the_message(format, sent):
    opening, tokens, _ = format.frames(sent, 32)
    decoded = run(format, [*opening, *tokens, format.error_frame])
    codes = {"server_error", "overloaded_error", "UNAVAILABLE", "ERROR", "throttlingException", "ModelStreamError"}
    assert decoded.reply.error in ({"_OTHER"} if "ndjson" in format.content_type else codes)


def test_a_whole_reply_gives_counts_and_no_first_token(format):
    path, body, reply = format.whole(5, 32)
    decoded = decode(in_pieces(reply, 50), path, body, "application/json")
    assert decoded.counts[:2] == (32, 5)
    assert decoded.reply.finished and not (decoded.reply.streamed or decoded.reply.unreadable)
    assert decoded.frames == decoded.by_read[-1] == [Frame(Content.NONE, 0, len(reply))]


def test_a_stream_request_may_be_answered_with_one_document(format):
    reply = json.dumps(json.loads(format.whole(5, 32)[2]), indent=2).encode()
    decoded = run(format, in_pieces(b"\n \n" + reply, 9), "application/json")
    assert decoded.counts[:2] == (32, 5) and not decoded.reply.streamed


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
@given(points=cuts, fails=st.booleans())
def test_any_split_gives_the_same_result(format, points, fails):
    opening, tokens, closing = format.frames(4, 32)
    frames = opening + tokens + ([format.error_frame] if fails else closing)
    split = run(format, cut(b"".join(frames), points))
    assert split.result == run(format, frames).result


@quick
@given(words=st.lists(st.sampled_from(PROTOCOL), min_size=1, max_size=4))
def test_model_text_that_looks_like_protocol_changes_nothing(format, words):
    plain, odd = (run(format, stream(format, word=word)) for word in ("word", "".join(words)))
    assert (odd.result[0], odd.contents) == (plain.result[0], plain.contents)


@quick
@given(edits=st.lists(st.tuples(st.integers(0, 10_000), st.binary(max_size=6)), max_size=5), points=cuts)
def test_a_damaged_stream_never_raises_and_reaches_the_app_the_same_however_cut(format, edits, points):
    body = bytearray(b"".join(stream(format)))
    for place, junk in edits:
        body[place % len(body) : place % len(body) + 2] = junk
    whole, split = [bytes(body)], cut(bytes(body), points)
    assert run(format, split).result == run(format, whole).result
    assert filtered(split).count(b"data:") == filtered(whole).count(b"data:")


def test_memory_does_not_grow_with_the_stream(format):
    opening, (token,), _ = format.frames(1, 32)
    decoder = decoder_for(format.path, format.body, format.content_type)
    decoder.feed(b"".join([*opening, token]))
    tracemalloc.start()
    try:
        for _ in range(400):
            decoder.feed(token[:30])
            decoder.feed(token[30:])
        snapshot = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*_wire*")])
    finally:
        tracemalloc.stop()
    assert sum(trace.size for trace in snapshot.traces) < 8_000
