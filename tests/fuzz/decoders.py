"""Fuzzes the routes, framings, formats and WebSockets: `python tests/fuzz/decoders.py [SECONDS] [libFuzzer flags]`.

Needs atheris. An input that fails is saved under ~/.cache/tokenpace/fuzz; its path in place of SECONDS replays it.
"""

import contextlib
import json
import math
import os
import random
import re
import sys
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["tokenpace"]):
    from support.decoding import decode, every_frame_parsed, filtered, in_pieces
    from support.formats import FORMATS, SSE, aws, chunk, dumps, line, sse
    from support.sockets import MESSAGES, RECEIVED, SENT, replay

    from tokenpace._wire import operations
    from tokenpace._wire.compression import inflater
    from tokenpace._wire.framing import AwsEventStream
    from tokenpace._wire.routes import ROUTES, match
    from tokenpace._wire.sockets import gemini_live, realtime, responses
    from tokenpace._wire.sockets.framing import MessageEnds
    from tokenpace._wire.usage import with_usage

MODULES = [sys.modules[format.frame.__module__] for route in ROUTES for format in route.formats]
MODULES += [operations, gemini_live, realtime, responses]

KINDS = list(FORMATS.values())
OPERATIONS = {
    "/v1/embeddings": {"model": "m", "input": "Hi"},
    "/v1/rerank": {"query": "Hi", "documents": []},
    "/v1/audio/speech": {"input": "Hi"},
    "/v1/audio/transcriptions": {},
}
HOME = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "tokenpace" / "fuzz"
# Changing bytes rarely leaves valid JSON, so half of the inputs build JSON from the words that the formats look for.
WORDS = sorted({word for module in MODULES for word in re.findall(r'"([\w.-]+)"', Path(module.__file__).read_text())})
LEAVES = [None, True, False, 0, 1, -1, 7, 2.5, 1e308, 10**40, "", "a", "[DONE]", [], {}]


def scrambled(value, chance):
    """`value`, with a few of its parts replaced and a few added."""
    if chance.random() < 0.08:
        value = chance.choice([chance.choice(LEAVES), chance.choice(WORDS), [value], {chance.choice(WORDS): value}])
    if isinstance(value, list):
        return [scrambled(item, chance) for item in value]
    if isinstance(value, dict):
        extra = {chance.choice(WORDS): chance.choice([*LEAVES, value]) for _ in range(chance.randrange(3))}
        return {key: scrambled(item, chance) for key, item in value.items()} | extra
    return value


def scrambled_frame(format, frame, chance):
    name = ""
    if frame.startswith(b"\0"):
        name, frame, _ = AwsEventStream().split(frame)[0]
    if b"{" not in frame:
        return frame
    payload = scrambled(json.loads(frame[frame.index(b"{") : frame.rindex(b"}") + 1]), chance)
    if "/model/" in format.path:
        return aws(name, payload) if name else chunk(payload)
    if "/endpoints/" in format.path:
        return aws("PayloadPart", line(payload))
    return sse(payload) if format.content_type == SSE else line(payload)


def check_filter(body, size):
    whole, split = filtered([body]), filtered(in_pieces(body, size))
    assert whole.count(b"data:") == split.count(b"data:")
    assert whole == split == body or (b"usage" in body and len(whole) <= len(split) < len(body))


def check_operations(body, size):
    for path, request in OPERATIONS.items():
        for content_type in ("application/json", SSE):
            check_reply(path, request, content_type, body, size)
    audio = decode(in_pieces(body, size), "/v1/audio/speech", OPERATIONS["/v1/audio/speech"], "audio/wav")
    assert sum(frame.size for frame in audio.frames) <= len(body)


def check_reply(path, request, content_type, body, size):
    whole, split = (decode(reads, path, request, content_type) for reads in ([body], in_pieces(body, size)))
    with every_frame_parsed():
        assert whole.result == split.result == decode([body], path, request, content_type).result
    ends = [frame.end for frame in whole.frames]
    assert ends == sorted(ends) and all(end <= len(body) for end in ends)
    assert all(bool(frame.content) == (frame.size > 0) for frame in whole.frames)
    assert all(count is None or (type(count) is int and count >= 0) for count in whole.counts)
    reply = whole.reply
    for text in (
        reply.model,
        reply.id,
        reply.served_by,
        reply.error,
        reply.service_tier,
        *reply.finish_reasons,
        *reply.tool_calls,
    ):
        assert text is None or (0 < len(text) <= 256 and text.isprintable())


def check_request(format, body):
    for path in (format.path, *OPERATIONS):
        match(path).describe(path, body, {"content-type": "multipart/form-data"})
    with_usage(body)
    for encoding in ("gzip", "deflate"):
        with contextlib.suppress(ValueError):
            inflater(encoding)(body)


def check_message_ends(body, size):
    whole, split = MessageEnds(), MessageEnds()
    ends = whole.feed(stream := b"HTTP/1.1 101\r\n\r\n" + body)
    assert ends == [end for piece in in_pieces(stream, size) for end in split.feed(piece)]
    assert (whole.closed, whole.close_code) == (split.closed, split.close_code)
    assert ends == sorted(set(ends)) and all(end <= len(stream) for end in ends)


def check_conversation(url, body, chance):
    """Each byte picks a message, which is scrambled if the byte's top bit is set. `replay` checks the events' order."""
    asks, answers = MESSAGES[url]
    lines = [(SENT, each) for each in asks] + [(RECEIVED, each) for each in answers]
    lines += [(way, body.decode(errors="replace")) for way in (SENT, RECEIVED)]
    timeline = []
    for at, byte in enumerate(body[:40]):
        way, message = lines[byte % 128 % len(lines)]
        timeline.append((at / 4, way, scrambled(message, chance) if byte >= 128 else message))
    for call in replay(url, timeline):
        assert call["trigger"] or "time_to_first_token" not in call
        for value in call.values():
            assert not isinstance(value, (int, float)) or 0 <= value < math.inf
            assert not isinstance(value, str) or (len(value) <= 256 and value.isprintable())


def one_input(data):
    if len(data) < 3:
        return
    if data[2] & 8:
        check_message_ends(data[3:], data[1] + 1)
        check_conversation(list(MESSAGES)[data[0] % len(MESSAGES)], data[3:], random.Random(data))
        return
    format, size, mode, body = KINDS[data[0] % len(KINDS)], data[1] + 1, data[2], data[3:]
    call = format.path, format.body, format.content_type
    if mode & 2:
        chance = random.Random(data)
        check_request(format, dumps(scrambled(format.body, chance)))
        check_reply(*call, dumps(scrambled(json.loads(format.whole(2, 9)[2]), chance)), size)
        body = b"".join(scrambled_frame(format, frame, chance) for part in format.frames(3, 9) for frame in part)
    else:
        check_request(format, body)
    check_reply(*call, body, size)
    if mode & 1:
        check_filter(body, size)
    if mode & 4:
        check_operations(body, size)


def write_seeds(corpus):
    corpus.mkdir(parents=True, exist_ok=True)
    for index, format in enumerate(KINDS):
        opening, tokens, closing = format.frames(3, 9)
        endings = [b"".join(opening + tokens + last) for last in (closing, [format.error_frame])]
        for number, body in enumerate([*endings, format.whole(3, 9)[2], dumps(format.body)]):
            (corpus / f"seed-{index}-{number}").write_bytes(bytes([index, 6, 5]) + body)
        (corpus / f"seed-{index}-scrambled").write_bytes(bytes([index, 99, 3, 0]))
    for index, magic in enumerate(
        (b"RIFF", b"ID3", b"OggS", b"fLaC", b"\x1a\x45\xdf\xa3", b"\0\0\0\x10ftyp", b"\xff\xf3")
    ):
        (corpus / f"seed-audio-{index}").write_bytes(bytes([0, 6, 4]) + magic + bytes(40))
    for index in range(len(MESSAGES)):
        (corpus / f"seed-socket-{index}").write_bytes(bytes([index, 6, 8, *range(14), *range(128, 142)]))


def main():
    first, *flags = sys.argv[1:] or ["60"]
    if first.isdigit():
        write_seeds(HOME / "corpus")
        flags += [f"-max_total_time={first}", "-timeout=20", f"-artifact_prefix={HOME}/", str(HOME / "corpus")]
    else:
        flags.append(first)
    atheris.Setup([sys.argv[0], *flags], one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
