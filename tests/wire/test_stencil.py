"""A frame that fits a stencil is skipped unread, so only the model's own text may differ."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.decoding import decoder_for
from support.formats import sse

from tokenpace._wire import stencil
from tokenpace._wire.formats.openai_chat import FORMAT

TEXTS = st.text(st.sampled_from('ab "\\\n,:{}é'), max_size=8)
seeded = settings(derandomize=True, deadline=None, max_examples=300)


def frame(content="a", finish=None, **rest):
    return sse({"id": "x", "choices": [{"delta": {"content": content}, "finish_reason": finish}], **rest})


def fits(data, like):
    return stencil.cut(like, FORMAT.free_text).fits(data)


@seeded
@given(TEXTS, TEXTS, TEXTS)
def test_any_text_fits(first, second, padding):
    assert fits(frame(second), like=frame(first))
    assert fits(frame(second, obfuscation=padding), like=frame(first, obfuscation="Qz"))


@pytest.mark.parametrize("rest", [{}, {"obfuscation": "Qz"}], ids=["one hole", "two holes"])
@pytest.mark.parametrize("other", [{"finish": "stop"}, {"usage": {"completion_tokens": 3}}, {"error": "no"}], ids=str)
def test_a_frame_with_news_does_not_fit(other, rest):
    assert not fits(frame(**other, **rest), like=frame(**rest))


@pytest.mark.parametrize(
    "data", [b"", frame() * 2, frame()[:-1], frame()[1:], frame("\0").replace(b"\\u0000", b"\n\n")]
)
def test_only_one_whole_frame_fits(data):
    assert not fits(data, like=frame())


@seeded
@given(st.lists(st.sampled_from(['"', "\\", "\\\\", "a", '","error":"']), max_size=6).map("".join))
def test_nothing_in_a_hole_can_add_a_field(text):
    like = frame("HOLE", obfuscation="HOLE")
    if fits(data := like.replace(b"HOLE", text.encode()), like):
        try:
            payload = json.loads(data.removeprefix(b"data:"))
        except ValueError:
            return
        assert "error" not in payload and list(payload["choices"][0]["delta"]) == ["content"]


def test_the_decoder_follows_frames_that_change_their_shape():
    decoder = decoder_for()
    for created in (1, 2):
        for _ in range(20):
            if not decoder.is_routine(frame(created=created)):
                decoder.feed(frame(created=created))
        assert decoder.is_routine(frame("other", created=created))


@pytest.mark.parametrize("then", [frame()[:20], frame(finish="stop")], ids=["half a frame", "the finish"])
def test_nothing_is_routine_after(then):
    decoder = decoder_for()
    for data in (frame(), frame(), then):
        decoder.feed(data)
    assert not decoder.is_routine(frame())


def test_the_first_answer_after_reasoning_is_never_routine():
    decoder = decoder_for()

    def thinking(content):
        return sse({"choices": [{"delta": {"content": content, "reasoning_content": "hm"}}]})

    for _ in range(3):
        decoder.feed(thinking(""))
    assert decoder.is_routine(thinking("")) and not decoder.is_routine(thinking("a"))


def test_the_stencil_outlasts_a_frame_that_came_in_two_reads():
    decoder = decoder_for()
    for data in (frame(), frame(), frame()[:20], frame()[20:]):
        decoder.feed(data)
    assert decoder.is_routine(frame("other")) and not decoder.is_routine(frame(finish="stop"))
