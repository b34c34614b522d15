"""OpenAI's chat completions and legacy completions, with what the compatible servers add to them."""

from tokenpace._core.reply import Request
from tokenpace._wire.fields import (
    PCM_RATE,
    PCM_WIDTH,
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
    declines = stream and mapping(options).get("include_usage") is False
    request = Request(operation, model or UNKNOWN_MODEL, stream, choices, declines_usage=declines)
    if is_list(modalities := body.get("modalities")) and "audio" in (modalities or ()):
        is_pcm = mapping(body.get("audio")).get("format") == "pcm16"
        request = request._replace(wants_audio=True, audio_rate=PCM_RATE * PCM_WIDTH if is_pcm else None)
    return request._replace(may_ask_usage=True, shape=frozenset(body)) if stream and undecided else request


def fits(event: str, payload: Json) -> bool:
    return is_list(payload.get("choices"))


def frame(tally: Tally, event: str, payload: Json) -> None:
    tally.identify(payload.get("model") or payload.get("model_id"), payload.get("id"), payload.get("provider"))
    tally.service_tier(payload.get("service_tier"))
    usage = payload.get("usage")
    for position, choice in enumerate(mappings(payload.get("choices"))):
        _choice(tally, choice, position, payload.get("modality"))
        usage = usage or choice.get("usage")  # Moonshot
    if groq := mapping(payload.get("x_groq")):
        usage = usage or groq.get("usage")
        if groq.get("error"):
            tally.fail(groq["error"])
    if timings := mapping(payload.get("timings")):
        llama_timings(tally, timings)
    if usage:
        counts(tally, mapping(usage))
    if usage or timings:
        tally.running_count()
    if usage or (tally.reply.finished and not _TIMING_KEYS.isdisjoint(payload)):
        _timings(tally, payload, mapping(usage))


def _choice(tally: Tally, choice: Json, position: int, modality: object) -> None:
    # Perplexity sends the message so far beside each delta; Mistral on Bedrock streams messages and no deltas.
    if delta := mapping(choice["delta"] if "delta" in choice else choice.get("message")):
        _reasoning(tally, delta)
        _answer(tally, delta, modality)
        _tool_calls(tally, delta)
    else:
        tally.text(choice.get("text"))
    if choice.get("error"):
        tally.fail(choice["error"])
    # vLLM has both keys, and its `stop_reason` is the stop string. Bedrock's vendors have only that one.
    reason = choice["finish_reason"] if "finish_reason" in choice else choice.get("stop_reason")
    tally.finish(reason, choice.get("index", position))


def _reasoning(tally: Tally, delta: Json) -> None:
    thought = delta.get("reasoning_content") or delta.get("reasoning") or delta.get("reasoning_text")
    for detail in mappings(delta.get("reasoning_details")):
        if detail.get("summary") or detail.get("text"):
            tally.reasoning(detail.get("summary") or detail["text"], summary=bool(detail.get("summary")))
            thought = None  # It is the same text again.
        if detail.get("type") == "reasoning.encrypted":
            tally.sealed_reasoning()
    tally.reasoning(thought)


def _answer(tally: Tally, delta: Json, modality: object) -> None:
    content = delta.get("content")
    if mapping(mapping(delta.get("extra_content")).get("google")).get("thought") is True:
        tally.reasoning(content, summary=True)
        return
    if modality == "audio":  # vLLM-Omni
        tally.audio(content)
    elif content and tally.request.wants_audio:
        tally.transcript(content)
    else:
        tally.text(content or delta.get("refusal"))
    for part in mappings(content):  # Mistral, Databricks
        tally.reasoning(part.get("thinking"))
        for thought in mappings(part.get("thinking") or part.get("summary")):
            tally.reasoning(thought.get("text"))
        tally.text(part.get("text"))
    if audio := mapping(delta.get("audio")):
        tally.audio(audio.get("data"))
        tally.transcript(audio.get("transcript"))
    for image in mappings(delta.get("images")):  # OpenRouter
        tally.media(mapping(image.get("image_url")).get("url"))
    if any(note.get("type") == "url_citation" for note in mappings(delta.get("annotations"))):
        tally.server_work()


def _tool_calls(tally: Tally, delta: Json) -> None:
    executed = mappings(delta.get("executed_tools"))  # Groq
    for call in mappings(delta.get("tool_calls")) or executed:
        tool = mapping(call.get("function") or call.get("custom")) or call
        # Some servers repeat the id in every frame of a call, even in an empty last one.
        opens = "call" not in tally.notes or call.get("id") not in (None, "", tally.notes["call"])
        if opens:
            tally.notes["call"] = call.get("id")
        tally.tool_call(tool.get("name"), tool.get("arguments") or tool.get("input"), opens=opens)
    if executed:
        tally.server_work()
    if function := mapping(delta.get("function_call")):
        tally.tool_call(function.get("name"), function.get("arguments"))


def counts(tally: Tally, usage: Json) -> None:
    """Reads the `usage` of a chat, a completion or a Response."""
    input = count(usage.get("prompt_tokens"), usage.get("input_tokens"))
    output = count(usage.get("completion_tokens"), usage.get("output_tokens"))
    of_input = mapping(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    of_output = mapping(usage.get("completion_tokens_details") or usage.get("output_tokens_details"))
    cached = count(
        of_input.get("cached_tokens"),
        usage.get("prompt_cache_hit_tokens"),  # DeepSeek
        usage.get("cached_tokens"),  # Together, Moonshot
        usage.get("num_cached_tokens"),  # Mistral
        usage.get("cache_read_input_tokens"),  # gateways to Anthropic
    )
    written = count(
        of_input.get("cache_write_tokens"),
        of_input.get("cache_creation_tokens"),  # LiteLLM
        usage.get("cache_creation_input_tokens"),
    )
    reasoning = count(of_output.get("reasoning_tokens"), usage.get("reasoning_tokens"))
    if input and output is not None and (surplus := (count(usage.get("total_tokens")) or 0) - input - output) > 0:
        if surplus == reasoning:  # xAI leaves reasoning out of the output.
            output += surplus
        elif surplus == (cached or 0) + (written or 0):  # Some gateways to Anthropic leave the cache out of the input.
            input += surplus
        elif not reasoning:  # Gemini's thinking shows nowhere else.
            output, reasoning = output + surplus, surplus
    tally.usage(input, output, cached, reasoning, written)
    if rejected := count(of_output.get("rejected_prediction_tokens")):
        tally.reply.rejected_tokens = rejected
    searches = mapping(usage.get("server_tool_use") or usage.get("server_tool_use_details"))  # OpenRouter
    if any(searches.values()) or usage.get("num_sources_used") or usage.get("num_server_side_tools_used"):  # xAI
        tally.server_work()


def llama_timings(tally: Tally, timings: Json) -> None:
    """They are counts too, and come unasked."""
    cached = count(timings.get("cache_n"))
    tally.usage(total(count(timings.get("prompt_n")), cached), count(timings.get("predicted_n")), cached)
    prefill, generation = (seconds(timings.get(key), 1000) for key in ("prompt_ms", "predicted_ms"))
    tally.timings(prefill=prefill, generation=generation)


def _timings(tally: Tally, payload: Json, usage: Json) -> None:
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


FORMAT = Format(fits, frame)
