"""Runs the code in the guides to web apps, agents and an app's own figures, as it is printed."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from support.apps import assert_not_withheld
from support.call_logs import report
from support.commands import finish, saved
from support.guides import code_in
from support.provider import Frame, chat, completion

from tokenpace._clock import stalls
from tokenpace._core import catalog
from tokenpace._core.recent import MOST_KEPT
from tokenpace._core.sessions import RACE_MARGIN
from tokenpace._open_session import KEPT_CALLS

DOCS = Path(__file__).parents[1] / "docs"
WEB, IN_APP = "guides/web-and-agents.md", "guides/in-your-app.md"
ASK = "import openai\ndef ask(*_, **__): return openai.OpenAI().chat.completions.create(model='m', messages=[]).id\n"


@pytest.fixture
def run(provider, tmp_path):
    def run(page, containing, reply, before="", after="", **variables):
        """Runs the one block of `page` that has the text `containing`, and returns its output and records."""
        code = code_in(page, containing)
        for package in ("openai", *re.findall(r"^(?:import|from) (\w+)", code, re.MULTILINE)):
            pytest.importorskip(package)
        script, log = tmp_path / "guide.py", tmp_path / "log"
        script.write_text("\n".join((before, code, after)), encoding="utf-8")
        settings = {"OPENAI_BASE_URL": f"{provider.play(reply).url}/v1", "OPENAI_API_KEY": "unused"}
        result = finish(sys.executable, script, TOKENPACE_LOG_FILE=log, **settings, **variables)
        assert result.returncode == 0, result.stderr
        return result, saved(log)

    return run


def names(records):
    return [record["tokenpace.session.name"] for record in records]


def test_fastapi(run):
    visit = "from fastapi.testclient import TestClient\nprint(TestClient(app).get('/chat/7?question=Why').text)"
    result, records = run(WEB, "fastapi", chat(0, 0, tokens=2), after=visit)
    assert (result.stdout, records[0]["feature"], names(records)) == ("ab ab \n", "help", ["GET /chat/{room}"] * 2)


def test_flask(run):
    visit = "app.get('/chat/<room>')(ask)\napp.test_client().get('/chat/7').data"
    _, records = run(WEB, "flask", completion(0), ASK, visit)
    assert names(records) == ["GET /chat/<room>"] * 2


def test_django(run):
    project = """
import django.conf, django.http, django.urls, httpx
django.conf.settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["app"])
urlpatterns = [django.urls.path("chat/<int:room>", lambda request, room: django.http.HttpResponse(ask()))]
"""
    visit = "httpx.Client(transport=httpx.WSGITransport(application)).get('http://app/chat/7')"
    _, records = run(WEB, "django", completion(0), ASK + project, visit)
    assert names(records) == ["GET /chat/<int:room>"] * 2


def test_an_agent(run):
    reply = completion(0, tokens=2)
    reply.frames = [Frame(0, b'{"object": "chat.completion", "created": 1, ' + reply.frames[0].data[1:])]
    result, records = run(WEB, "pydantic_ai", reply)
    assert (result.stdout, names(records)) == ("ab ab \n", ["support"] * 2)
    assert re.search(r"support +session +1 call .* to first text", result.stderr)


def test_saying_when_the_app_answered(run):
    app = "import time, tokenpace\ntokenpace.instrument()\nquestion, write_answer, send_to_user = 'Why?', ask, print\n"
    app += "def check_policy(draft): time.sleep(0.3)"
    _, (call, session) = run(WEB, "check_policy", completion(0), ASK + app)
    assert session["tokenpace.session.text_wait"] >= call["tokenpace.duration"] + 0.3


def test_a_thread_of_ones_own(run):
    app = "import contextvars, threading, tokenpace\ntokenpace.instrument()\nquestion = 'Why?'"
    _, records = run(WEB, "threading", completion(0), ASK + app)
    assert names(records) == ["report"] * 2


@pytest.mark.clocked
def test_the_speed_under_a_reply(run):
    result, (call, _) = run(IN_APP, "tok/s", chat(0, 0.4, tokens=20), TOKENPACE_REQUEST_USAGE="true")
    assert_not_withheld({"withheld": call.get("tokenpace.withheld")})
    speed, wait = call["tokenpace.generation_speed"], call["tokenpace.stream_wait"]
    assert result.stdout == "ab " * 20 + f"\n{speed:.0f} tok/s, first token after {wait:.1f} s\n"


def test_a_provider_that_hangs_meets_its_deadline_and_is_not_asked_again(run, provider):
    twice = """
LONGEST_DEADLINE = SHORTEST_DEADLINE
async def main():
    for _ in range(2):
        print("".join([piece async for piece in answer("Why?")]))
asyncio.run(main())
"""
    spare = f"{provider.play(chat(0, 0, tokens=2)).url}/v1"
    result, records = run(IN_APP, "CLIENTS", chat(60), after=twice, LLAMA_URL=spare)
    asked = [(each["gen_ai.request.model"], each["tokenpace.wait_outcome"]) for each in records]
    assert (result.stdout, asked) == ("ab ab \n" * 2, [("gpt-4o-mini", "cancelled"), *[("my-llama", "token")] * 2])


def test_a_slower_test_is_caught(tmp_path, monkeypatch):
    (tmp_path / "conftest.py").write_text(code_in(IN_APP, "pytest.fixture"), encoding="utf-8")
    (tmp_path / "test_bot.py").write_text("""
import os, time, pytest, tokenpace

@pytest.mark.parametrize("question", range(10))
def test_refund(llm_session, question):
    with tokenpace.measure("tiny", provider="local"):
        time.sleep(float(os.environ["TAKES"]))
    assert len(llm_session.calls) <= 3
""")
    for log, seconds in (("main.jsonl", 0.01), ("calls.jsonl", 0.2)):
        result = finish(sys.executable, "-m", "pytest", cwd=tmp_path, TAKES=seconds, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
        assert result.returncode == 0, result.stdout
        (tmp_path / "calls.jsonl").rename(tmp_path / log)
    monkeypatch.chdir(tmp_path)
    _, _, *flags = shlex.split(code_in(IN_APP, "--baseline", "sh"))
    slower = report(*flags)
    assert slower.status == 1 and "test_refund" in "".join(slower.out.splitlines()[:3])
    assert report("main.jsonl", *flags[1:]).status == 0


def test_the_reference_has_the_codes_figures_and_limits():
    text = " ".join((DOCS / "reference/api.md").read_text(encoding="utf-8").split())
    figures = text.partition("### A session's figures")[2].partition("###")[0]
    in_code = {key.removeprefix("session.") for key in catalog.FIGURES if key.startswith("session.")}
    assert set(re.findall(r"\| `(\w+)` \|", figures)) == {*in_code, "calls"}
    for phrase in (
        f"newest {KEPT_CALLS:,} finished calls",
        f"process's newest {MOST_KEPT:,}",
        f"stalled for {stalls.SHORTEST_STALL * 1000:.0f} ms",
        f"every {stalls.PERIOD * 1000:.0f} ms",
        f"{RACE_MARGIN} s after its end",
        f"Within {RACE_MARGIN} s",
    ):
        assert phrase in text
