"""Tokens and time cover the same stretch, and a failure looks like one. The model writes 100 tok/s throughout."""

import base64
import io
import wave

import pytest
from support.decoding import CHAT_BODY, decode, replay
from support.formats import FORMATS, aws, chunk, line, sse, typed

from tokenpace._core.reply import Content

ABOUT_100 = pytest.approx(100, rel=0.03)
DONE = b"data: [DONE]\n\n"


def call_of(name, timeline, **body):
    format = FORMATS[name]
    call = replay(timeline, format.path, {**format.body, **body}, format.content_type)
    return {key.removeprefix("tokenpace."): value for key, value in call.items()}


def reply_of(name, *frames):
    format = FORMATS[name]
    return decode(frames, format.path, format.body, format.content_type).reply


def around(name, extra):
    """A call with this frame in the middle of its text."""
    opening, tokens, closing = FORMATS[name].frames(50, 2000)
    frames = [*opening, *tokens[:25], extra, *tokens[25:], *closing]
    return call_of(name, [(0.3 + index / 100, data) for index, data in enumerate(frames)])


def chat(reason=None, beside=None, **delta):
    return sse({"choices": [{"delta": delta, "finish_reason": reason}], **(beside or {})})


def words(start, count, frame=None):
    return [(start + index / 100, frame or chat(content="word ")) for index in range(count)]


def ending(at, output, reason="stop", **more):
    usage = {"prompt_tokens": 9, "completion_tokens": output, "total_tokens": 9 + output, **more}
    return [(at, chat(reason)), (at, sse({"choices": [], "usage": usage})), (at, DONE)]


def block(**fields):
    return typed({"type": "content_block_start", "content_block": fields})


def message(step, **usage):
    fields = {"message": {"model": "first", "usage": usage}} if step == "start" else {"usage": usage}
    return typed({"type": f"message_{step}", **fields})


def item(step, **fields):
    return typed({"type": f"response.output_item.{step}", "item": fields})


def completed(output=60, reasoning=0, **fields):
    usage = {"input_tokens": 9, "output_tokens": output, "output_tokens_details": {"reasoning_tokens": reasoning}}
    return typed({"type": "response.completed", "response": {"status": "completed", "usage": usage, **fields}})


def candidate(*parts, usage=None, **fields):
    return sse({"candidates": [{"content": {"parts": parts}, **fields}], "usageMetadata": usage})


def step(**fields):
    return sse({"event_type": "step.start", "step": fields})


def interaction(**fields):
    return sse({"event_type": "interaction.completed", "interaction": {"status": "completed", **fields}})


def converse_start(**start):
    return aws("contentBlockStart", {"start": start})


RESPONSE_WORD, CLAUDE_WORD = (FORMATS[name].frames(1, 9)[1][0] for name in ("openai-responses", "anthropic"))
CLAUDE_STOP = typed({"type": "message_stop"})


def test_a_late_usage_frame_is_not_generation():
    call = call_of("openai-chat", words(0.2, 101) + ending(1.2, 101)[:1] + ending(1.8, 101)[1:])
    assert (call["generation_speed"], call["decode_speed"], call["provider_duration"]) == (ABOUT_100, ABOUT_100, 1.8)


def test_an_app_that_switched_the_counts_off_is_not_told_that_the_provider_sent_none():
    call = call_of("openai-chat", [*words(0.2, 50), (0.7, DONE)], stream_options={"include_usage": False})
    assert call["withheld"] == "no_usage" and call["usage_not_asked"]


def wav_file(seconds):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 16_000, 0, "NONE", ""))
        writer.writeframes(bytes(round(seconds * 32_000)))
    return base64.b64encode(file.getvalue()).decode()


@pytest.mark.parametrize(
    ("transcript", "sound", "asked"),
    [
        (
            chat(beside={"modality": "text"}, content="Hi"),
            chat(beside={"modality": "audio"}, content=wav_file(0.2)),
            {},
        ),
        (
            chat(audio={"transcript": "Hi"}),
            chat(audio={"data": "A" * 12_800}),
            {"modalities": ["text", "audio"], "audio": {"format": "pcm16"}},
        ),
    ],
    ids=["vLLM-Omni", "OpenAI"],
)
def test_a_chat_that_speaks_is_waited_for_until_its_sound(transcript, sound, asked):
    timeline = [(0.2, transcript), *((1 + index / 10, sound) for index in range(6)), *ending(1.5, 50)]
    call = call_of("openai-chat", timeline, **asked)
    assert (call["time_to_first_token"], call["time_to_first_audio"], call["stream_wait"]) == (0.2, 1, 1)
    assert (call["withheld"], call["audio_speed"], call["audio_gap"]) == ("audio", pytest.approx(2), 0)


def test_a_first_frame_that_holds_most_of_the_reply():
    flush = [(1.6, chat(reasoning_content="hmm. " * 150))]
    assert call_of("openai-chat", flush + words(1.61, 50) + ending(2.1, 200))["withheld"] == "buffered"


def test_frames_of_fifteen_tokens():
    frames = [(0.15 * index, chat(content="word " * 15)) for index in range(1, 8)]
    assert call_of("openai-chat", frames + ending(1.05, 105))["decode_speed"] == ABOUT_100


def test_empty_deltas_do_not_end_a_pause():
    empty = [(0.6 + index / 10, chat(content="")) for index in range(9)]
    call = call_of("openai-chat", words(0.2, 31) + empty + words(1.5, 31) + ending(1.8, 62))
    assert call["longest_pause"] == pytest.approx(1)


def test_a_providers_own_search_is_neither_prefill_nor_decoding():
    search = [(0.3, message("start", input_tokens=2000)), (0.3, block(type="server_tool_use", name="web_search"))]
    answer = [(2, block(type="web_search_tool_result", content=[])), *words(2, 80, CLAUDE_WORD)]
    end = [(2.8, message("delta", input_tokens=40_000, output_tokens=90)), (2.8, CLAUDE_STOP)]
    call = call_of("anthropic", search + answer + end)
    assert (call["usage.input_tokens"], call["prompt_size"], call["withheld"]) == (40_000, "1k-4k", "server_tools")
    assert "prefill_speed" not in call


@pytest.mark.parametrize("work", [block(type="compaction"), block(type="fallback", to={"model": "second"})])
def test_work_before_the_first_token_leaves_the_prefill_unknown(work):
    start = [(0.1, message("start", input_tokens=150_000)), (0.2, work)]
    end = [(5.8, message("delta", output_tokens=80)), (5.8, CLAUDE_STOP)]
    call = call_of("anthropic", start + words(5, 80, CLAUDE_WORD) + end)
    assert (call["withheld"], call["prompt_size"], call.get("prefill_speed")) == ("server_tools", "unknown", None)


@pytest.mark.parametrize(
    "frame",
    [
        block(type="fallback", to={"model": "second"}),
        message("delta", iterations=[{"type": "message"}, {"type": "fallback_message", "model": "second"}]),
    ],
)
def test_the_model_is_the_one_that_answered(frame):
    assert reply_of("anthropic", message("start"), frame).model == "second"


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        ("anthropic", block(type="mcp_tool_use", name="f")),
        ("anthropic", block(type="bash_code_execution_tool_result")),
        ("anthropic", message("delta", server_tool_use={"web_search_requests": 1})),
        ("anthropic", message("delta", iterations=[{"type": "compaction"}, {"type": "message"}])),
        ("bedrock-claude", chunk({"type": "content_block_start", "content_block": {"type": "compaction"}})),
        *(
            ("openai-responses", item("added", type=kind))
            for kind in ("web_search_call", "mcp_call", "code_interpreter_call", "shell_call_output", "compaction")
        ),
        ("openai-chat", chat(executed_tools=[{"type": "search"}])),
        ("openai-chat", chat(annotations=[{"type": "url_citation"}])),
        ("gemini", candidate({"executableCode": {"code": "1"}})),
        ("gemini", candidate(groundingMetadata={"webSearchQueries": ["q"]})),
        ("gemini", candidate(usage={"promptTokenCount": 9, "toolUsePromptTokenCount": 900})),
        ("gemini-interactions", step(type="google_search_call")),
        ("bedrock-converse", converse_start(toolUse={"name": "nova_grounding", "type": "server_tool_use"})),
        ("cohere-v1", line({"event_type": "search-results", "search_results": [{}]})),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_providers_own_work_withholds_the_speeds(name, frame):
    call = around(name, frame)
    assert (call["withheld"], call.get("decode_speed"), call.get("longest_pause")) == ("server_tools", None, None)


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        ("anthropic", message("delta", server_tool_use={"web_search_requests": 0}, iterations=[{"type": "message"}])),
        ("openai-responses", item("added", type="tool_search_call", execution="client")),
        ("gemini", candidate(groundingMetadata={})),
    ],
    ids=["no searches", "the app's search", "no grounding"],
)
def test_what_is_no_work_of_the_providers(name, frame):
    assert "withheld" not in around(name, frame)


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        ("openai-chat", lambda tool: chat(tool_calls=[{"id": tool, "function": {"name": tool, "arguments": ""}}])),
        ("openai-responses", lambda tool: item("added", type="function_call", name=tool)),
        ("anthropic", lambda tool: block(type="tool_use", name=tool)),
        ("gemini", lambda tool: candidate({"functionCall": {"name": tool, "args": {"name": "secret"}}})),
        ("gemini-interactions", lambda tool: step(type="function_call", name=tool)),
        ("bedrock-converse", lambda tool: converse_start(toolUse={"toolUseId": "1", "name": tool})),
        ("ollama-chat", lambda tool: line({"message": {"tool_calls": [{"function": {"name": tool}}]}, "done": False})),
        ("cohere-v1", lambda tool: line({"event_type": "tool-calls-chunk", "tool_call_delta": {"name": tool}})),
        (
            "cohere-v2",
            lambda tool: typed(
                {"type": "tool-call-start", "delta": {"message": {"tool_calls": {"function": {"name": tool}}}}}
            ),
        ),
        ("snowflake", lambda tool: chat(type="tool_use", tool_use_id="1", name=tool)),
    ],
)
def test_tools_are_named_once_each_if_the_name_is_an_identifier(name, frame):
    reply = reply_of(name, *map(frame, ("crm", "mail.send", "tell Ann that it is off", "crm")))
    assert (reply.tool_calls, reply.server_tools, reply.has_text) == (("crm", "mail.send"), False, False)
    assert len(reply_of(name, *(frame(f"f{index}") for index in range(99))).tool_calls) == 32


def test_a_tool_call_with_no_name_is_a_token_until_it_is_done():
    fields = {"type": "computer_call", "action": {"type": "type", "text": "hello"}}
    frames = [(0.3, item("added", type="computer_call")), (0.9, item("done", **fields)), (0.9, completed())]
    call = call_of("openai-responses", frames)
    assert (call["time_to_first_token"], call["generation_speed"]) == (0.3, ABOUT_100)


def test_an_item_that_repeats_its_deltas_is_no_token():
    arguments = typed({"type": "response.function_call_arguments.delta", "delta": "word "})
    frames = [(0.3, item("added", type="function_call", name="f")), *words(0.31, 60, arguments)]
    call = call_of("openai-responses", [*frames, (3, item("done", type="function_call", name="f")), (3, completed())])
    assert call["generation_time"] == pytest.approx(0.6)


def test_hidden_reasoning_after_the_first_words():
    frames = [*words(0.1, 10, RESPONSE_WORD), (0.2, item("added", type="reasoning")), *words(1.7, 50, RESPONSE_WORD)]
    call = call_of("openai-responses", [*frames, (2.2, completed(210, reasoning=150))])
    assert (call["generation_speed"], call.get("decode_speed")) == (ABOUT_100, None)


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        ("anthropic", block(type="thinking", thinking="")),
        ("anthropic", block(type="redacted_thinking")),
        ("openai-chat", chat(reasoning="hm")),
        ("gemini", candidate({"text": "hm", "thought": True})),
        ("gemini-interactions", step(type="thought")),
        ("bedrock-converse", aws("contentBlockDelta", {"delta": {"reasoningContent": {"redactedContent": "A"}}})),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_reasoning_has_resumed_only_if_it_follows_an_answer_token(name, frame):
    (word,) = FORMATS[name].frames(1, 9)[1]
    assert reply_of(name, word, frame).reasoning_resumed
    assert not reply_of(name, frame, word).reasoning_resumed


@pytest.mark.parametrize(("counts", "resumed"), [((40, 40), False), ((40, 90), True), ((None, 90), False)])
def test_geminis_count_of_thoughts_may_grow_during_the_answer(counts, resumed):
    frames = [candidate({"text": "a"}, usage={"candidatesTokenCount": 5, "thoughtsTokenCount": n}) for n in counts]
    assert reply_of("gemini", *frames).reasoning_resumed == resumed


def test_rejected_predictions_are_billed_but_never_arrived():
    end = ending(0.8, 361, completion_tokens_details={"rejected_prediction_tokens": 300})
    call = call_of("openai-chat", words(0.2, 61) + end)
    assert (call["usage.output_tokens"], call["decode_speed"], call["generation_speed"]) == (361, ABOUT_100, ABOUT_100)


def test_thinking_that_shows_only_in_the_total():
    call = call_of("openai-chat", words(0.5, 50) + ending(1, 50, total_tokens=459))
    assert (call["usage.output_tokens"], call["reasoning"], call["decode_speed"]) == (450, "hidden", ABOUT_100)


def test_an_open_model_named_after_a_closed_one():
    frames = words(0.1, 30, chat(reasoning_content="word ")) + words(0.4, 30) + ending(0.69, 60)
    call = call_of("openai-chat", frames, model="Qwen3.5-27B-Claude-4.6-Opus-Distilled")
    assert (call["reasoning"], call["decode_speed"]) == ("streamed", ABOUT_100)


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "sglang"])
def test_think_tags_are_not_the_answer(name):
    texts = ["<think>", *["word "] * 78, "</think>", *["word "] * 20]
    opening, _, closing = FORMATS[name].frames(100, 9)
    frames = [FORMATS[name].frames(1, 9, word=text)[1][0] for text in texts]
    timeline = [(0.2 + index / 100, data) for index, data in enumerate(frames)]
    call = call_of(name, [(0, data) for data in opening] + timeline + [(1.2, data) for data in closing])
    assert (call["time_to_first_token"], call["time_to_first_answer_token"]) == pytest.approx((0.2, 1))
    assert (call["reasoning"], call["decode_speed"]) == ("streamed", ABOUT_100)


@pytest.mark.parametrize(
    ("texts", "kinds", "reasoning"),
    [
        (["<", "th", "ink", ">a", "a <", "/th", "ink", ">", "b", "b"], "rrrrrrrrtt", "streamed"),
        (["\n<think>a", "a < b", "a", "</think>\n\nb", "b"], "rrrtt", "streamed"),
        (["<think>a</think>b", "b"], "tt", "streamed"),
        (["<", "table>", "a"], "rtt", "none"),
        (["Use ", "<think>", "tags"], "ttt", "none"),
    ],
    ids=["split", "inside frames", "one frame", "another tag", "not at the start"],
)
def test_think_tags_may_be_cut_anywhere(texts, kinds, reasoning):
    decoded = decode([chat(content=text) for text in texts])
    assert decoded.contents == [{"r": Content.REASONING, "t": Content.TEXT}[kind] for kind in kinds]
    assert decoded.reply.reasoning == reasoning


@pytest.mark.parametrize(
    "reason",
    ["abort", "insufficient_system_resource", "network_error", "engine_overloaded", "schema_enforcement_failed"],
)
@pytest.mark.parametrize(
    ("name", "frame"),
    [
        ("openai-chat", chat),
        ("anthropic", lambda reason: typed({"type": "message_delta", "delta": {"stop_reason": reason}})),
        ("openai-responses", lambda reason: completed(status="incomplete", incomplete_details={"reason": reason})),
        ("ollama-chat", lambda reason: line({"done": True, "done_reason": reason})),
        ("sglang", lambda reason: sse({"meta_info": {"finish_reason": {"type": reason}}})),
    ],
)
def test_a_reply_that_the_engine_gave_up_is_an_error(name, frame, reason):
    call = call_of(name, [(0.1, FORMATS[name].frames(1, 9)[1][0]), (0.5, frame(reason))])
    assert (call["outcome"], call["error.type"]) == ("error", reason)


@pytest.mark.parametrize(
    ("name", "frame", "reason"),
    [
        *(
            ("gemini", candidate(finishReason=reason), reason)
            for reason in (
                *("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"),
                *("MISSING_THOUGHT_SIGNATURE", "NO_IMAGE", "PUP_LIMITED_DISABLED"),
            )
        ),
        ("openai-chat", chat("function_call_filter: MALFORMED_FUNCTION_CALL"), "MALFORMED_FUNCTION_CALL"),
        ("bedrock-converse", aws("messageStop", {"stopReason": "malformed_tool_use"}), "malformed_tool_use"),
        ("bedrock-converse", aws("messageStop", {"stopReason": "malformed_model_output"}), "malformed_model_output"),
        ("cohere-v2", typed({"type": "message-end", "delta": {"finish_reason": "TIMEOUT"}}), "TIMEOUT"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_reply_that_the_provider_marks_as_unusable_is_an_error(name, frame, reason):
    call = call_of(name, [(0.5, frame)])
    assert (call["outcome"], call["error.type"], call["wait_outcome"]) == ("error", reason, "error")


def claude_ending(at, output, reason):
    delta = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": output}}
    return [(at, typed(delta)), (at, CLAUDE_STOP)]


TOOL_OPENS = [(0.6, block(type="tool_use", name="save", input={}))]
PHRASES = [(0.3 + index / 20, chat(content="word " * 5)) for index in range(20)]


@pytest.mark.parametrize(
    ("name", "timeline"),
    [
        ("anthropic", words(0.3, 30, CLAUDE_WORD) + TOOL_OPENS + claude_ending(3.3, 300, "max_tokens")),
        ("anthropic", words(0.3, 30, CLAUDE_WORD) + TOOL_OPENS + claude_ending(0.75, 45, "max_tokens")),
        ("openai-chat", words(0.3, 100) + ending(1.8, 150, "length")),
        ("openai-chat", PHRASES + ending(1.8, 150, "content_filter")),
        ("openai-chat", words(0.3, 30) + ending(3.3, 300, "stop")),
    ],
    ids=["a long input", "a short input", "a call that never opened", "filtered", "a call that did not parse"],
)
def test_tokens_that_were_held_back_and_dropped_give_no_speed(name, timeline):
    call = call_of(name, timeline)
    assert (call["outcome"], call["withheld"]) == ("ok", "undelivered_tokens")


@pytest.mark.parametrize(
    "timeline",
    [
        words(0.3, 100) + ending(2, 100, "length"),
        PHRASES + ending(1.4, 100, "length"),
        PHRASES + ending(2, 100, "stop"),
        PHRASES + ending(1.25, 100, "length")[:1] + ending(2, 100)[1:],
    ],
    ids=["every token came", "a usual wait", "nothing was cut off", "only the counts were late"],
)
def test_a_late_finish_alone_keeps_the_speed(timeline):
    assert call_of("openai-chat", timeline)["decode_speed"] == ABOUT_100


@pytest.mark.parametrize("reason", ["length", "content_filter", "tool_calls", "time_limit", "SAFETY"])
def test_other_finish_reasons_are_no_errors(reason):
    assert call_of("openai-chat", words(0.1, 3) + ending(0.5, 3, reason))["outcome"] == "ok"


def test_a_job_that_the_app_cancelled_is_no_error():
    assert (
        call_of("openai-responses", [(0.1, RESPONSE_WORD), (1, completed(status="cancelled"))])["outcome"]
        == "cancelled"
    )


@pytest.mark.parametrize(
    ("name", "frames", "tier"),
    [
        ("openai-chat", [chat(beside={"service_tier": "flex"})], "flex"),
        ("openai-chat", [chat(beside={"service_tier": "on_demand"})], None),
        ("openai-chat", [chat(beside={"service_tier": "for Ann's team"})], None),
        ("openai-responses", [completed(service_tier="priority")], "priority"),
        ("openai-responses", [completed(service_tier="priority"), completed(service_tier="default")], None),
        ("anthropic", [message("start", service_tier="priority"), message("delta", speed="standard")], "priority"),
        ("anthropic", [message("start", speed="fast"), message("delta", service_tier="standard")], "fast"),
        ("gemini", [candidate(usage={"trafficType": "ON_DEMAND_FLEX"})], "flex"),
        ("gemini", [candidate(usage={"trafficType": "ON_DEMAND"})], None),
        ("gemini", [candidate(usage={"serviceTier": "priority"})], "priority"),
        ("gemini-interactions", [interaction(service_tier="flex")], "flex"),
        ("bedrock-converse", [aws("metadata", {"serviceTier": {"type": "flex"}})], "flex"),
        ("bedrock-converse", [aws("metadata", {"performanceConfig": {"latency": "optimized"}})], "optimized"),
    ],
)
def test_the_service_tier_is_the_reported_one_unless_that_is_the_default(name, frames, tier):
    assert call_of(name, [(1, data) for data in frames]).get("service_tier") == tier


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        (
            "openai-chat",
            chat(beside={"usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cache_write_tokens": 7}}}),
        ),
        ("openai-responses", completed(usage={"input_tokens": 9, "input_tokens_details": {"cache_write_tokens": 7}})),
        ("anthropic", message("start", input_tokens=2, cache_creation_input_tokens=7)),
        ("bedrock-converse", aws("metadata", {"usage": {"inputTokens": 2, "cacheWriteInputTokens": 7}})),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_cache_writes_are_counted_and_are_part_of_the_input(name, frame):
    reply = reply_of(name, frame)
    assert (reply.input_tokens, reply.cache_write_tokens) == (9, 7)


def test_an_app_that_leaves_at_the_finish_reason_keeps_counts_that_came_with_it():
    call = replay(
        [*words(0.2, 61), (0.8, b"".join(data for _, data in ending(0, 61)))], body=CHAT_BODY, exhausted=False
    )
    assert call["tokenpace.generation_speed"] == ABOUT_100


def test_a_resumed_response_has_its_counts_and_no_speed():
    frames = [*words(0.1, 30, RESPONSE_WORD), (0.4, completed(500))]
    call = replay(frames, "/v1/responses/resp_1?stream=true&starting_after=470", None, method="GET")
    assert (call["tokenpace.usage.output_tokens"], call["tokenpace.withheld"]) == (500, "continued")
    assert not {"tokenpace.time_to_first_token", "tokenpace.throughput"} & call.keys()


def test_each_hop_of_an_interaction_counts_and_times_its_own_tokens():
    format = FORMATS["gemini-interactions"]
    body = {"model": "m", "stream": True, "continuation_token": "t", "previous_interaction_id": "i1"}
    end = interaction(status="requires_continuation", usage={"total_input_tokens": 900, "total_output_tokens": 51})
    call = replay([*words(0.2, 51, format.frames(1, 9)[1][0]), (0.7, end)], format.path, body)
    assert (call["tokenpace.outcome"], call["tokenpace.usage.output_tokens"]) == ("ok", 51)
    assert call["tokenpace.decode_speed"] == ABOUT_100
