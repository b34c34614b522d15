"""Which requests are LLM calls, and what they ask for."""

import json

import pytest
from support.formats import FORMATS, MESSAGES

from tokenpace._core.reply import Request
from tokenpace._wire.routes import match

ARN = "arn:aws:bedrock:us-east-1:123456789012"
QUOTED_ARN = ARN.replace(":", "%3A")
VERTEX = "/v1/projects/987654321/locations/us-central1"
CHAT = {"messages": MESSAGES}


def describe(path, body):
    route = match(path)
    return route and route.describe(path, body, {})


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
def test_a_body_may_be_bytes_text_or_already_parsed(format):
    text = json.dumps(format.body)
    (request,) = {describe(format.path, body) for body in (text, text.encode(), format.body)}
    assert (request.model, request.stream) == ("m", True)


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize("body", [b"", b"a=1", b"[1]", b"\xff", b"[" * 5000, b'{"say":"hi","stream":true}'], ids=len)
def test_a_known_path_with_another_body_is_no_call(format, body):
    assert describe(format.path, body) is None


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages/count_tokens", {"model": "m", **CHAT}),
        ("/v1/responses/input_tokens", {"model": "m", "input": "Hi"}),
        ("/v1/responses", {"model": "m", "input": "Hi", "background": True}),
        ("/v1/threads/t/messages", {"role": "user", "content": "Hi"}),
        ("/v1/chat/completions/chatcmpl-1", {"metadata": {}}),
        ("/sms/messages", {"messages": [{"to": "1", "text": "Hi"}]}),
        ("/surveys/1/responses", {"input": "Yes"}),
        ("/api/chat", CHAT),
        ("/api/chat", {"model": "m", "messages": []}),
        ("/api/generate", {"model": "m", "keep_alive": 0}),
        ("/v1/chat", {"message": "Hi"}),
        ("/chain/invoke", CHAT),
        ("/interactions", {"type": 1, "input": "Hi"}),
        ("/v1beta/models/m:countTokens", {"contents": []}),
        (f"{VERTEX}/publishers/anthropic/models/count-tokens:rawPredict", {"model": "m", **CHAT}),
        (f"{VERTEX}/endpoints/1:rawPredict", {"instances": [{}]}),
        ("/endpoints/classifier/invocations", {"inputs": "Hi"}),
        ("/endpoints/pictures/invocations", {"prompt": "A cat"}),
        ("/endpoints/m/async-invocations", CHAT),
        ("/runtimes/agent/invocations", CHAT),
        ("/serving-endpoints/churn/invocations", {"dataframe_records": [{}]}),
        ("/ml/v1/text/tokenization", {"model_id": "m", "input": "Hi"}),
        ("/reports/generate", {"text": "Hi"}),
        ("/tasks/completion", {"prompt": "Done?"}),
        ("/", {"inputs": "Hi"}),
        ("/", {"TableName": "t"}),
        ("/videos/embed", {"url": "x"}),
        (f"{VERTEX}/publishers/google/models/imagen-4:predict", {"instances": [{}]}),
        ("/model/stability.sd3-large-v1%3A0/invoke", {"prompt": "A cat"}),
        (f"/model/{QUOTED_ARN}%3Aprovisioned-model%2Fx/invoke", {"prompt": "A cat", "aspect_ratio": "1:1"}),
        ("/model/amazon.nova-canvas-v1%3A0/invoke", {"taskType": "TEXT_IMAGE"}),
    ],
)
def test_neighbouring_apis_are_no_calls(path, body):
    assert describe(path, body) is None


@pytest.mark.parametrize(
    ("path", "body", "model"),
    [
        ("/openai/deployments/my%20gpt/chat/completions", CHAT, "my gpt"),
        ("/openai/deployments/mine/chat/completions/", {**CHAT, "model": "gpt-4o"}, "gpt-4o"),
        ("/v1/chat/completions", CHAT, "unknown"),
        ("/v1/responses", {"prompt": {"id": "pmpt_1"}}, "unknown"),
        ("/v1/complete", {"model": "claude-2", "prompt": "Hi"}, "claude-2"),
        ("/chat/completions", {**CHAT, "model": "projects/987/locations/us/endpoints/5"}, "endpoints/5"),
        ("/chat/completions", {**CHAT, "model": "projects/p/locations/us/publishers/google/models/g"}, "g"),
        ("/chat/completions", {**CHAT, "model": f"bedrock/{ARN}:imported-model/x"}, "bedrock/imported-model/x"),
        ("/chat/completions", {**CHAT, "model": "a\x1b[2J\ud800" + "b" * 999}, "a[2J" + "b" * 252),
        (f"{VERTEX}/publishers/google/models/gemini-3:generateContent", {"contents": []}, "gemini-3"),
        (f"{VERTEX}/endpoints/5:generateContent", {"contents": []}, "endpoints/5"),
        (f"{VERTEX}/publishers/anthropic/models/claude%402026:rawPredict", CHAT, "claude@2026"),
        (f"{VERTEX}/publishers/mistralai/models/large:rawPredict", CHAT, "large"),
        ("/model/us.amazon.nova-pro-v1%3A0/converse", CHAT, "us.amazon.nova-pro-v1:0"),
        (f"/model/{QUOTED_ARN}%3Ainference-profile%2Fus.meta.llama/converse", CHAT, "us.meta.llama"),
        (f"/model/{ARN}:application-inference-profile/x/invoke", CHAT, "application-inference-profile/x"),
        (f"/model/{QUOTED_ARN}%3Aprompt%2FP1/converse", {"promptVariables": {}}, "prompt/P1"),
        ("/endpoints/mine/invocations-response-stream", {"inputs": "Hi"}, "mine"),
        ("/serving-endpoints/mine/invocations", {"prompt": "Hi"}, "mine"),
        ("/ml/v1/deployments/mine/text/generation_stream", {"parameters": {}}, "mine"),
        ("/infill", {"input_prefix": "a", "input_suffix": "b"}, "unknown"),
        ("http://127.0.0.1:8080/", {"inputs": "Hi", "parameters": {}, "stream": False}, "unknown"),
        ("/model/amazon.titan-text-lite-v1/invoke", {"inputText": "Hi"}, "amazon.titan-text-lite-v1"),
    ],
)
def test_the_model_is_named_without_an_account_or_project(path, body, model):
    assert describe(path, body).model == model


@pytest.mark.parametrize(
    ("extra", "may_ask"),
    [
        ({"stream": True}, True),
        ({"stream": True, "stream_options": None}, True),
        ({"stream": True, "stream_options": {"include_obfuscation": False}}, True),
        ({"stream": True, "stream_options": {"include_usage": False}}, False),
        ({"stream": True, "stream_options": {"include_usage": True}}, False),
        ({"stream": False}, False),
    ],
)
def test_usage_may_be_asked_for_only_where_a_stream_has_made_no_choice(extra, may_ask):
    assert describe("/v1/chat/completions", {**CHAT, **extra}).may_ask_usage == may_ask


@pytest.mark.parametrize(("prompt", "choices"), [("a", 2), (["a", "b", "c"], 6), ([1, 2, 3], 2), ([[1], [2]], 4)])
def test_a_batch_of_prompts_multiplies_the_choices(prompt, choices):
    assert describe("/v1/completions", {"prompt": prompt, "n": 2}).choices == choices


def test_ollama_streams_unless_told_not_to():
    assert describe("/api/generate", {"model": "m", "prompt": "Hi"}) == Request("text_completion", "m", True)


@pytest.mark.parametrize("name", ["sagemaker-chat", "databricks", "watsonx-chat", "snowflake", "llama.cpp"])
def test_routes_that_are_not_openais_own_are_never_asked_for_usage(name):
    assert not describe(FORMATS[name].path, {**FORMATS[name].body, "stream": True}).may_ask_usage


@pytest.mark.parametrize(
    ("url", "resumes"),
    [
        ("/v1/responses/resp_1?stream=true&starting_after=5", True),
        ("/openai/responses/resp_1?api-version=1&stream=true", True),
        ("https://example.com/v1beta/interactions/i1?last_event_id=e&stream=true", True),
        ("/v1/responses/resp_1", False),
        ("/v1/responses/resp_1?stream=false", False),
        ("/v1/responses/resp_1/input_items?stream=true", False),
        ("/surveys/responses/1?stream=true", False),
        ("/v1/chat/completions", False),
    ],
)
def test_a_get_is_a_call_only_if_it_resumes_a_stream(url, resumes):
    route = match(url, "GET")
    assert bool(route and route.describe(url, None, {}).resumes) == resumes
