"""The openai and Anthropic SDKs for Node, behind `tokenpace run --proxy`."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.commands import TOKENPACE, base_urls, finish, saved
from support.formats import FORMATS, WORD
from support.guides import code_in
from support.provider import Frame, Reply, chat

SDKS = ["openai@>=6", "@anthropic-ai/sdk@>=0.70"]
ANTHROPIC = """
import Anthropic from "@anthropic-ai/sdk";

const messages = [{ role: "user", content: "Hi" }];
const stream = new Anthropic().messages.stream({ model: "m", max_tokens: 99, messages });
process.stdout.write(await stream.finalText());
"""


@pytest.fixture(scope="module")
def modules():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tokenpace" / "node"
    if not (cache / ".complete").exists():
        if not (npm := shutil.which("npm")):
            pytest.skip("needs Node and npm")
        cache.mkdir(parents=True, exist_ok=True)
        subprocess.run([npm, "install", "--prefix", cache, "--ignore-scripts", "--no-audit", *SDKS], check=True)
        (cache / ".complete").touch()
    return cache / "node_modules"


@pytest.fixture
def node(modules, tmp_path):
    """Runs a program against `url`, and gives its result and the calls that were saved."""

    def run(program, url):
        (tmp_path / "node_modules").symlink_to(modules)
        (tmp_path / "app.mjs").write_text(program)
        variables = {"OPENAI_API_KEY": "key", "ANTHROPIC_API_KEY": "key", **base_urls(url)}
        command = [*TOKENPACE, "run", "--proxy", "--save", "log", "--", "node", "app.mjs"]
        return finish(*command, cwd=tmp_path, TOKENPACE_REQUEST_USAGE="true", **variables), saved(tmp_path / "log")

    return run


@pytest.mark.parametrize("compressed", [False, True])
def test_the_openai_sdk_gets_its_text_and_never_the_frame_with_the_counts(node, provider, compressed):
    program = code_in("guides/other-programs.md", "new OpenAI", "js")
    result, (call,) = node(program, provider.play(chat(gzip=compressed)).url)
    assert (result.returncode, result.stdout) == (0, "ab " * 20), result.stderr
    assert (call["tokenpace.outcome"], call["tokenpace.usage.output_tokens"]) == ("ok", 20)


def test_the_openai_sdk_raises_when_the_upstream_breaks_off(node, provider):
    reply = chat(ending="cut")
    del reply.frames[5:]
    result, (call,) = node(code_in("guides/other-programs.md", "new OpenAI", "js"), provider.play(reply).url)
    assert (result.returncode, call["tokenpace.outcome"]) == (1, "error")


@pytest.mark.parametrize("compressed", [False, True])
def test_the_anthropic_sdk_is_measured(node, provider, compressed):
    opening, tokens, closing = FORMATS["anthropic"].frames(20, 12)
    frames = [Frame(0.01 * index, data) for index, data in enumerate([*opening, *tokens, *closing])]
    result, (call,) = node(ANTHROPIC, provider.play(Reply(frames, gzip=compressed)).url)
    assert (result.returncode, result.stdout) == (0, WORD * 20), result.stderr
    assert (call["tokenpace.usage.input_tokens"], call["tokenpace.usage.output_tokens"]) == (12, 20)
