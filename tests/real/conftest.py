"""Real model servers on loopback, as `install.sh` leaves them. Each serves SmolLM2-135M-Instruct as `smol`."""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest
from support.commands import stop

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tokenpace" / "real"
MODEL_FILE = CACHE / "smol-q8.gguf"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(scope="session")
def llama_url(tmp_path_factory):
    """Without /v1. One slot, one thread, a context of 4,096 tokens and no prompt cache."""
    port = free_port()
    command = [CACHE / "llama.cpp/bin/llama-server", "--model", MODEL_FILE, "--alias", "smol"]
    command += f"--host 127.0.0.1 --port {port} --threads 1 --threads-batch 1 --ctx-size 4096 --parallel 1".split()
    command += ["--no-cache-prompt", "--cache-ram", "0", "--offline", "--metrics"]
    variables = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    with serving(command, variables, port, tmp_path_factory.mktemp("llama")) as url:
        yield url


@pytest.fixture(scope="session")
def ollama_url(tmp_path_factory):
    """Without /v1. One slot, one thread and a context of 4,096 tokens."""
    port = free_port()
    variables = {
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": str(CACHE / "ollama-models"),
        "OLLAMA_KEEP_ALIVE": "1h",
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_NOPRUNE": "1",
        "OLLAMA_NUM_PARALLEL": "1",
    }
    with serving([CACHE / "ollama/bin/ollama", "serve"], variables, port, tmp_path_factory.mktemp("ollama")) as url:
        yield url


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, variables, port, home):
    if not MODEL_FILE.exists():
        pytest.fail("the model servers are not installed: run tests/real/install.sh", pytrace=False)
    url, log = f"http://127.0.0.1:{port}", home / "server.log"
    with log.open("wb") as output:
        environment = {**os.environ, **variables, "HOME": str(home)}
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 180
        while not answers(url):
            if server.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"{command[0].name} did not start:\n{log.read_text(errors='replace')}", pytrace=False)
            time.sleep(0.2)
        yield url
    finally:
        stop(server)


def answers(url):
    """A whole call, which also loads the model and warms it up."""
    body = {"model": "smol", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/v1/chat/completions", json.dumps(body).encode(), headers)
    try:
        with DIRECT.open(request, timeout=120) as reply:
            return bool(json.load(reply)["choices"])
    except OSError:
        return False
