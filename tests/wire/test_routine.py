"""Routine frames are counted in runs, and the result is that of parsing every one."""

import json
import os
from pathlib import Path
from random import Random
from unittest import mock

import pytest
from support import sockets
from support.decoding import cut, decode, decoder_for, every_frame_parsed
from support.formats import FORMATS, aws, line, sse, typed

from tokenpace._core.reply import Content
from tokenpace._wire import routine
from tokenpace._wire.framing import Lines
from tokenpace._wire.sockets import realtime, responses
from tokenpace._wire.tally import Tally

WORDS = [
    *("word ", "a", " ", "\n", "\xe9", "\U0001f600", "\\", '"', "", "}", "error", "assistant", "text_delta"),
    *("<", "<think>", "</think>", "think>", "</", '","finish_reason":"stop', '"content":"x"'),
]


def chat(beside=None, **delta):
    return sse({"id": "c1", "choices": [{"index": 0, "delta": delta, "finish_reason": None}], **(beside or {})})


def claude(kind, padding="", **fields):
    event = typed({"type": "content_block_delta", "index": 0, "delta": {"type": kind, **fields}})
    return event.replace(b"}\n\n", padding.encode() + b"}\n\n")


def response(kind, word, number):
    return typed(
        {"type": f"response.{kind}.delta", "delta": word, "sequence_number": number, "obfuscation": "x" * (number % 7)}
    )


def gemini(word, number, **part):
    usage = {"promptTokenCount": 9, "candidatesTokenCount": number, "totalTokenCount": 9 + number}
    return sse({"candidates": [{"content": {"parts": [{"text": word, **part}]}}], "usageMetadata": usage})


def usage(number):
    return {"usage": {"prompt_tokens": 9, "completion_tokens": number, "total_tokens": 9 + number}}


def converse(number, **delta):
    return aws("contentBlockDelta", {"contentBlockIndex": 0, "delta": delta, "p": "abcdefg"[: number % 7]})


KINDS = {
    "openai-chat": [
        lambda word, n: chat({"created": 1000 + n // 9, "obfuscation": "x" * (n % 7)}, content=word),
        lambda word, n: chat(content=None, reasoning_content=word),
        lambda word, n: chat(content="", reasoning=word, reasoning_details=[{"type": "reasoning.text", "text": word}]),
        lambda word, n: chat(tool_calls=[{"index": 0, "function": {"arguments": word}}]),
        lambda word, n: chat(usage(n), content=word),
        lambda word, n: b"data: " + json.dumps({"choices": [{"delta": {"content": word}}]}).encode() + b"\r\n\r\n",
    ],
    "anthropic": [
        lambda word, n: claude("text_delta", " " * (n % 7), text=word),
        lambda word, n: claude("thinking_delta", thinking=word),
        lambda word, n: claude("input_json_delta", partial_json=word),
    ],
    "openai-responses": [
        lambda word, n, kind=kind: response(kind, word, n)
        for kind in ("output_text", "reasoning_text", "reasoning_summary_text", "function_call_arguments")
    ],
    "gemini": [gemini, lambda word, n: gemini(word, n, thought=True)],
    "ollama-chat": [
        lambda word, n: line({"created_at": f"t{n}", "message": {"content": "", "thinking": word}, "done": False})
    ],
    "bedrock-converse": [
        lambda word, n: converse(n, reasoningContent={"text": word}),
        lambda word, n: converse(n, toolUse={"input": word}),
    ],
    "tgi": [lambda word, n: sse({"index": n, "token": {"id": 7 * n, "text": word, "logprob": -1 / n}})],
    "llama.cpp": [lambda word, n: sse({"content": word, "tokens": [n], "stop": False, "tokens_predicted": n})],
}
"""Routine frames as providers write them, from a text and a serial number."""


def kinds(name):
    return [*KINDS.get(name, ()), lambda word, n: FORMATS[name].frames(n, 9, word=word)[1][-1]]


def read(name, reads):
    format = FORMATS[name]
    return decode(reads, format.path, format.body, format.content_type)


@pytest.mark.parametrize("name", FORMATS)
def test_counting_in_runs_gives_what_parsing_every_frame_does(name):
    for seed in range(30):
        random = Random(seed)
        frames, _, closing = FORMATS[name].frames(0, 9)
        for number in range(1, 25):
            if number == 1 or random.random() < 0.15:
                kind = random.choice(kinds(name))
            frame = bytearray(kind(random.choice(WORDS) if random.random() < 0.4 else "word ", number))
            if random.random() < 0.04:
                frame[random.randrange(len(frame))] = random.choice(b'"\\{}, 0x\xff\n\r')
            frames.append(bytes(frame))
        body = b"".join(frames + closing * random.randint(0, 1))
        with every_frame_parsed():
            expected = read(name, [body]).result
        assert read(name, cut(body, random.sample(range(10_000), 3))).result == expected, seed


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "sglang"])
def test_a_batch_of_routine_frames_is_a_run_of_which_only_the_edges_are_parsed(name):
    for kind in kinds(name):
        body = b"".join(FORMATS[name].frames(0, 9)[0] + [kind("w\xf6rd\n"[: 1 + n % 5], n) for n in range(1, 41)])
        with mock.patch.object(Tally, "end_frame", autospec=True, side_effect=Tally.end_frame) as parsed:
            frames = [frame for frame in read(name, [body]).by_read[0] if frame.content]
        assert [frame.count for frame in frames] in ([1, 1, 38], [1, 1, 37, 1])
        assert sum(frame.size for frame in frames) == 120 and parsed.call_count <= 5


@pytest.mark.parametrize("name", KINDS)
def test_a_quick_look_passes_one_more_of_a_kind_and_no_other_content(name):
    format = FORMATS[name]
    for kind in KINDS[name]:
        decoder = decoder_for(format.path, format.body, format.content_type)
        content = decoder.feed(b"".join([*format.frames(0, 9)[0], kind("word", 1)]))[-1].content
        may_differ = decoder.news_test(has_answer=False)
        assert not may_differ(kind("other", 2))
        assert all(map(may_differ, (kind("</think>a", 2), kind("a", 2) * 2, kind("a", 2)[:-9])))
        for other in (each("word", 2) for each in kinds(name)):
            assert may_differ(other) or decoder.feed(other)[0].content == content


@pytest.mark.parametrize("name", [name for name in KINDS if name != "bedrock-converse"])
def test_a_batch_of_routine_lines_is_not_framed(name):
    format = FORMATS[name]
    for kind in KINDS[name]:
        decoder = decoder_for(format.path, format.body, format.content_type)
        decoder.feed(b"".join([*format.frames(0, 9)[0], kind("word", 1)]))
        with mock.patch.object(Lines, "split", autospec=True, side_effect=Lines.split) as split:
            frames = decoder.feed(b"".join(kind("word", n) for n in range(2, 42)))
        assert sum(frame.count for frame in frames) == 40
        assert sum(call.args[1].count(b"}\n") + call.args[1].count(b"}\r") for call in split.call_args_list) <= 2


def test_a_closing_tag_is_seen_though_its_bracket_is_escaped():
    thought, closing = chat(content="word "), chat(content="</think>a").replace(b"<", rb"\u003c")
    decoder = decoder_for()
    decoder.feed(chat(content="<think>") + thought * 3)
    may_differ = decoder.news_test(has_answer=False)
    assert may_differ(closing) and not may_differ(thought)
    assert [frame.content for frame in decoder.feed(thought + closing)] == [Content.REASONING, Content.TEXT]


def test_no_read_that_completes_an_error_passes_for_routine():
    decoder, thought = decoder_for(), chat(reasoning_content="word ")
    decoder.feed(thought * 3)
    assert decoder.news_test(has_answer=False)(b"event: error\ndata: Overloaded\n\n" + thought)
    decoder.feed(chat(content="word ") + b'data: {"error":{"mess')
    assert decoder.news_test(has_answer=True) is None


def test_a_change_that_keeps_a_frames_length_is_parsed():
    decoded = decode([chat({"model": "a"}, content="word ") * 5 + chat({"model": "b"}, content="word ")])
    assert decoded.reply.model == "b"


def test_no_pattern_is_compiled_for_a_further_call_or_for_frames_that_all_differ():
    routine._compile_layout.cache_clear()
    for number in range(10):
        decode([chat({"id": f"c{number}"}, content="word ") * 5])
    different = [chat({"token": "x" * length}, content="word ") for length in range(20)]
    decode([*different[:10], b"".join(different[10:])])
    assert routine._compile_layout.cache_info().misses == 1


def test_a_frame_for_each_token_is_tgis_count_though_few_were_parsed():
    frames = [KINDS["tgi"][0]("word ", n) for n in range(1, 41)]
    last = sse({"token": {"text": "</s>", "special": True}, "generated_text": "", "details": None})
    assert read("tgi", [b"".join([*frames, last])]).reply.output_tokens == 41


@pytest.mark.parametrize("keep_alive", [b": ping\n\n", b"\n", typed({"type": "ping"})])
def test_a_keep_alive_ends_a_run_as_it_may_fill_a_pause(keep_alive):
    word = chat(content="word ")
    frames = decode([word * 5 + keep_alive + word * 5]).by_read[0]
    assert [(frame.content, frame.count) for frame in frames] == [(Content.TEXT, count) for count in (1, 1, 3, 1, 4)]


# Over WebSockets

SOCKETS = Path(os.environ.get("SOCKETS", Path(__file__).parents[3] / "shared" / "sockets"))
DELTAS = {
    sockets.RESPONSES: lambda word, n: sockets.event("response.output_text.delta", delta=word, sequence_number=n),
    sockets.REALTIME: lambda word, n: sockets.event("response.output_text.delta", event_id=f"e{n}", delta=word),
    sockets.GEMINI: lambda word, n: sockets.content(modelTurn={"parts": [{"text": word}]}),
}


def assert_same_calls(url, timeline):
    with every_frame_parsed():
        expected = sockets.replay(url, timeline, in_order=False)
    assert sockets.replay(url, timeline, in_order=False) == expected


@pytest.mark.parametrize("recording", sorted(SOCKETS.glob("*.jsonl")), ids=lambda path: path.stem)
def test_a_recorded_conversation_gives_what_parsing_every_message_does(recording):
    case, *messages = map(json.loads, recording.read_text().splitlines())
    assert_same_calls(case["path"], [(index / 64, way, message) for index, (way, message) in enumerate(messages)])


@pytest.mark.parametrize("url", DELTAS, ids=["responses", "realtime", "gemini"])
def test_any_conversation_gives_what_parsing_every_message_does(url):
    (asks, make), (theirs, ours) = sockets.EXAMPLES[url], sockets.MESSAGES[url][::-1]
    for seed in range(40):
        random, at = Random(seed), 0.0
        first, *_, last = (message for _, message in make(0, 1))
        timeline = sockets.sent(at, *asks) + sockets.got(at, first)
        for number in range(80):
            at += random.choice([1, 1, 1, 2, 40 if number % 9 == 0 else 1]) / 64
            if (chance := random.random()) < 0.03:
                timeline += random.choice(
                    [sockets.sent(at, random.choice(ours)), sockets.got(at, random.choice(theirs))]
                )
            else:
                timeline += sockets.got(at, DELTAS[url](random.choice(WORDS) if chance < 0.3 else "word ", number))
        assert_same_calls(url, timeline + sockets.got(at, last) * random.randint(0, 1))


@pytest.mark.parametrize(("url", "module"), [(sockets.RESPONSES, responses), (sockets.REALTIME, realtime)])
def test_routine_messages_are_not_parsed(url, module):
    asks, make = sockets.EXAMPLES[url]
    words = [line for n in range(100) for line in sockets.got(1 + n / 64, DELTAS[url]("word ", n))]
    with mock.patch.object(module, "parse", wraps=module.parse) as parse:
        (call,) = sockets.replay(url, sockets.sent(0, *asks), sockets.came(make(0, 1)[:1]), words)
    assert parse.call_count == 3 and call["longest_pause"] == 1 / 64
