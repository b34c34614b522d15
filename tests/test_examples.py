import json
import sys
from pathlib import Path

import httpx
import pytest
from support.commands import PATIENCE, eventually, finish, running, saved, watching
from support.provider import chat, completion

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def watch(tmp_path):
    with watching("--save", tmp_path / "log") as process:
        process.records = lambda: saved(tmp_path / "log")
        yield process


def settings(play, watch):
    return {"OPENAI_BASE_URL": f"{play.url}/v1", "OPENAI_API_KEY": "key", "OTEL_EXPORTER_OTLP_ENDPOINT": watch.url}


def test_the_one_line_app_prints_its_answer_and_watch_prints_its_row(provider, watch):
    result = finish(sys.executable, EXAMPLES / "one_line.py", **settings(provider.play(chat(tokens=3)), watch))
    assert (result.stdout, result.stderr) == ("ab ab ab \n", "")
    assert "gpt-4o-mini" in watch.out.next()


def test_the_gateway_records_two_labelled_calls_in_one_session(provider, watch):
    play = provider.play(completion(after=0.3), chat(first=0.2, tokens=3))
    command = [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLES, "--port", "0", "gateway:app"]
    with running(*command, **settings(play, watch)) as server:
        url = server.err.find(r"http://127.0.0.1:\d+")[0]
        question = {"text": "Why?", "plan": "pro", "conversation": "c-7"}
        assert httpx.post(f"{url}/ask", json=question, trust_env=False, timeout=PATIENCE).text == "ab ab ab "
        eventually(lambda: len(watch.records()) == 3)
    topic, answer, session = watch.records()
    for record in (topic, answer, session):
        assert (record["plan"], record["gen_ai.conversation.id"]) == ("pro", "c-7")
    assert (topic["tokenpace.outcome"], answer["tokenpace.outcome"]) == ("ok", "ok")
    assert session["tokenpace.session.calls"] == 2
    assert session["tokenpace.session.text_wait"] > 0.3 + 0.2


def test_an_apps_own_providers_carry_the_spans_and_the_metrics(provider, watch):
    result = finish(sys.executable, EXAMPLES / "own_setup.py", **settings(provider.play(chat(tokens=3)), watch))
    answer, _, printed = result.stdout.partition("\n")
    assert (answer, result.stderr) == ("ab ab ab ", "")
    assert "gpt-4o-mini" in watch.out.next()
    (resource,) = json.loads(printed)["resource_metrics"]
    assert resource["resource"]["attributes"]["service.name"] == "summariser"
    metrics = {metric["name"] for scope in resource["scope_metrics"] for metric in scope["metrics"]}
    assert "tokenpace.calls" in metrics and "tokenpace.provider_duration" not in metrics
