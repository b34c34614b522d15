"""Each SDK and framework gives the app what it would without tokenpace, and each call makes one right record."""

import asyncio

import pytest
from support.apps import as_promised, assert_has_speed, drain_async, exactly, openai_client
from support.commands import eventually
from support.formats import WORD
from support.provider import chat, refusal
from support.sdks import APPS, CHAT, INPUT_TOKENS, KEY, OUTPUT_TOKENS, PROJECT, aiohttp_client, reply

import tokenpace

pytestmark = pytest.mark.filterwarnings("ignore:::pydantic", "ignore:::cohere")  # LiteLLM and Cohere set off dozens.


@pytest.mark.clocked
@pytest.mark.parametrize("name", APPS)
def test_the_app_gets_the_same_and_the_call_is_recorded_once(provider, backend, name, stream):
    app = APPS[name]
    paced = reply(app.wire, stream, first=0.15 if stream else 0.1, lasting=0.25)
    play = provider.play(reply(app.wire, stream), paced)
    without = app(play.url, stream)
    assert str(without).count(WORD) >= OUTPUT_TOKENS
    backend.instrument(request_usage="auto")

    assert app(play.url, stream) == without
    call, (plain, served) = backend.call(), play.requests()
    assert served.body == plain.body
    assert (call["outcome"], call["attempts"]) == ("ok", 1)
    assert (call["gen_ai.request.model"], call["gen_ai.request.stream"]) == ("m", stream)
    assert (call["usage.input_tokens"], call["usage.output_tokens"]) == (INPUT_TOKENS, OUTPUT_TOKENS)
    if stream:
        assert_has_speed(call)
    else:
        assert call["withheld"] == "not_streamed"
    assert call["provider_duration"] == as_promised(served.end)
    if stream:
        assert call["time_to_first_token"] == as_promised(served.first_token)
        assert call["generation_time"] == as_promised(served.generation)
    assert PROJECT not in str(call)


@pytest.mark.parametrize("name", ["boto3_converse", "boto3_invoke"])
def test_a_model_given_as_an_arn_leaves_no_account_number(provider, seen, name, stream):
    app, account = APPS[name], "123456789012"
    arn = f"arn:aws:bedrock:us-east-1:{account}:inference-profile/us.anthropic.claude-x-v1:0"
    app(provider.play(reply(app.wire, stream)).url, stream, model=arn)
    assert seen.call()["gen_ai.request.model"] == "us.anthropic.claude-x-v1:0"
    assert account not in seen.spans()[0].to_json() + str(seen.metrics())


RETRYING = ["openai_chat", "anthropic", "anthropic_async", "anthropic_on_bedrock", "groq", "groq_async"]


@pytest.mark.clocked
@pytest.mark.parametrize("name", [*RETRYING, "openai_over_aiohttp", "boto3_converse"])
def test_an_sdks_retries_are_attempts_of_one_call(provider, seen, monkeypatch, name):
    monkeypatch.setattr("random.random", lambda: 0.02)  # botocore scales its back-off by this.
    app = APPS[name]
    play = provider.play(refusal(429, after=0.1), refusal(503), reply(app.wire, True, first=0.15))
    app(play.url, True)
    call, (first, _, last) = seen.call(), play.requests()
    assert (call["outcome"], call["attempts"]) == ("ok", 3)
    assert call["retry_time"] == as_promised(last.arrived - first.arrived)
    assert call["time_to_first_token"] == as_promised(last.first_token)


@pytest.mark.parametrize("name", ["anthropic", "groq_async", "boto3_converse"])
def test_retries_that_run_out_are_one_failed_call(provider, backend, monkeypatch, name):
    monkeypatch.setattr("random.random", lambda: 0.0)
    play = provider.play(refusal(503))
    with pytest.raises(Exception, match="503") as without:
        APPS[name](play.url, True)
    tries = len(play.requests())
    backend.instrument()
    with pytest.raises(without.type) as raised:
        APPS[name](play.url, True)
    call = backend.call()
    assert str(raised.value) == str(without.value)
    assert (call["outcome"], call["error.type"]) == ("error", "503")
    assert call["attempts"] == len(play.requests()) - tries == tries > 1


@pytest.mark.clocked
def test_over_aiohttp_the_wait_for_the_pool_is_overhead(provider, backend):
    limits = pytest.importorskip("httpx2").Limits(max_connections=1)
    play = provider.play(chat(first=0, lasting=0), chat(first=0.2, lasting=0.3))

    async def app():
        async with openai_client(play, "AsyncOpenAI", http_client=aiohttp_client("openai", limits=limits)) as api:

            async def ask():
                return [chunk async for chunk in await api.chat.completions.create(**CHAT, stream=True)]

            await ask()  # The SDK's first call stalls the loop with imports.
            backend.instrument()
            await asyncio.gather(ask(), ask())

    asyncio.run(app())
    (_, waiting), (_, first, second) = backend.calls(2), play.requests()
    assert waiting["overhead"] >= second.arrived - first.arrived - 0.05 > 0.4
    assert waiting["time_to_first_token"] == exactly(second.first_token)


@pytest.mark.clocked
def test_over_aiohttp_a_slow_app_is_not_blamed_on_the_provider(provider, backend):
    seen, play = backend.instrument(), provider.play(chat(first=0.2, lasting=0.4, tokens=20))

    async def app():
        async with openai_client(play, "AsyncOpenAI", http_client=aiohttp_client("openai")) as api:
            chunks = await api.chat.completions.create(**CHAT, stream=True)
            await drain_async(chunks, lambda index: 0.06)

    asyncio.run(app())
    call = seen.call()
    assert call["generation_time"] == exactly(play.last.generation)
    assert call["consumer_lag"] > 0.4


@pytest.mark.clocked
@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
def test_a_session_covers_a_routers_fallback(provider, backend, asynchronous):
    litellm = pytest.importorskip("litellm")
    down = provider.play(refusal(503), refusal(503, after=0.3))
    spare = provider.play(reply("anthropic", True), reply("anthropic", True, first=0.2, lasting=0.25))
    models = [
        {"model_name": name, "litellm_params": {"model": model, "api_base": play.url, "api_key": KEY, "max_retries": 0}}
        for name, model, play in [("main", "openai/first", down), ("spare", "anthropic/second", spare)]
    ]
    router = litellm.Router(models, fallbacks=[{"main": ["spare"]}], num_retries=0, disable_cooldowns=True)
    request = {**CHAT, "model": "main", "stream": True, "max_tokens": 64}

    async def ask_async():
        return [chunk async for chunk in await router.acompletion(**request)]

    def ask():
        chunks = asyncio.run(ask_async()) if asynchronous else router.completion(**request)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    without = ask()
    backend.instrument()
    with tokenpace.session("answer"):
        assert ask() == without == WORD * OUTPUT_TOKENS

    (failed, good), (session,) = backend.calls(2), eventually(backend.sessions)
    assert (failed["gen_ai.request.model"], failed["outcome"], failed["error.type"]) == ("first", "error", "503")
    assert (good["gen_ai.request.model"], good["outcome"]) == ("second", "ok")
    assert good["time_to_first_token"] == as_promised(spare.last.first_token)
    both = spare.last.arrived + spare.last.first_token - down.last.arrived
    assert session["session.calls"] == 2
    assert 0.5 <= both <= session["session.time_to_first_text"] < session["session.duration"]
