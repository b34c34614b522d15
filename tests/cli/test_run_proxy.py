import os
import shutil
import signal
import subprocess
import sys

import pytest
from support.commands import PATIENCE, TOKENPACE, base_urls, dead_url, environment, finish, proxying, running, saved
from support.guides import code_in
from support.provider import chat
from support.upstream import serving

from tokenpace._cli.errors import UsageError
from tokenpace._cli.live.run import relays

RUN = [*TOKENPACE, "run", "--proxy"]
GUIDE = "guides/other-programs.md"
APP = """
import os, httpx
body = {"model": "tiny", "messages": [], "stream": True, "stream_options": {"include_usage": True}}
print(httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body).status_code, flush=True)
"""
curl = pytest.mark.skipif(not shutil.which("curl") or os.name != "posix", reason="needs curl and a shell")


def as_installed(script):
    """A shell command for a block of the guide, whose `tokenpace` is that of this Python."""
    return ["sh", "-c", f'tokenpace() {{ "$0" -m tokenpace "$@"; }}\n{script}', sys.executable]


def test_a_variable_that_is_not_set_leads_to_its_vendor():
    assert {name: str(url) for name, url in relays.upstreams({"OPENAI_BASE_URL": " "}).items()} == {
        "OPENAI_BASE_URL": "https://api.openai.com/v1",
        "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
        "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
        "OLLAMA_HOST": "http://127.0.0.1:11434",
    }


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("0.0.0.0", "http://0.0.0.0:11434"),
        (":9", "http://127.0.0.1:9"),
        ("box:9/path", "http://box:9/path"),
        ("[::1]", "http://[::1]:11434"),
        ("https://box", "https://box"),
    ],
)
def test_ollamas_short_addresses_are_understood(text, url):
    assert str(relays.upstreams({"OLLAMA_HOST": text})["OLLAMA_HOST"]) == url


def test_a_variable_that_is_no_url_is_named():
    with pytest.raises(UsageError, match="ANTHROPIC_BASE_URL must be"):
        relays.upstreams({"ANTHROPIC_BASE_URL": "nonsense"})


@curl
def test_each_variable_leads_to_where_it_pointed_even_behind_a_corporate_proxy():
    line = "; ".join(f'curl -sS "${name}/x"' for name in relays.VENDORS)
    with serving() as upstream, dead_url() as corporate:
        variables = {name: f"{upstream.url}/{name}" for name in relays.VENDORS}
        result = finish(*RUN, "--", "sh", "-c", f"{line}; exit 3", http_proxy=corporate, **variables)
    assert (result.returncode, result.stdout) == (3, "ok" * 4)
    assert [target for _, target, _, _ in upstream.requests] == [f"/{name}/x" for name in variables]
    assert "no LLM calls were seen" in result.stderr and "tokenpace proxy URL" in result.stderr


@curl
def test_the_guides_script_is_measured(provider, tmp_path):
    (tmp_path / "ask.sh").write_text(code_in(GUIDE, "$OPENAI_BASE_URL/chat", "sh"))
    play = provider.play(chat(0.05, 0.05))
    command = as_installed(code_in(GUIDE, "-- sh ask.sh", "sh"))
    result = finish(*command, cwd=tmp_path, OPENAI_API_KEY="key", **base_urls(play.url))
    assert result.stdout.count('"ab "') == 20 and "12 in, 20 out" in result.stderr
    assert play.last.headers["authorization"] == "Bearer key"
    assert [call["server.port"] for call in saved(tmp_path / "calls.jsonl")] == [provider.port]


@curl
def test_the_guides_proxy_measures_curl(provider):
    upstream = code_in(GUIDE, "tokenpace proxy http", "sh").split()[2]
    with proxying(upstream.replace("http://localhost:11434", provider.play(chat(0.05, 0.05)).url)) as proxy:
        result = finish("sh", "-c", code_in(GUIDE, "curl -N http", "sh").replace("http://127.0.0.1:4319", proxy.url))
        assert result.stdout.count('"ab "') == 20 and "12 in, 20 out" in proxy.out.next()


@pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX signals")
def test_a_signal_reaches_the_program_and_not_the_relays():
    # In short steps, as Python holds a signal that comes just before a sleep until that sleep ends.
    program = "import time\nprint('ready', flush=True)\nfor _ in range(6000): time.sleep(0.1)"
    with dead_url() as url, running(*RUN, "--", sys.executable, "-c", program, **base_urls(url)) as process:
        process.out.find("ready")
        process.terminate()
        assert process.wait(PATIENCE) == -signal.SIGTERM
        assert "no LLM calls were seen" in process.err.next()


@pytest.mark.parametrize("own_line", ["", "import tokenpace; tokenpace.instrument(log_file='log')"])
def test_a_python_programs_call_counts_once(provider, tmp_path, own_line):
    variables = base_urls(provider.play(chat(0.02, 0.02)).url)
    result = finish(*RUN, "--save", "log", "--", sys.executable, "-c", own_line + APP, cwd=tmp_path, **variables)
    assert (result.stdout, result.stderr.count("12 in, 20 out")) == ("200\n", 1)
    assert [call["server.port"] for call in saved(tmp_path / "log")] == [provider.port]


def test_a_python_programs_session_still_has_its_call(provider, tmp_path):
    program = f"import tokenpace\nwith tokenpace.session('ask') as session: exec({APP!r})\nprint(len(session.calls))"
    variables = base_urls(provider.play(chat(0.02, 0.02)).url)
    result = finish(*RUN, "--save", "log", "--", sys.executable, "-c", program, cwd=tmp_path, **variables)
    assert result.stdout == "200\n1\n"
    assert sorted(record.get("tokenpace.session.calls", 0) for record in saved(tmp_path / "log")) == [0, 1]


@pytest.mark.skipif(os.name != "posix", reason="needs a terminal")
def test_at_a_terminal_rows_wait_until_the_program_has_ended(provider, tmp_path):
    # The program goes on until its call has been saved, which is when the row would be printed.
    program = APP + "import time\nwhile not os.path.getsize('log'): time.sleep(0.02)\ntime.sleep(0.2); print('the end')"
    screen, terminal = os.openpty()
    variables = environment(**base_urls(provider.play(chat(0.02, 0.02)).url))
    try:
        command = [*RUN, "--save", "log", "--", sys.executable, "-c", program]
        subprocess.run(command, env=variables, cwd=tmp_path, stdout=terminal, stderr=terminal, timeout=PATIENCE)
        shown = os.read(screen, 1 << 16).decode(errors="replace")
    finally:
        os.close(screen)
        os.close(terminal)
    assert shown.startswith("200\r\nthe end\r\n") and "12 in, 20 out" in shown
