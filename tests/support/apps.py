"""Small apps, one for each way to HTTP. Each posts a request, reads the reply at its own pace and returns the body."""

import asyncio
import ssl
import time

import pytest

CHAT_PATH = "/v1/chat/completions"
CHAT = {"model": "tiny", "messages": [{"role": "user", "content": "Hello"}], "stream": True}
_TLS = ssl.create_default_context()  # Once, as each client would otherwise spend tens of milliseconds on its own.


def quick(index):
    """An app's pace: the seconds that it takes before read number `index`."""
    return 0


class Withheld(AssertionError):
    """A figure is missing, as it rightly is when the machine stalls. Only this earns a `clocked` test another try."""


class Coarse(Withheld):
    """A figure is right, but less exact than it is when the machine does not stall."""


class exactly:
    def __init__(self, seconds):
        self.seconds = seconds

    def __eq__(self, found):
        if found != pytest.approx(self.seconds, rel=0.03, abs=0.03) and found == as_promised(self.seconds):
            raise Coarse(f"{found} for {self.seconds}")
        return found == as_promised(self.seconds)

    def __repr__(self):
        return f"exactly({self.seconds})"


def assert_not_withheld(call):
    if call.get("withheld") in ("busy_process", "slow_consumer"):
        raise Withheld(call["withheld"])


def assert_has_speed(call):
    """A server that stalls sends what is overdue all at once, and is then rightly taken for one that buffers."""
    assert_not_withheld(call)
    if call.get("withheld") in ("buffered", "short_generation"):
        raise Withheld(call["withheld"])
    assert call.get("withheld") is None


def as_promised(seconds):
    """The widest error that a figure may have and still be given."""
    return pytest.approx(seconds, rel=0.05, abs=0.05)


def assert_right_or_withheld(call, served, *reasons):
    truth = {
        "time_to_first_token": served.first_token,
        "generation_time": served.generation,
        "provider_duration": served.end,
    }
    for name, seconds in truth.items():
        if name in call:
            assert call[name] == as_promised(seconds), name
    if "generation_time" not in call:
        assert call["withheld"] in reasons and "generation_speed" not in call


def drain(pieces, pace):
    got = []
    time.sleep(pace(0))
    for piece in pieces:
        got.append(piece)
        if pause := pace(len(got)):
            time.sleep(pause)
    return got


async def drain_async(pieces, pace, sleep=asyncio.sleep):
    got = []
    await sleep(pace(0))
    async for piece in pieces:
        got.append(piece)
        if pause := pace(len(got)):
            await sleep(pause)
    return got


def _httpx(name):
    def read(url, body=CHAT, pace=quick):
        with pytest.importorskip(name).stream("POST", url, json=body, verify=_TLS) as response:
            return b"".join(drain(response.iter_bytes(), pace))

    async def read_async(url, body=CHAT, pace=quick):
        async with (
            pytest.importorskip(name).AsyncClient(verify=_TLS) as client,
            client.stream("POST", url, json=body) as response,
        ):
            return b"".join(await drain_async(response.aiter_bytes(), pace))

    return {name: read, f"{name}-async": read_async}


async def _aiohttp(url, body=CHAT, pace=quick):
    async with pytest.importorskip("aiohttp").ClientSession() as session, session.post(url, json=body) as response:
        pieces = (data async for data, _ in response.content.iter_chunks() if data)
        return b"".join(await drain_async(pieces, pace))


def _requests(url, body=CHAT, pace=quick):
    with pytest.importorskip("requests").post(url, json=body, stream=True) as response:
        return b"".join(drain(response.iter_content(None), pace))


CLIENTS = {**_httpx("httpx"), **_httpx("httpx2"), "aiohttp": _aiohttp, "requests": _requests}
THREE_STACKS = ["httpx", "aiohttp", "requests"]


def post(client, url, body=CHAT, pace=quick):
    result = CLIENTS[client](url, body, pace)
    return asyncio.run(result) if asyncio.iscoroutine(result) else result


def outcome_of(app):
    try:
        return app()
    except Exception as error:
        return type(error), str(error)


def openai_client(play, kind="OpenAI", **options):
    return getattr(pytest.importorskip("openai"), kind)(base_url=f"{play.url}/v1", api_key="unused", **options)


def ask_openai(play, pace=quick, **request):
    with openai_client(play) as api:
        return drain(api.chat.completions.create(**CHAT | request), pace)


def ask_openai_async(play, pace=quick, **request):
    async def app():
        async with openai_client(play, "AsyncOpenAI") as api:
            return await drain_async(await api.chat.completions.create(**CHAT | request), pace)

    return asyncio.run(app())


sync_and_async = pytest.mark.parametrize("ask", [ask_openai, ask_openai_async], ids=["sync", "async"])
every_client = pytest.mark.parametrize("client", CLIENTS)
three_stacks = pytest.mark.parametrize("client", THREE_STACKS)
