"""Replies recorded from real providers. They are not part of the repository, so these tests skip without them."""

import json
import os
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.decoding import decode, every_frame_parsed, in_pieces

STREAMS = Path(os.environ.get("STREAMS", Path(__file__).parents[3] / "shared" / "streams"))
CASES = {path.parent.name: json.loads(path.read_text()) for path in sorted(STREAMS.glob("*/case.json"))}

recordings = pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["status"] == 200])


def replay(name, size):
    case, body = CASES[name], (STREAMS / name / "body.bin").read_bytes()
    path = urlsplit(case["request"]["url"]).path
    return decode(in_pieces(body, size), path, case["request"]["body"], case["content_type"])


@recordings
def test_a_recording_gives_the_expected_reply(name):
    expect, decoded = CASES[name]["expect"], replay(name, 1)
    reply = decoded.reply
    assert reply.streamed == CASES[name]["streaming"]
    assert not reply.unreadable
    assert (reply.error is not None) == expect["error"]
    assert reply.finished or expect["error"]
    body = (STREAMS / name / "body.bin").read_bytes()
    for found, expected in (
        (decoded.token_at, expect["first_token_end"]),
        (decoded.answer_at, expect["first_answer_end"]),
    ):
        # A frame ends with its `data:` line, and the recording's offset after any other lines of that frame.
        assert found == expected or (found < expected and b"data:" not in body[found:expected])
    assert (reply.input_tokens, reply.output_tokens) == (expect["input_tokens"], expect["output_tokens"])
    assert (reply.cached_tokens or 0) == (expect["cached_tokens"] or 0)
    assert (reply.reasoning_tokens or 0) == (expect["reasoning_tokens"] or 0)
    assert (reply.model, reply.served_by) == (expect["response_model"], expect["serving_provider"])


@recordings
def test_a_recording_in_pieces_of_any_size_reads_as_if_every_frame_were_parsed(name):
    with every_frame_parsed():
        whole = replay(name, 10**9).result
    assert all(replay(name, size).result == whole for size in (7, 300, 4096, 10**9))
