"""Every wire format is timed by one rule, through each HTTP stack."""

import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.apps import Withheld, as_promised, assert_not_withheld, exactly, post, three_stacks
from support.formats import FORMATS
from support.provider import Frame, Reply, document, spread

import tokenpace

TOKENS = 12


def play_all(provider, seen, client, script, pace=lambda index: 0):
    """Runs the formats side by side, as a matrix of them in turn would take minutes."""

    def one(name):
        path, body, reply = script(FORMATS[name])
        play = provider.play(reply)
        with tokenpace.labels(format=name):
            assert post(client, play.url + path, body, pace) == b"".join(frame.data for frame in reply.frames)
        return play.last

    served = {}
    with ThreadPoolExecutor(len(FORMATS)) as threads:
        for name in FORMATS:
            served[name] = threads.submit(one, name)
            time.sleep(0.06)  # Setting a client up holds the GIL, and all at once would make a busy process.
    served = {name: future.result() for name, future in served.items()}
    return [(call, served[call["format"]]) for call in seen.calls(len(FORMATS))]


def schedule(wire):
    opening, tokens, closing = wire.frames(TOKENS, 30)
    frames = [Frame(0.05, data) for data in opening]
    frames += [Frame(at, data, "answer") for at, data in zip(spread(0.75, 0.55, TOKENS), tokens, strict=True)]
    return wire.path, wire.body, Reply(frames + [Frame(1.3, data) for data in closing], content_type=wire.content_type)


@pytest.fixture
def seen(backend):
    return backend.instrument(request_usage=False)


@pytest.mark.clocked
@three_stacks
@pytest.mark.parametrize("pause", [0, 0.12], ids=["quick app", "slow app"])
def test_one_schedule_gives_the_same_figures_in_every_format(provider, seen, client, pause):
    if pause and sys.platform != "linux":
        pytest.skip("only Linux stamps arrivals")
    for call, served in play_all(provider, seen, client, schedule, lambda index: pause):
        assert_not_withheld(call)
        assert (call["outcome"], call.get("withheld")) == ("ok", None), call
        assert (call["usage.input_tokens"], call["usage.output_tokens"]) == (30, TOKENS), call
        assert call["time_to_first_token"] == exactly(served.first_token), call
        assert call["generation_time"] == exactly(served.generation), call
        # If the server was late with its first token, the second came in the same flight.
        assert round(call["decode_speed"] * call["generation_time"], 6) in (TOKENS - 1, TOKENS - 2), call


@three_stacks
def test_each_formats_error_in_the_stream_is_an_error(provider, seen, client):
    def failing(wire):
        opening, tokens, _ = wire.frames(2, 30)
        frames = [Frame(0, data) for data in (*opening, *tokens, wire.error_frame)]
        return wire.path, wire.body, Reply(frames, content_type=wire.content_type)

    for call, _ in play_all(provider, seen, client, failing):
        assert call["outcome"] == "error" and call["error.type"] != "incomplete_stream", call


@three_stacks
def test_each_formats_whole_reply_is_counted(provider, seen, client):
    def whole(wire):
        path, body, reply = wire.whole(TOKENS, 30)
        return path, body, document(reply)

    for call, _ in play_all(provider, seen, client, whole):
        assert (call["outcome"], call["withheld"], call["usage.output_tokens"]) == ("ok", "not_streamed", TOKENS), call


@pytest.mark.clocked
@three_stacks
@pytest.mark.parametrize("late", [0, 0.9], ids=["quick app", "late app"])
def test_speech_is_timed_from_its_first_sound_and_shows_its_stall(provider, seen, client, late):
    """A fifth of a second of sound comes after the header, and the next only after half a second."""
    if late and sys.platform != "linux":
        pytest.skip("only Linux stamps arrivals")
    header = b"RIFF\xff\xff\xff\xffWAVEfmt " + struct.pack("<IHHIIHH", 16, 1, 1, 24_000, 48_000, 2, 16)
    header += b"LIST\4\0\0\0INFOdata\xff\xff\xff\xff"
    frames = [Frame(0, header), *(Frame(at, bytes(9600), "answer") for at in (0.2, 0.7))]
    play = provider.play(Reply(frames, content_type="audio/wav"))
    post(client, play.url + "/v1/audio/speech", {"model": "m", "input": "Hi"}, lambda index: 0 if index else late)
    call, stall = seen.call(), play.last.generation
    if missing := {"time_to_first_audio", "longest_pause", "audio_gap", "audio_speed"} - call.keys():
        raise Withheld(missing)
    assert (call["time_to_first_audio"], call["longest_pause"]) == (
        as_promised(play.last.first_token),
        as_promised(stall),
    )
    assert (call["audio_gap"], 0.2 / call["audio_speed"]) == (as_promised(stall - 0.2), pytest.approx(stall, rel=0.15))
