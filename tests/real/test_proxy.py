"""curl, through the proxy, to llama.cpp, whose own timings are the truth."""

import json

import pytest
from support.commands import finish, interrupt, proxying, saved

pytestmark = pytest.mark.real


def test_the_figures_behind_the_proxy_are_those_of_llama_cpp(llama_url, tmp_path):
    messages = [{"role": "user", "content": "Tell me a very long story about a lighthouse keeper and her cat. " * 8}]
    body = json.dumps({"model": "smol", "messages": messages, "stream": True, "max_tokens": 64, "ignore_eos": True})
    with proxying(llama_url, "--save", tmp_path / "log") as proxy:
        url = f"{proxy.url}/v1/chat/completions"
        result = finish("curl", "-sSN", url, "-H", "Content-Type: application/json", "-d", body, timeout=300)
        assert interrupt(proxy) == 0
    *_, last, done = result.stdout.strip().split("\n\n")
    timings, (call,) = json.loads(last.removeprefix("data: "))["timings"], saved(tmp_path / "log")
    print(timings, call)
    assert done == "data: [DONE]"
    assert (call["tokenpace.usage.input_tokens"], call["tokenpace.usage.output_tokens"]) == (timings["prompt_n"], 64)
    assert call["tokenpace.time_to_first_token"] == pytest.approx(timings["prompt_ms"] / 1000, rel=0.1, abs=0.1)
    assert call["tokenpace.generation_time"] == pytest.approx(timings["predicted_ms"] / 1000, rel=0.1, abs=0.1)
