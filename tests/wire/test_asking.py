"""Asking for usage, and keeping the answer from the app."""

import dataclasses
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.decoding import cut, decode, decoder_for, in_pieces
from support.formats import FORMATS, sse

from tokenpace._wire.asking import with_usage

_, TOKENS, (STOP, USAGE, DONE) = FORMATS["openai-chat"].frames(3, 32)
COUNTS = {"prompt_tokens": 32, "completion_tokens": 3}


@pytest.mark.parametrize("body", [b'{"a":1.10}', b' {\n "a": "\xc3\xa9"\n}\n', b'{"a":"stream_options"}'])
def test_the_option_is_appended_and_no_other_byte_changes(body):
    assert with_usage(body) == body.rstrip()[:-1] + b',"stream_options":{"include_usage":true}}'


@pytest.mark.parametrize("options", [None, {}, {"include_obfuscation": False}, {"include_usage": None}])
def test_the_option_joins_the_apps_other_options(options):
    changed = with_usage(json.dumps({"a": "é", "stream_options": options}).encode())
    assert json.loads(changed) == {"a": "é", "stream_options": {**(options or {}), "include_usage": True}}


def test_a_choice_that_the_encoder_has_added_stands():
    made_from = {"prompt": "x" * 100_000}
    assert with_usage(json.dumps(made_from | {"stream_options": {"include_usage": False}}).encode(), made_from) is None


@pytest.mark.parametrize(
    "body",
    [
        *(b"", b"{}", b"[{}]", b'{"a":1', b'["stream_options"]', '{"a":1}'.encode("utf-16")),
        *(b'{"stream_options":7}', b'{"stream_options":{"include_usage":false}}', b'{"stream_options":{},"a":1e999}'),
    ],
)
def test_a_body_that_cannot_be_changed_safely_is_not(body):
    assert with_usage(body) is None


@settings(derandomize=True, deadline=None, database=None)
@given(points=st.lists(st.integers(0, 2000), max_size=20), newline=st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_only_the_usage_frame_is_removed_however_the_body_is_cut(points, newline):
    before, after = b"\n: hi\n\n" + b"".join(TOKENS) + STOP + b"\n", DONE + b"data: unfinished"
    decoded = decode(cut((before + USAGE + after).replace(b"\n", newline), points), hide_usage=True)
    assert decoded.forwarded == (before + after).replace(b"\n", newline)
    assert decoded.counts[:2] == (32, 3)


@pytest.mark.parametrize("before", [TOKENS, [*TOKENS, STOP]], ids=["answering", "finished"])
@pytest.mark.parametrize(
    ("payload", "stays"),
    [
        ({"choices": [], "usage": COUNTS, "timings": {"predicted_ms": 5}}, False),
        ({"usage": COUNTS}, False),
        ({"choices": [], "prompt_filter_results": [], "usage": None}, True),
        ({"choices": [{"index": 0, "delta": {}}], "usage": COUNTS}, True),
        ({"choices": [], "usage": COUNTS, "error": {"code": 500}}, True),
    ],
    ids=["llama.cpp", "no choices", "Azure's filter", "LiteLLM", "error"],
)
def test_which_frames_are_hidden(before, payload, stays):
    assert decode([*before, sse(payload)], hide_usage=True).forwarded == b"".join(before) + sse(payload) * stays


def test_whole_frames_are_handed_on_at_once_and_not_copied():
    decoder = decoder_for(hide_usage=True)
    for data in (b": hi\n\n", *TOKENS, TOKENS[0] * 2, STOP, DONE):
        decoder.feed(data)
        assert decoder.forward is None


def test_half_a_frame_is_held_only_until_the_rest_comes():
    decoder, forwards = decoder_for(hide_usage=True), []
    for data in (TOKENS[0] + TOKENS[1][:9], TOKENS[1][9:], TOKENS[2]):
        decoder.feed(data)
        forwards.append(decoder.forward)
    assert forwards == [TOKENS[0], TOKENS[1], None]


@pytest.mark.parametrize("body", [b' \n{"usage":{"prompt_tokens":1}}', b"<html>Sign in first</html>", b"no"])
def test_a_body_that_is_no_stream_passes_through(body):
    assert decode(in_pieces(body, 1), content_type="application/json", hide_usage=True).forwarded == body


def test_a_bug_in_a_format_loses_none_of_the_apps_bytes():
    decoder = decoder_for(hide_usage=True)
    decoder._format = dataclasses.replace(decoder._format, frame=lambda *_: 1 / 0)
    decoder.feed(TOKENS[0][:9])
    decoder.feed(TOKENS[0][9:] + TOKENS[1][:9])
    assert (decoder.forward, decoder.owed) == (TOKENS[0], [TOKENS[1][:9]])
    decoder.close()
    assert decoder.forward == TOKENS[1][:9]
    assert decoder.reply.unreadable and isinstance(decoder.fault, ZeroDivisionError)
