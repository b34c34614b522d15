"""OpenAI's chat completions and legacy completions, with what the compatible servers add to them."""

import re

from tokenpace._core.reply import Request
from tokenpace._wire.fields import (
    UNKNOWN_MODEL,
    Json,
    count,
    is_conversation,
    is_list,
    mapping,
    mappings,
    name,
    seconds,
    segment,
    total,
)
from tokenpace._wire.format import Format
from tokenpace._wire.tally import Tally

_PLAIN_KEYS = {"role", "content", "refusal"}
_TIMING_KEYS = {"metrics", "latency_checkpoint", "time_info"}


def describe(path: str, body: Json) -> Request | None:
    model = name(body.get("model")) or segment(path, "/deployments/") or segment(path, "/engines/")
    messages, prompt = body.get("messages"), body.get("prompt")
    choices = count(body.get("n")) or 1
    on_vertex = path.endswith("Predict")
    if is_conversation(messages) or (model and is_list(messages)):
        operation = "chat"
    elif (isinstance(prompt, str) or is_list(prompt)) and (model or "max_tokens" in body or "/v1/completions" in path):
        operation = "text_completion"
        # A list is a batch of prompts, unless it is the token ids of one.
        if isinstance(prompt, (list, tuple)) and prompt and not isinstance(prompt[0], int):
            choices *= len(prompt)
    else:
        return None
    if on_vertex:
        model = model or segment(path, "/models/")
    stream = body.get("stream") is True
    options = body.get("stream_options")
    undecided = options is None or (isinstance(options, dict) and options.get("include_usage") is None)
    return Request(operation, model or UNKNOWN_MODEL, stream, choices, stream and undecided)


def frame(tally: Tally, event: str, payload: Json) -> None:
    had_token, had_answer = tally.reply.first_token, tally.reply.first_answer
    tally.identify(payload.get("model"), payload.get("id"), payload.get("provider"))
    usage = payload.get("usage")
    for position, choice in enumerate(mappings(payload.get("choices"))):
        _choice(tally, choice, position)
        usage = usage or choice.get("usage")  # Moonshot
    if "x_groq" in payload:
        groq = mapping(payload["x_groq"])
        usage = usage or groq.get("usage")
        if groq.get("error"):
            tally.fail(groq["error"])
    timings = mapping(payload.get("timings"))
    if usage or timings:
        _counts(tally, mapping(usage), timings)
        tally.running_count(had_token, had_answer)
    if usage or timings or (tally.reply.finished and not _TIMING_KEYS.isdisjoint(payload)):
        _timings(tally, payload, mapping(usage), timings)


def whole(tally: Tally, payload: Json) -> bool:
    frame(tally, "", payload)
    return is_list(payload.get("choices"))


def _choice(tally: Tally, choice: Json, position: int) -> None:
    # Perplexity sends the message so far beside each delta; Mistral on Bedrock streams messages and no deltas.
    delta = mapping(choice["delta"] if "delta" in choice else choice.get("message"))
    if not delta:
        tally.answer(choice.get("text"))
    elif _PLAIN_KEYS.issuperset(delta) and isinstance(delta.get("content"), str):
        tally.answer(delta["content"], delta.get("refusal"))
    else:
        _reasoning(tally, delta)
        _answer(tally, delta)
    # vLLM has both keys, and its `stop_reason` is the stop string. Bedrock's vendors have only that one.
    if reason := choice["finish_reason"] if "finish_reason" in choice else choice.get("stop_reason"):
        tally.finish(reason, choice.get("index", position))
    if choice.get("error"):
        tally.fail(choice["error"])
    elif reason == "error":
        tally.fail()


def _reasoning(tally: Tally, delta: Json) -> None:
    for detail in mappings(delta.get("reasoning_details")):
        tally.reasoning(detail.get("summary"), summary=True)
        tally.reasoning(detail.get("text"))
        if detail.get("type") == "reasoning.encrypted":
            tally.sealed_reasoning()
    tally.reasoning(delta.get("reasoning_content") or delta.get("reasoning") or delta.get("reasoning_text"))


def _answer(tally: Tally, delta: Json) -> None:
    content = delta.get("content")
    tally.answer(content, delta.get("refusal"))
    for part in mappings(content):  # Mistral, Databricks
        tally.reasoning(part.get("thinking"))
        for thought in mappings(part.get("thinking") or part.get("summary")):
            tally.reasoning(thought.get("text"))
        tally.answer(part.get("text"))
    if calls := delta.get("tool_calls") or delta.get("executed_tools"):
        for call in mappings(calls):
            tool = mapping(call.get("function") or call.get("custom")) or call
            tally.answer(tool.get("name"), tool.get("arguments"), tool.get("input"))
    if function := delta.get("function_call"):
        tally.answer(mapping(function).get("name"), mapping(function).get("arguments"))
    if audio := delta.get("audio"):
        tally.answer(mapping(audio).get("data"), mapping(audio).get("transcript"))
    if images := delta.get("images"):  # OpenRouter
        tally.answer(*(mapping(image.get("image_url")).get("url") for image in mappings(images)))


def output_with_reasoning(usage: Json, input: int | None, output: int | None, reasoning: int | None) -> int | None:
    """xAI leaves reasoning out of the output and counts it in the total. The sum gives that away on any host."""
    if input is not None and output is not None and count(usage.get("total_tokens")) == total(input, output, reasoning):
        return total(output, reasoning)
    return output


def _counts(tally: Tally, usage: Json, timings: Json) -> None:
    input = count(usage.get("prompt_tokens"), usage.get("input_tokens"))
    output = count(usage.get("completion_tokens"), usage.get("output_tokens"))
    cached = count(
        mapping(usage.get("prompt_tokens_details")).get("cached_tokens"),
        usage.get("prompt_cache_hit_tokens"),  # DeepSeek
        usage.get("cached_tokens"),  # Together, Moonshot
        usage.get("num_cached_tokens"),  # Mistral
        usage.get("cache_read_input_tokens"),  # gateways to Anthropic
        timings.get("cache_n"),
    )
    details = mapping(usage.get("completion_tokens_details"))
    reasoning = count(details.get("reasoning_tokens"), usage.get("reasoning_tokens"))
    if input is None and output is None:  # llama.cpp's timings are counts too, and come unasked.
        input, output = total(count(timings.get("prompt_n")), cached), count(timings.get("predicted_n"))
    tally.usage(input, output_with_reasoning(usage, input, output, reasoning), cached, reasoning)


def _timings(tally: Tally, payload: Json, usage: Json, llama: Json) -> None:
    if llama:
        tally.timings(
            prefill=seconds(llama.get("prompt_ms"), 1000), generation=seconds(llama.get("predicted_ms"), 1000)
        )
    if vllm := mapping(payload.get("metrics")):
        tally.timings(
            queue=seconds(vllm.get("queue_time_ms"), 1000),
            prefill=seconds(vllm.get("time_to_first_token_ms"), 1000),
            generation=seconds(vllm.get("generation_time_ms"), 1000),
        )
    if azure := mapping(payload.get("latency_checkpoint") or usage.get("latency_checkpoint")):
        tally.latencies(seconds(azure.get("engine_ttft_ms"), 1000), seconds(azure.get("engine_ttlt_ms"), 1000))
    times = mapping(payload.get("time_info")) or usage  # Cerebras, Groq
    if "completion_time" in times:
        tally.timings(
            queue=seconds(times.get("queue_time")),
            prefill=seconds(times.get("prompt_time")),
            generation=seconds(times.get("completion_time")),
        )


FORMAT = Format(
    describe,
    frame,
    whole,
    # error, finish_reason, *_tokens, llama.cpp's prompt_ms, and choices that are empty
    notable=re.compile(rb'o(?:r(?<=error)(?!": ?null)|n"(?<=_reason")(?!: ?(?:null|""))|kens"|mpt_ms"|ices": ?\[ ?\])'),
    marker=b'"choices"',
    answering=re.compile(
        rb'"(?:content|refusal|tool_calls|executed_tools|function_call|audio|images|reasoning\.encrypted)"'
        rb'(?!: ?(?:null|""|\[\]))'
    ),
    free_text=re.compile(rb'"(?:content|arguments|text|obfuscation)": ?"([^"\\]*(?:\\.[^"\\]*)*)"'),
)
