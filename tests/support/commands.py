"""Runs `tokenpace` and other programs as a user would, in processes of their own."""

import contextlib
import json
import os
import queue
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

TOKENPACE = [sys.executable, "-m", "tokenpace"]
PATIENCE = 90


def environment(**variables):
    """Without the settings of whoever runs the tests, which could send the calls elsewhere."""
    theirs = re.compile(r"(OTEL|TOKENPACE|OPENAI|ANTHROPIC|GOOGLE|OLLAMA)_.*|.*_PROXY", re.IGNORECASE)
    kept = {name: value for name, value in os.environ.items() if not theirs.fullmatch(name)}
    return {**kept, "PYTHONIOENCODING": "utf-8", **{name: str(value) for name, value in variables.items()}}


def finish(*command, cwd=None, stdin="", timeout=PATIENCE, **variables):
    options = {"capture_output": True, "encoding": "utf-8", "input": stdin, "cwd": cwd, "timeout": timeout}
    return subprocess.run(list(map(str, command)), env=environment(**variables), **options)


def saved(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


class Lines:
    """A pipe that is read as it fills, so that the process never blocks on it."""

    def __init__(self, pipe):
        self._lines = queue.Queue()
        threading.Thread(target=self._read, args=(pipe,), daemon=True).start()

    def _read(self, pipe):
        with pipe:
            for line in pipe:
                self._lines.put(line.decode().removesuffix("\n"))
        self._lines.put(None)

    def next(self):
        return self._lines.get(timeout=PATIENCE)

    def find(self, pattern):
        seen = []
        for line in iter(self.next, None):
            if match := re.search(pattern, line):
                return match
            seen.append(line)
        raise AssertionError(f"no {pattern!r} in {seen}")

    def rest(self):
        return list(iter(self.next, None))


@contextlib.contextmanager
def running(*command, cwd=None, **variables):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(list(map(str, command)), env=environment(**variables), cwd=cwd, **pipes)
    process.out, process.err = Lines(process.stdout), Lines(process.stderr)
    try:
        yield process
    finally:
        stop(process)


def stop(process):
    process.terminate()
    try:
        process.wait(20)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


@contextlib.contextmanager
def watching(*arguments):
    """`tokenpace watch` on a free port."""
    with running(*TOKENPACE, "watch", "--port", "0", *arguments) as process:
        address = process.err.find(r"ENDPOINT=(http://127.0.0.1:(\d+))")
        process.url, process.port = address[1], int(address[2])
        yield process


@contextlib.contextmanager
def proxying(upstream, *arguments, **variables):
    """`tokenpace proxy` on a free port."""
    with running(*TOKENPACE, "proxy", upstream, "--port", "0", *arguments, **variables) as process:
        address = process.err.find(r"http://127.0.0.1:(\d+)")
        process.url, process.port = address[0], int(address[1])
        yield process


def base_urls(url):
    """For `run --proxy`, so that no relay leads to a vendor."""
    others = dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "OLLAMA_HOST"), url)
    return {"OPENAI_BASE_URL": f"{url}/v1", **others}


@contextlib.contextmanager
def dead_url():
    """A port that is ours and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def peak_megabytes(process):
    """On Linux."""
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6


def interrupt(process):
    process.send_signal(signal.SIGINT)
    return process.wait(PATIENCE)
