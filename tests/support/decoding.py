"""Runs a body through a decoder, as an adapter would."""

import dataclasses
import json
from itertools import pairwise
from typing import NamedTuple
from unittest import mock

from tokenpace._core.bounds import exactly
from tokenpace._core.call import Call
from tokenpace._core.reply import Content, Reply
from tokenpace._wire.routes import match
from tokenpace._wire.routine import Routine
from tokenpace._wire.usage import UsageFilter

SSE = "text/event-stream"
CHAT_PATH = "/v1/chat/completions"
CHAT_BODY = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}


def singles(frame):
    return [frame] if frame.count == 1 else [single for half in frame.halves() for single in singles(half)]


class Decoded(NamedTuple):
    reply: Reply
    by_read: list
    """The frames of each read, and last those from `close`."""

    @property
    def frames(self):
        """With each run taken apart."""
        return [single for frames in self.by_read for frame in frames for single in singles(frame)]

    @property
    def contents(self):
        return [frame.content for frame in self.frames]

    @property
    def token_at(self):
        return next((frame.end for frame in self.frames if frame.content), None)

    @property
    def answer_at(self):
        return next((frame.end for frame in self.frames if frame.content > Content.REASONING), None)

    @property
    def result(self):
        """All that must not depend on how the body was cut."""
        return dataclasses.asdict(self.reply), self.frames

    @property
    def counts(self):
        reply = self.reply
        return reply.input_tokens, reply.output_tokens, reply.cached_tokens, reply.reasoning_tokens


def describe(path, body, method="POST", headers=None):
    route = match(path, method)
    return route and route.describe(path, json.dumps(body).encode() if isinstance(body, dict) else body, headers or {})


def decoder_for(path=CHAT_PATH, body=CHAT_BODY, content_type=SSE, method="POST"):
    """In place of a content type, this also takes all of the response's headers."""
    headers = content_type if isinstance(content_type, dict) else {"content-type": content_type}
    return match(path, method).decoder(describe(path, body, method), headers)


def decode(reads, path=CHAT_PATH, body=CHAT_BODY, content_type=SSE, method="POST"):
    decoder = decoder_for(path, body, content_type, method)
    return Decoded(decoder.reply, [*map(decoder.feed, reads), decoder.close()])


def every_frame_parsed():
    """A block in which no frame counts as routine."""
    return mock.patch.object(Routine, "after", return_value=None)


def replay(timeline, path=CHAT_PATH, body=CHAT_BODY, content_type=SSE, method="POST", exhausted=True):
    """The attributes of a call that is sent at 0, and whose reply arrives and is read as these (seconds, bytes)."""
    decoder, call = decoder_for(path, body, content_type, method), Call(describe(path, body, method), 0)
    call.dispatched(0, start_known=not call.request.resumes)
    call.responded(decoder.reply)
    end = timeline[-1][0]
    for at, data in [*timeline, (end, None)]:
        for frame in decoder.close() if data is None else decoder.feed(data):
            call.arrived(frame, exactly(at))
            call.read(frame.content, at)
    call.attempt_ended(exactly(end), exhausted=exhausted)
    return call.ended(end).attributes


def filtered(reads):
    """What an app gets of these reads when the usage frame is hidden."""
    usage = UsageFilter()
    return b"".join([*map(usage.feed, reads), usage.close()])


def cut(data, points):
    edges = [0, *sorted(point % (len(data) + 1) for point in points), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]


def in_pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]
