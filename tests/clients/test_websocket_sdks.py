"""The SDKs and frameworks that call models over WebSockets: the same results as without tokenpace, one record each."""

import asyncio
import json
import re
import ssl
import sys

import pytest
from support.commands import finish
from support.guides import code_in
from support.sockets import event, gemini_reply, play, realtime_reply, responses_reply, serving

pytest.importorskip("websockets.sync.server")


def whole_response(number):
    """With the items and the numbering that stricter clients insist on."""
    created, *deltas, (at, completed) = responses_reply(0, 3, gap=0, id=f"resp_{number}")
    part = {"type": "output_text", "text": "word " * 3, "annotations": []}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    created[1]["response"] |= settings
    completed["response"] |= {"output": [item], **settings}
    completed["response"]["usage"]["input_tokens_details"]["cache_write_tokens"] = 0
    return [(0, {**each, "sequence_number": i}) for i, (_, each) in enumerate([created, *deltas, (at, completed)])]


def model(socket):
    path, number = socket.request.path, 0
    for message in map(json.loads, socket):
        if "setup" in message:
            play(socket, [(0, {"setupComplete": {}})])
        elif "client_content" in message:
            play(socket, gemini_reply(0, 3, gap=0))
        elif message.get("type") == "response.create":
            number += 1
            if "/realtime" in path:
                metadata = message.get("response", {}).get("metadata")
                reply = realtime_reply(0, 3, gap=0, id=f"resp_{number}", metadata=metadata)
                place = {"event_id": "e", "response_id": f"resp_{number}", "output_index": 0}
                item = {"id": "item_1", "type": "message", "role": "assistant", "status": "in_progress", "content": []}
                reply.insert(1, (0, event("response.output_item.added", item=item, **place)))
                play(socket, reply)
            else:
                play(socket, whole_response(number))


def until(events, last):
    found = []
    for each in events:
        found.append(each.to_dict())
        if each.type == last:
            return found
    raise AssertionError(found)


def openai_client(address, kind="OpenAI"):
    urls = {"base_url": f"http://{address}/v1", "websocket_base_url": f"ws://{address}/v1"}
    return getattr(pytest.importorskip("openai", "3"), kind)(api_key="none", **urls)


def openai_responses(address):
    with openai_client(address).responses.connect() as connection:
        return [
            connection.response.create(model="m", input="Hi") or until(connection, "response.completed") for _ in "ab"
        ]


def openai_realtime(address):
    with openai_client(address).realtime.connect(model="m") as connection:
        return [connection.response.create() or until(connection, "response.done") for _ in "ab"]


async def openai_responses_async(address):
    async with openai_client(address, "AsyncOpenAI").responses.connect() as connection:
        for _ in "ab":
            await connection.response.create(model="m", input="Hi")
        return [(await connection.recv()).to_dict() for _ in range(2 * len(whole_response(1)))]


async def openai_realtime_async(address):
    async with openai_client(address, "AsyncOpenAI").realtime.connect(model="m") as connection:
        found = []
        for _ in "ab":
            await connection.response.create()
            async for each in connection:
                found.append(each.to_dict())
                if each.type == "response.done":
                    break
        return found


async def agents_responses(address):
    agents = pytest.importorskip("agents")
    agents.set_tracing_disabled(True)
    socket = agents.OpenAIResponsesWSModel("m", openai_client(address, "AsyncOpenAI"))
    try:
        return [(await agents.Runner.run(agents.Agent("a", model=socket), "Hi")).final_output for _ in "ab"]
    finally:
        await socket.close()


async def agents_realtime(address):
    pytest.importorskip("agents").set_tracing_disabled(True)
    from agents.realtime import RealtimeAgent, RealtimeRunner

    config, found = {"api_key": "none", "url": f"ws://{address}/v1/realtime?model=m"}, []
    async with await RealtimeRunner(RealtimeAgent("a")).run(model_config=config) as session:
        events = aiter(session)
        for _ in "ab":
            await session.send_message("Hi")
            while (each := await anext(events)).type != "agent_end":
                assert each.type != "error", each
                found += [each.audio.data] if each.type == "audio" else []
    return found


async def livekit_responses(address):
    plugin = pytest.importorskip("livekit.plugins.openai")
    from livekit.agents.llm import ChatContext
    from livekit.agents.utils import http_context

    chat, found = ChatContext(), []
    chat.add_message(role="user", content="Hi")
    async with (
        http_context.open(),
        plugin.responses.LLM(model="m", api_key="none", base_url=f"ws://{address}/v1/responses") as llm,
    ):
        for _ in "ab":
            async with llm.chat(chat_ctx=chat) as stream:
                found += [chunk.delta.content async for chunk in stream if chunk.delta]
    return found


async def livekit_realtime(address):
    plugin = pytest.importorskip("livekit.plugins.openai")
    from livekit.agents.utils import http_context

    found = []
    async with http_context.open():
        session = plugin.realtime.RealtimeModel(model="m", api_key="none", base_url=f"http://{address}/v1").session()
        for _ in "ab":
            async for message in (await session.generate_reply()).message_stream:
                found += [bytes(frame.data) async for frame in message.audio_stream]
        await session.aclose()
    return found


def check(backend, app):
    def run():
        result = app()
        return asyncio.run(asyncio.wait_for(result, 60)) if asyncio.iscoroutine(result) else result

    bare = run()
    backend.instrument()
    assert bare and run() == bare
    for call in backend.calls(2):
        assert (call["outcome"], call["transport"], call["trigger"]) == ("ok", "websocket", "request")
        assert (call["gen_ai.request.model"], call["usage.input_tokens"]) == ("m", 9)


@pytest.mark.parametrize(
    "app",
    [
        *(openai_responses, openai_responses_async, openai_realtime, openai_realtime_async),
        *(agents_responses, agents_realtime, livekit_responses, livekit_realtime),
    ],
    ids=lambda app: app.__name__,
)
def test_a_client_of_openais_protocols(backend, app):
    with serving(model) as address:
        check(backend, lambda: app(address))


def test_google_genai(backend):
    genai, authority = pytest.importorskip("google.genai"), pytest.importorskip("trustme").CA()
    ours, theirs = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(theirs)
    authority.configure_trust(ours)

    async def app():
        options, found = {"base_url": f"https://{address}", "async_client_args": {"ssl": ours}}, []
        async with genai.Client(api_key="none", http_options=options).aio.live.connect(model="m") as session:
            for _ in "ab":
                await session.send_client_content(turns={"role": "user", "parts": [{"text": "Hi"}]})
                found += [message async for message in session.receive()]
        return found

    with serving(model, ssl=theirs) as address:
        check(backend, app)


def test_the_voice_guides_first_row():
    pytest.importorskip("openai", "3")
    with serving(model) as address:
        settings = {"OPENAI_BASE_URL": f"http://{address}/v1", "OPENAI_API_KEY": "none"}
        done = finish(sys.executable, "-c", code_in("guides/voice.md", "console=True"), **settings)
    assert re.search(r"gpt-realtime .* 9 in, 30 out .* first audio", done.stderr), done.stderr


def test_the_voice_guides_livekit_turns_have_their_label_and_session(seen, monkeypatch):
    pytest.importorskip("livekit.plugins.openai")
    from livekit.agents import NOT_GIVEN
    from livekit.agents.utils import http_context

    exec(code_in("guides/voice.md", "livekit"), names := {})

    async def app():
        (hung_up := asyncio.Event()).set()
        async with http_context.open():
            await names["converse"](NOT_GIVEN, hung_up)

    with serving(model) as address:
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://{address}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        asyncio.run(asyncio.wait_for(app(), 60))
    assert (seen.call()["line"], seen.call()["session.name"], seen.call()["outcome"]) == ("support", "phone call", "ok")
