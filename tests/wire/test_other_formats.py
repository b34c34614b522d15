"""The particulars of each format but OpenAI's chat."""

import pytest
from support.decoding import decode
from support.formats import FORMATS, aws, chunk, dumps, line, sse, typed

from tokenpace._core.reply import Content


def read(name, *frames, **body):
    format = FORMATS[name]
    return decode(frames, format.path, {**format.body, **body}, format.content_type)


def kind_of(decoded):
    return {Content.NONE: None, Content.REASONING: "reasoning"}.get(max(decoded.contents), "answer")


def response(kind, **fields):
    return typed({"type": f"response.{kind}", **fields})


def block(**fields):
    return typed({"type": "content_block_start", "content_block": fields})


def block_delta(**fields):
    return typed({"type": "content_block_delta", "delta": fields})


def parts(*parts, finish=None, **usage):
    return sse({"candidates": [{"content": {"parts": parts}, "finishReason": finish}], "usageMetadata": usage})


def step(kind, **fields):
    return sse({"event_type": f"step.{kind}", "step" if kind == "start" else "delta": fields})


def cohere(kind, **message):
    return typed({"type": kind, "delta": {"message": message}})


def converse(**delta):
    return aws("contentBlockDelta", {"delta": delta})


@pytest.mark.parametrize(
    ("name", "frame", "kind"),
    [
        ("openai-responses", response("refusal.delta", delta="No"), "answer"),
        ("openai-responses", response("audio.delta", delta="AAAA"), "answer"),
        ("openai-responses", response("code_interpreter_call_code.delta", delta="x"), "answer"),
        ("openai-responses", response("image_generation_call.partial_image", partial_image_b64="AAAA"), "answer"),
        ("openai-responses", response("output_item.added", item={"type": "mcp_call", "name": "f"}), "answer"),
        ("openai-responses", response("reasoning_text.delta", delta="a"), "reasoning"),
        ("openai-responses", response("output_item.added", item={"type": "web_search_call"}), "answer"),
        ("openai-responses", response("shell_call_output_content.delta", delta="a"), None),
        ("openai-responses", response("output_text.delta", delta=""), None),
        ("anthropic", block(type="server_tool_use", name="web_search"), "answer"),
        ("anthropic", block_delta(type="input_json_delta", partial_json="{"), "answer"),
        ("anthropic", sse({"completion": "a", "stop_reason": None}, "completion"), "answer"),
        ("anthropic", block_delta(type="thinking_delta", thinking="a"), "reasoning"),
        ("anthropic", block_delta(type="compaction_delta", content="a"), None),
        ("anthropic", block_delta(type="citations_delta", citation={"cited_text": "a"}), None),
        ("anthropic", block(type="web_search_tool_result", content=[]), None),
        ("gemini", parts({"functionCall": {"name": "f"}}), "answer"),
        ("gemini", parts({"inlineData": {"data": "AAAA"}}), "answer"),
        ("gemini", parts({"executableCode": {"code": "x"}}), "answer"),
        ("gemini", parts({"text": "a", "thought": True}), "reasoning"),
        ("gemini", parts({"text": "", "thoughtSignature": "AAAA"}), None),
        ("gemini", parts({"codeExecutionResult": {"output": "1"}}), None),
        ("gemini-interactions", step("start", type="model_output", content=[{"text": "a"}]), "answer"),
        ("gemini-interactions", step("start", type="function_call", name="f"), "answer"),
        ("gemini-interactions", step("delta", type="thought_summary", content={"text": "a"}), "reasoning"),
        ("gemini-interactions", step("delta", type="thought_signature", signature="AAAA"), None),
        ("ollama-chat", line({"message": {"tool_calls": [{"function": {"name": "f"}}]}, "done": False}), "answer"),
        ("ollama-generate", line({"response": "", "thinking": "a", "done": False}), "reasoning"),
        ("cohere-v1", line({"event_type": "tool-calls-chunk", "tool_call_delta": {"name": "f"}}), "answer"),
        ("cohere-v1", line({"event_type": "tool-calls-chunk", "text": "a"}), "reasoning"),
        ("cohere-v1", line({"event_type": "citation-generation", "citations": [{"text": "a"}]}), None),
        ("cohere-v2", cohere("tool-call-start", tool_calls={"function": {"name": "f"}}), "answer"),
        ("cohere-v2", cohere("content-delta", content={"thinking": "a"}), "reasoning"),
        ("cohere-v2", cohere("citation-start", citations={"text": "a"}), None),
        ("bedrock-converse", aws("contentBlockStart", {"start": {"toolUse": {"name": "f"}}}), "answer"),
        ("bedrock-converse", converse(image={"source": {"bytes": "AAAA"}}), "answer"),
        ("bedrock-converse", converse(reasoningContent={"text": "a"}), "reasoning"),
        ("bedrock-converse", converse(toolResult=[{"text": "a"}]), None),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_what_counts_as_a_token(name, frame, kind):
    assert kind_of(read(name, frame)) == kind


THINKING, SIGNATURE = (
    block_delta(type="thinking_delta", thinking="a"),
    block_delta(type="signature_delta", signature="A"),
)
REASONING_ITEM = response("output_item.added", item={"type": "reasoning", "encrypted_content": "AAAA"})


def completed(**usage):
    return response("completed", response={"status": "completed", "usage": {"output_tokens": 9, **usage}})


@pytest.mark.parametrize(
    ("name", "model", "frames", "flags"),
    [
        ("anthropic", "claude-3-7-sonnet", [THINKING, SIGNATURE], "streamed"),
        ("anthropic", "qwen3", [THINKING], "streamed"),
        ("anthropic", "claude-opus-4-5", [THINKING, SIGNATURE], "hidden"),
        ("anthropic", "m", [SIGNATURE], "hidden"),
        (
            "anthropic",
            "m",
            [THINKING, block(type="text", text="a"), block(type="redacted_thinking")],
            "streamed hidden",
        ),
        ("openai-responses", "m", [response("reasoning_summary_text.delta", delta="a")], "hidden"),
        ("openai-responses", "m", [REASONING_ITEM, completed()], "hidden"),
        ("openai-responses", "m", [REASONING_ITEM, completed(output_tokens_details={"reasoning_tokens": 0})], ""),
        ("gemini", "m", [parts({"text": "a", "thought": True})], "hidden"),
        ("bedrock-converse", "m", [converse(text="a"), converse(reasoningContent={"redactedContent": "A"})], "hidden"),
        ("ollama-chat", "m", [line({"message": {"thinking": "a"}, "done": False})], "streamed"),
    ],
)
def test_whether_reasoning_was_streamed_or_hidden(name, model, frames, flags):
    reply = read(name, *frames, model=model).reply
    assert (reply.reasoning_streamed, reply.reasoning == "hidden") == ("streamed" in flags, "hidden" in flags)


def test_a_failed_response_is_an_error():
    failed = response("failed", response={"status": "failed", "error": {"code": "server_error"}})
    assert read("openai-responses", response("output_text.delta", delta="a"), failed).reply.error == "server_error"


def test_an_incomplete_response_has_finished():
    frame = response("incomplete", response={"incomplete_details": {"reason": "max_output_tokens"}})
    reply = read("openai-responses", frame).reply
    assert (reply.terminal, reply.error, reply.finish_reasons) == (True, None, ("max_output_tokens",))


@pytest.mark.parametrize(
    ("revision", "counts"),
    [
        ({}, (60, 9, 20, None)),
        ({"input_tokens": 15, "cache_read_input_tokens": None}, (65, 9, 20, None)),
        ({"input_tokens": 0}, (60, 9, 20, None)),
        ({"output_tokens_details": {"thinking_tokens": 4}}, (60, 9, 20, 4)),
    ],
)
def test_anthropics_input_is_the_sum_of_the_latest_parts(revision, counts):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 30, "output_tokens": 1}
    start = typed({"type": "message_start", "message": {"usage": usage}})
    end = typed({"type": "message_delta", "usage": {"output_tokens": 9, **revision}})
    decoded = read("anthropic", start, block(type="text", text="a"), end)
    assert decoded.counts == counts and decoded.reply.first_frame_tokens is None


@pytest.mark.parametrize(("candidates", "total"), [(20, 37), (25, 37)], ids=["beside", "inside"])
def test_geminis_thoughts_are_counted_once(candidates, total):
    usage = {"promptTokenCount": 10, "toolUsePromptTokenCount": 2, "thoughtsTokenCount": 5, "totalTokenCount": total}
    assert read("gemini", parts(candidatesTokenCount=candidates, **usage)).counts == (12, 25, None, 5)


def test_geminis_running_counts_size_its_first_frames():
    reply = read(
        "gemini",
        parts({"text": "a", "thought": True}, thoughtsTokenCount=70),
        parts({"text": "a"}, thoughtsTokenCount=186, candidatesTokenCount=39),
        parts({"text": "a"}, thoughtsTokenCount=186, candidatesTokenCount=44),
        parts(finish="STOP"),
    ).reply
    assert (reply.first_frame_tokens, reply.first_answer_tokens, reply.output_tokens) == (70, 39, 230)


def test_a_blocked_prompt_finishes_with_no_output():
    reply = read("gemini", sse({"promptFeedback": {"blockReason": "SAFETY"}})).reply
    assert (reply.finished, reply.has_text, reply.error, reply.finish_reasons) == (True, False, None, ("SAFETY",))


def test_geminis_error_may_be_bare_json():
    error = b'{\n  "error": {\n    "code": 503,\n    "status": "UNAVAILABLE"\n  }\n}\n'
    assert read("gemini", parts({"text": "a"}), error).reply.error == "UNAVAILABLE"


def test_an_interactions_thoughts_are_output():
    usage = {"total_input_tokens": 11, "total_output_tokens": 90, "total_thought_tokens": 245, "total_cached_tokens": 4}
    frame = sse({"event_type": "interaction.completed", "interaction": {"status": "completed", "usage": usage}})
    assert read("gemini-interactions", frame).counts == (11, 335, 4, 245)


def test_ollama_reports_its_cache_and_its_timings():
    times = {"load_duration": 3 * 10**9, "prompt_eval_duration": 5 * 10**8, "eval_duration": 2 * 10**9}
    reply = read("ollama-chat", line({"done": True, "prompt_eval_cached_count": 4, **times})).reply
    assert (reply.cached_tokens, reply.load_time, reply.prefill_time, reply.generation_time) == (4, 3, 0.5, 2)


@pytest.mark.parametrize(
    ("tokens", "counts"), [({"input_tokens": 70.0, "output_tokens": 9.0}, (70, 9)), (None, (7, 8))]
)
def test_coheres_bill_is_used_only_where_it_has_no_other_count(tokens, counts):
    usage = {"tokens": tokens, "billed_units": {"input_tokens": 7, "output_tokens": 8}}
    assert read("cohere-v2", typed({"type": "message-end", "delta": {"usage": usage}})).counts[:2] == counts


def test_converses_input_includes_both_cache_counts():
    usage = {"inputTokens": 1, "cacheReadInputTokens": 20, "cacheWriteInputTokens": 300, "outputTokens": 9}
    assert read("bedrock-converse", aws("metadata", {"usage": usage})).counts == (321, 9, 20, None)


METRICS = {"inputTokenCount": 7, "outputTokenCount": 9, "firstByteLatency": 500, "invocationLatency": 2500}
VENDORS = {
    "legacy Claude": lambda text, reason: {"completion": text, "stop_reason": reason},
    "Titan": lambda text, reason: {"outputText": text, "completionReason": reason},
    "Llama": lambda text, reason: {"generation": text, "stop_reason": reason},
    "Mistral": lambda text, reason: {"outputs": [{"text": text, "stop_reason": reason}]},
    "Mistral chat": lambda text, reason: {"choices": [{"message": {"content": text}, "stop_reason": reason}]},
    "Command": lambda text, reason: {"generations": [{"text": text, "finish_reason": reason}]},
    "Command R": lambda text, reason: {"text": text, "is_finished": bool(reason), "finish_reason": reason},
    "Jamba": lambda text, reason: {"choices": [{"delta": {"content": text}, "finish_reason": reason}]},
    "DeepSeek": lambda text, reason: {"choices": [{"text": text, "stop_reason": reason}]},
}


@pytest.mark.parametrize("vendor", VENDORS.values(), ids=VENDORS)
def test_each_vendor_on_bedrock_streams_with_bedrocks_counts(vendor):
    frames = [chunk(vendor("", None)), chunk(vendor("a", None))]
    last = chunk({**vendor("", "stop"), "amazon-bedrock-invocationMetrics": METRICS})
    decoded = read("bedrock-llama", *frames, last)
    reply = decoded.reply
    assert (decoded.answer_at, decoded.counts[:2]) == (len(b"".join(frames)), (7, 9))
    assert (reply.finish_reasons, reply.terminal, reply.prefill_time, reply.generation_time) == (
        ("stop",),
        True,
        0.5,
        2,
    )


@pytest.mark.parametrize("vendor", VENDORS.values(), ids=VENDORS)
def test_each_vendor_on_bedrock_answers_whole(vendor):
    reply = read("bedrock-llama", dumps(vendor("a", "stop"))).reply
    assert (reply.finish_reasons, reply.unreadable) == (("stop",), False)


@pytest.mark.parametrize(
    "document",
    [
        {"inputTextTokenCount": 2, "results": [{"outputText": "a", "tokenCount": 3}]},
        {"prompt": {"tokens": [{}, {}]}, "completions": [{"data": {"tokens": [{}, {}, {}]}}]},
    ],
    ids=["Titan", "Jurassic"],
)
def test_vendors_that_count_in_a_way_of_their_own(document):
    assert read("bedrock-llama", dumps(document)).counts[:2] == (2, 3)


def test_an_unknown_vendor_on_bedrock_is_unreadable():
    frames = [chunk({"said": "a"}), chunk({"amazon-bedrock-invocationMetrics": METRICS})]
    assert read("bedrock-llama", *frames).reply.unreadable


def test_tgi_counts_its_frames_where_no_details_were_asked_for():
    token = {"token": {"text": "a", "special": False}, "generated_text": None, "details": None}
    decoded = read("tgi", sse(token), sse(token), sse({**token, "generated_text": "aaa"}))
    assert (decoded.counts[:2], decoded.reply.terminal) == ((None, 3), True)


def test_tgis_whole_reply_may_be_in_a_list():
    reply = read("tgi", dumps([{"generated_text": "a", "details": {"generated_tokens": 4}}])).reply
    assert (reply.output_tokens, reply.finished, reply.unreadable) == (4, True, False)


@pytest.mark.parametrize("cumulative", [True, False])
def test_sglang_sends_all_the_text_so_far_or_only_the_latest(cumulative):
    pieces = ["<think>", "a", "a", "</think>", "b"]
    texts = ["".join(pieces[: index + 1]) if cumulative else piece for index, piece in enumerate(pieces)]
    frames = [sse({"text": text, "meta_info": {"completion_tokens": 2 * i + 2}}) for i, text in enumerate(texts)]
    found = [(frame.content, frame.size) for frame in read("sglang", *frames).frames]
    assert found == [(Content.REASONING, 2)] * 4 + [(Content.TEXT, 2)]


@pytest.mark.parametrize(
    ("name", "body"), [("sglang", {"sampling_params": {"n": 2}}), ("llama.cpp", {"prompt": ["a", "b"]})]
)
def test_one_choices_count_is_not_taken_for_that_of_several(name, body):
    frames = [frame for part in FORMATS[name].frames(3, 32) for frame in part]
    assert read(name, *frames, **body).counts[:2] == (None, None)


def test_llama_cpps_own_timings_are_counts_too():
    timings = {"cache_n": 4, "prompt_n": 5, "prompt_ms": 300.0, "predicted_n": 51, "predicted_ms": 500.0}
    frame = sse({"content": "", "stop": True, "stop_type": "eos", "timings": timings})
    decoded = decode([frame], "/completions", {"prompt": "Hi", "stream": True})
    assert (decoded.counts, decoded.reply.generation_time, decoded.reply.terminal) == ((9, 51, 4, None), 0.5, True)


def test_geminis_speech_has_a_length():
    audio = {"inlineData": {"mimeType": "audio/L16;codec=pcm;rate=24000", "data": "A" * 32_000}}
    decoded = read("gemini", parts(audio), parts(audio))
    assert (decoded.contents, decoded.reply.audio_seconds) == ([Content.AUDIO] * 2, 1)


def test_a_models_own_count_wins_over_bedrocks():
    frame = chunk({"generation": "a", "generation_token_count": 12, "amazon-bedrock-invocationMetrics": METRICS})
    assert read("bedrock-llama", frame).counts[:2] == (7, 12)
