"""Chat completions, as OpenAI and the compatible servers send them."""

import pytest
from support.decoding import CHAT_BODY, decode, decoder_for
from support.formats import sse

from tokenpace._core.reply import Content

USAGE = {"prompt_tokens": 10, "completion_tokens": 20, "total_tokens": 30}
CLOSED = (
    *("us.anthropic.claude-opus-4-5-v1:0", "claude-4-sonnet", "claude-sonnet-4@20250514", "databricks-claude-opus-4-1"),
    *(
        "gpt-5.2",
        "azure/o4-mini",
        "models/gemini-flash-latest",
        "global.amazon.nova-2-lite-v1:0",
        "x-ai/grok-code-fast-1",
    ),
    "application-inference-profile/x",
)
OPEN = (
    *("Qwen3.5-27B-Claude-4.6-Opus-Distilled", "someone/claude-4-opus-distill", "gemini-3-pro-14b", "Nova-70B"),
    *("marco-o1", "OpenO1-SFT", "someone/o1-llama", "supernova-lite", "gpt-5-distill-qwen3", "grok-3-mini"),
)


def delta(index=0, finish=None, beside=None, **fields):
    return sse({"choices": [{"index": index, "delta": fields, "finish_reason": finish}], **(beside or {})})


TEXT, STOP, THOUGHT = delta(content="a"), delta(finish="stop"), delta(content=None, reasoning_content="hm")


def ending(**fields):
    return decode([TEXT, TEXT, delta(finish="stop", beside=fields)])


@pytest.mark.parametrize("before", [[], [THOUGHT, THOUGHT]], ids=["at once", "after reasoning"])
@pytest.mark.parametrize(
    "fields",
    [
        {"content": " "},
        {"content": [{"type": "text", "text": "a"}]},
        {"refusal": "No"},
        {"tool_calls": [{"function": {"name": "f", "arguments": ""}}]},
        {"tool_calls": [{"function": {"arguments": "{"}}]},
        {"tool_calls": [{"id": "1", "function": {"name": "", "arguments": ""}}]},
        {"tool_calls": [{"custom": {"input": "x"}}]},
        {"executed_tools": [{"name": "search"}]},
        {"function_call": {"name": "f"}},
        {"audio": {"data": "AAAA"}},
        {"audio": {"transcript": "a"}},
        {"images": [{"image_url": {"url": "data:image/png;base64,AAAA"}}]},
    ],
    ids=str,
)
def test_what_begins_an_answer(before, fields):
    decoded = decode([*before, delta(**fields)])
    assert decoded.contents[-1] > Content.REASONING


@pytest.mark.parametrize(
    "fields",
    [
        {"role": "assistant", "content": "", "refusal": None, "tool_calls": []},
        {"audio": {"id": "1"}},
        {"reasoning_details": [{"type": "reasoning.encrypted", "data": "AAAA"}]},
        {"reasoning_details": [{"type": "reasoning.text", "signature": "AAAA"}]},
    ],
    ids=str,
)
def test_what_is_no_token(fields):
    assert decode([delta(**fields)]).contents == [Content.NONE]


@pytest.mark.parametrize(
    ("model", "fields", "streamed"),
    [
        ("deepseek-r1", {"reasoning_content": "a"}, True),
        ("openai/gpt-oss-120b", {"reasoning": "a"}, True),
        ("magistral", {"content": [{"type": "thinking", "thinking": [{"text": "a"}]}]}, True),
        ("claude-3-7-sonnet", {"reasoning_details": [{"text": "a"}]}, True),
        ("m", {"reasoning": "a", "reasoning_details": [{"type": "reasoning.summary", "summary": "a"}]}, False),
        ("anthropic/claude-sonnet-4.5", {"reasoning": "a"}, False),
        ("google/gemini-2.5-pro", {"reasoning": "a"}, False),
        ("openai/o3", {"reasoning": "a"}, False),
        ("grok-4", {"reasoning_content": "a"}, False),
        ("m", {"content": "a", "extra_content": {"google": {"thought": True}}}, False),
        *((model, {"reasoning": "a"}, False) for model in CLOSED),
        *((model, {"reasoning": "a"}, True) for model in OPEN),
    ],
)
def test_reasoning_is_a_token_and_a_summary_of_it_counts_as_hidden(model, fields, streamed):
    decoded = decode([delta(**fields, beside={"model": model})])
    assert (decoded.frames[0].content, decoded.frames[0].size) == (Content.REASONING, 1)
    assert decoded.reply.reasoning == ("streamed" if streamed else "hidden")


def test_reasoning_that_is_billed_and_never_sent_is_hidden():
    assert ending(usage={**USAGE, "completion_tokens_details": {"reasoning_tokens": 5}}).reply.reasoning == "hidden"


def test_a_zero_count_of_reasoning_that_was_seen_is_no_count():
    usage = {**USAGE, "completion_tokens_details": {"reasoning_tokens": 0}}
    assert decode([THOUGHT, TEXT, STOP, sse({"usage": usage})]).counts == (10, 20, None, None)


def test_a_zero_count_of_output_that_was_seen_is_no_count():
    opening = delta(role="assistant", beside={"usage": {"prompt_tokens": 10, "completion_tokens": 0}})
    assert decode([opening, TEXT, STOP]).counts[:2] == (10, None)


@pytest.mark.parametrize(
    ("fields", "counts"),
    [
        ({"usage": {**USAGE, "prompt_tokens_details": {"cached_tokens": 4}}}, (10, 20, 4, None)),
        ({"usage": {**USAGE, "prompt_cache_hit_tokens": 4}}, (10, 20, 4, None)),
        ({"usage": {**USAGE, "completion_tokens_details": {"reasoning_tokens": 5}}}, (10, 20, None, 5)),
        (
            {"usage": {**USAGE, "total_tokens": 35, "completion_tokens_details": {"reasoning_tokens": 5}}},
            (10, 25, None, 5),
        ),
        ({"usage": {**USAGE, "total_tokens": 35}}, (10, 25, None, 5)),
        ({"usage": {**USAGE, "total_tokens": 37, "cache_read_input_tokens": 7}}, (17, 20, 7, None)),
        ({"x_groq": {"usage": USAGE}}, (10, 20, None, None)),
        ({"timings": {"cache_n": 4, "prompt_n": 6, "predicted_n": 20}}, (10, 20, 4, None)),
        ({"usage": {"prompt_tokens": 0, "completion_tokens": 0}}, (None,) * 4),
    ],
    ids=["OpenAI", "DeepSeek", "reasoning inside", "xAI", "Gemini", "cache outside", "Groq", "llama.cpp", "filler"],
)
def test_counts_are_normalised(fields, counts):
    assert ending(**fields).counts == counts


@pytest.mark.parametrize("count", [True, "7", -1, 2.5, 10**30, float("nan"), float("inf"), [7]], ids=repr)
def test_an_implausible_count_is_ignored(count):
    assert ending(usage={"prompt_tokens": 10, "completion_tokens": count}).counts[:2] == (10, None)


@pytest.mark.parametrize(
    ("fields", "queue"),
    [
        ({"timings": {"prompt_ms": 500, "predicted_ms": 2000}}, None),
        (
            {
                "usage": USAGE,
                "metrics": {"queue_time_ms": 100, "time_to_first_token_ms": 500, "generation_time_ms": 2e3},
            },
            0.1,
        ),
        ({"x_groq": {"usage": {"queue_time": 0.1, "prompt_time": 0.5, "completion_time": 2}}}, 0.1),
        ({"time_info": {"queue_time": 0.1, "prompt_time": 0.5, "completion_time": 2}}, 0.1),
        ({"latency_checkpoint": {"engine_ttft_ms": 500, "engine_ttlt_ms": 2500}}, None),
    ],
    ids=["llama.cpp", "vLLM", "Groq", "Cerebras", "Azure"],
)
def test_a_servers_own_timings_are_in_seconds(fields, queue):
    reply = ending(**fields).reply
    assert (reply.queue_time, reply.prefill_time, reply.generation_time) == (queue, 0.5, 2)


def test_a_running_count_gives_the_size_of_the_first_frame():
    reply = decode([delta(content="a", beside={"usage": {"completion_tokens": count}}) for count in (3, 5, 9)]).reply
    assert (reply.first_frame_tokens, reply.first_answer_tokens, reply.output_tokens) == (3, 3, 9)


def test_a_final_count_is_not_taken_for_a_running_one():
    assert ending(usage=USAGE).reply.first_frame_tokens is None


def test_several_choices_are_finished_when_all_of_them_are():
    decoder = decoder_for(body={**CHAT_BODY, "n": 2})
    decoder.feed(TEXT + delta(1, "length"))
    assert not decoder.reply.finished
    decoder.feed(delta(0, "stop"))
    assert decoder.reply.finished and decoder.reply.finish_reasons == ("stop", "length")


def test_finish_reasons_are_bounded():
    assert len(decode([delta(index, "stop") for index in range(500)]).reply.finish_reasons) == 128


def test_done_ends_a_stream_that_gave_no_reason():
    assert decode([TEXT, TEXT + b"data: [DONE]\n\n" + TEXT]).reply.terminal


def test_a_calls_empty_last_frame_is_no_token():
    calls = [{"id": "1", "function": {"name": "f"}}, {"id": "1", "function": {"arguments": ""}}, {"index": 0}]
    assert decode([delta(tool_calls=[call]) for call in calls]).contents == [Content.TOOL_CALL, *[Content.NONE] * 2]


def test_a_frames_size_is_its_characters_however_they_are_spelled():
    escaped = delta(content="a").replace(b'"a"', b'"\\u4e2d\\ud83d\\ude00"')
    assert [frame.size for frame in decode([escaped, delta(content="\u4e2d\U0001f600")] * 2).frames] == [2] * 4


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (sse({"error": {"code": "rate_limit_exceeded", "type": "requests"}}), "rate_limit_exceeded"),
        (sse({"error": {"code": 502, "metadata": {"error_type": "provider_error"}}}), "provider_error"),
        (sse({"error": {"code": 502}}), "502"),
        (sse({"error": {"code": "Your prompt 'secret' is too long"}}), "_OTHER"),
        (sse({"error": {"code": "account-123456789012"}}), "_OTHER"),
        (sse({"error": "secret"}), "_OTHER"),
        (sse({"object": "error", "type": "BadRequestError"}), "BadRequestError"),
        (b"event: error\ndata: secret\n\n", "_OTHER"),
        (delta(finish="error"), "error"),
        (delta(finish="error") + sse({"error": {"code": "busy"}}), "busy"),
        (delta(finish="error", beside={"error": {"code": "server_error"}}), "server_error"),
        (delta(beside={"x_groq": {"error": "over capacity"}}), "_OTHER"),
        (delta(content="a", beside={"error": None}), None),
    ],
)
def test_an_error_is_a_code(frame, code):
    assert decode([TEXT, frame]).reply.error == code


def test_a_reply_is_identified_without_its_project():
    fields = {"model": "projects/987/locations/us/endpoints/5", "id": "c1", "provider": "Google"}
    reply = decode([sse({"model": "", "id": ""}), delta(content="a", beside=fields)]).reply
    assert (reply.model, reply.id, reply.served_by) == ("endpoints/5", "c1", "Google")
