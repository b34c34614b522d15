"""`httpx2.alias_httpx()` gives one library two names, and refuses to if httpx has been imported."""

import json
import subprocess
import sys

import pytest
from support.apps import CHAT, CHAT_PATH
from support.provider import chat

STEPS = {
    "alias": "import httpx2; httpx2.alias_httpx()",
    "import": "import httpx",
    "instrument": "import tokenpace; tokenpace.instrument(log_file=sys.argv[2], request_usage=True)",
}


@pytest.mark.parametrize("order", ["instrument alias import", "alias instrument import", "alias import instrument"])
def test_a_call_through_the_alias_is_recorded_once(provider, tmp_path, order):
    pytest.importorskip("httpx2")
    log, play = tmp_path / "calls.jsonl", provider.play(chat(first=0, lasting=0, tokens=3))
    steps = [STEPS[step] for step in order.split()]
    program = ["import sys", *steps, "assert httpx is httpx2", f"print(httpx.post(sys.argv[1], json={CHAT}).text)"]
    command = [sys.executable, "-c", "\n".join(program), play.url + CHAT_PATH, log]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("ab ") == 3 and "usage" not in done.stdout
    (call,) = map(json.loads, log.read_text().splitlines())
    assert (call["tokenpace.attempts"], call["tokenpace.usage.output_tokens"]) == (1, 3)
