"""An app that makes planned calls with the openai SDK from forked workers, as a pre-fork server would.

Its one argument is the plan as JSON. Where its telemetry goes is up to the OTEL_* variables alone.
"""

import contextlib
import json
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai

import tokenpace


def command(*phases, processes=1, pause=0, freeze=False, **options):
    """Each worker makes all the calls of each phase, ten at a time, then flushes and pauses.

    With `freeze`, it stops itself between phases until it gets SIGCONT, as a serverless platform would stop it.
    """
    plan = {"phases": phases, "processes": processes, "pause": pause, "freeze": freeze, "options": options}
    # Not by its path, which would let the modules in this folder shadow installed packages.
    start = f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')"
    return sys.executable, "-c", start, json.dumps(plan)


def calls(count, play, model, **how):
    return [{"url": play.url, "model": model, **how}] * count


def _call(client, url, model, session=None, route=None, api="chat", **how):
    inside = tokenpace.session(session) if session else contextlib.nullcontext()
    with contextlib.suppress(openai.APIError, httpx.TransportError), tokenpace.labels(route=route), inside:
        {"chat": _chat, "embeddings": _embeddings, "voice": _voice}[api](client, url, model, **how)


def _chat(client, url, model, stream=True, retries=0, read_delay=0, leave_after=None):
    chat = client.with_options(base_url=url, max_retries=retries).chat.completions
    reply = chat.create(model=model, messages=[{"role": "user", "content": "Hello"}], stream=stream)
    if leave_after is not None:
        time.sleep(leave_after)
        reply.close()
    elif stream:
        for _ in reply:
            time.sleep(read_delay)


def _embeddings(client, url, model):
    client.with_options(base_url=url).embeddings.create(model=model, input="Hello", encoding_format="float")


def _voice(_, url, model):
    """Gemini's API, whose audio says how long it is."""
    httpx.post(f"{url}/v1beta/models/{model}:streamGenerateContent?alt=sse", json={"contents": []}).raise_for_status()


def _work(client, plan):
    for number, phase in enumerate(plan["phases"]):
        if number and plan["freeze"]:
            os.kill(os.getpid(), signal.SIGSTOP)
        with ThreadPoolExecutor(10) as pool:
            list(pool.map(lambda call: _call(client, **call), phase))
        assert tokenpace.flush(60)
        time.sleep(plan["pause"])


def _main(plan):
    tokenpace.instrument(request_usage=True, **plan["options"])
    client = openai.OpenAI(api_key="unused", base_url=plan["phases"][0][0]["url"])
    assert client.chat.completions  # Loads the SDK's lazy modules once, ahead of the forks.
    if plan["processes"] == 1:
        return _work(client, plan)
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=_work, args=(client, plan)) for _ in range(plan["processes"])]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return any(worker.exitcode for worker in workers)


if __name__ == "__main__":
    sys.exit(_main(json.loads(sys.argv[1])))
