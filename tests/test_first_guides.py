"""The code in the guides to the first figures and to where the data goes."""

import re
import shlex
import sys

import pytest
from support.apps import CHAT_PATH, post
from support.collector import collecting
from support.commands import TOKENPACE, finish, saved
from support.guides import code_in, variables_in
from support.provider import chat

import tokenpace

FIRST, DATA = "guides/first-figures.md", "guides/where-the-data-goes.md"


@pytest.fixture
def run(provider, tmp_path):
    pytest.importorskip("openai")

    def run(*command, **variables):
        settings = {"OPENAI_BASE_URL": f"{provider.play(chat(0, 0)).url}/v1", "OPENAI_API_KEY": "unused"}
        done = finish(*command, cwd=tmp_path, **settings, **variables)
        assert done.returncode == 0, done.stderr
        return done

    return run


def test_the_first_row_and_that_a_named_collector_gets_the_call_too(run):
    with collecting() as collector:
        variables = variables_in(DATA, "OTEL_SERVICE_NAME") | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        done = run(sys.executable, "-c", code_in(FIRST, "console=True"), **variables)
    assert re.fullmatch(r"[\d:]{8}  gpt-4o-mini .* to first.*\n", done.stderr)
    assert len(collector.calls()) == 1 and all(b"shop" in body for _, body in collector.posts)


def test_run_and_report(run, tmp_path):
    pytest.importorskip("rich")
    (tmp_path / "app.py").write_text(code_in(FIRST, "console=True").replace("tokenpace.instrument(console=True)", ""))
    for _, *words in map(shlex.split, code_in(FIRST, "tokenpace run", "sh").splitlines()):
        done = run(*TOKENPACE, *(sys.executable if word == "python" else word for word in words))
    assert len(saved(tmp_path / "calls.jsonl")) == 1 and "gpt-4o-mini" in done.stdout


def test_a_notebook(run):
    pytest.importorskip("pandas")
    done = run(sys.executable, "-c", code_in(FIRST, "pandas") + "assert len(calls) == 2")
    assert "at length" in done.stdout and "briefly" in done.stdout


def test_a_serverless_handler_flushes_before_it_returns(provider, seen, monkeypatch):
    flushed, url = [], provider.play(chat(0, 0)).url + CHAT_PATH
    monkeypatch.setattr(seen.tracer_provider, "force_flush", lambda _: flushed.append(len(seen.spans())))
    names = {"tokenpace": tokenpace, "ask": lambda question: post("httpx", url)}
    exec(code_in(DATA, "def handler"), names)
    assert b"ab " in names["handler"]({"question": "Why?"}, None)
    assert flushed == [1]
