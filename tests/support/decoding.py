"""Runs a body through a decoder, as a tap would."""

import dataclasses
import json
from itertools import pairwise
from typing import NamedTuple

from tokenpace._core.reply import Reply
from tokenpace._wire.routes import match

SSE = "text/event-stream"
CHAT_PATH = "/v1/chat/completions"
CHAT_BODY = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}


class Decoded(NamedTuple):
    reply: Reply
    streamed: bool
    statuses: list
    """One for each read, and last the one from `close`."""
    forwarded: bytes
    answer_at: int | None
    """How many bytes had been fed when the answer began."""

    @property
    def result(self):
        """All that must not depend on how the body was cut."""
        return dataclasses.asdict(self.reply), *self[1:4:2]

    @property
    def counts(self):
        reply = self.reply
        return reply.input_tokens, reply.output_tokens, reply.cached_tokens, reply.reasoning_tokens


def decoder_for(path=CHAT_PATH, body=CHAT_BODY, content_type=SSE, hide_usage=False):
    route = match(path)
    return route.decoder(route.describe(path, json.dumps(body).encode()), content_type, hide_usage)


def decode(reads, path=CHAT_PATH, body=CHAT_BODY, content_type=SSE, hide_usage=False):
    decoder = decoder_for(path, body, content_type, hide_usage)
    statuses, forwarded, fed, answer_at = [], [], 0, None
    for data in [*reads, None]:
        statuses.append(decoder.close() if data is None else decoder.feed(data))
        assert hide_usage or decoder.forward is None
        forwarded.append((data or b"") if decoder.forward is None else decoder.forward)
        fed += len(data or b"")
        if answer_at is None and decoder.reply.first_answer:
            answer_at = fed
    assert decoder.fault is None
    return Decoded(decoder.reply, decoder.streamed, statuses, b"".join(forwarded), answer_at)


def cut(data, points):
    edges = [0, *sorted(point % (len(data) + 1) for point in points), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]


def in_pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]
