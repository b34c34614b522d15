"""Conversations over WebSockets: their messages, a replay with no socket, and a server that keeps a schedule."""

import base64
import contextlib
import json
import socket as sockets
import threading
import time

from tokenpace._core.bounds import exactly
from tokenpace._core.call import Call
from tokenpace._wire.sockets import routes
from tokenpace._wire.sockets.dialogue import Step

from .provider import arrival

RESPONSES = "/v1/responses"
REALTIME = "/v1/realtime?model=gpt-realtime"
GEMINI = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"
VERTEX = "/ws/google.cloud.aiplatform.v1beta1.LlmBidiService/BidiGenerateContent"
SENT, RECEIVED = ">", "<"


def sound(seconds, bytes_per_second=48_000):
    size = round(seconds * bytes_per_second)
    return base64.b64encode((bytes(range(256)) * (size // 256 + 1))[:size]).decode()


def event(kind, **fields):
    return {"type": kind, **fields}


def create(**fields):
    return event("response.create", **fields)


def responses_reply(first, words, *, id="resp_1", gap=0.01, **lane):
    """Pairs of a time and a message. It has one token for each word."""
    response = {"id": id, "object": "response", "created_at": 1, "model": "m", "output": []}
    usage = {
        "input_tokens": 9,
        "output_tokens": words,
        "total_tokens": 9 + words,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0, "logprobs": [], **lane}
    done = {**response, "status": "completed", "usage": usage}
    return [
        (max(first - 0.3, 0), event("response.created", response={**response, "status": "in_progress"}, **lane)),
        *((first + i * gap, event("response.output_text.delta", delta="word ", **place)) for i in range(words)),
        (first + max(words - 1, 0) * gap, event("response.completed", response=done, **lane)),
    ]


def realtime_reply(first, chunks, *, id="resp_1", gap=0.05, chunk=0.1, status="completed", **response):
    """A transcript, and one `gap` later the first of `chunks` pieces of audio that are `chunk` seconds long."""
    response = {"id": id, "object": "realtime.response", "output": [], **response}
    usage = {"input_tokens": 9, "output_tokens": 30, "output_token_details": {"text_tokens": 5, "audio_tokens": 25}}
    place = {"event_id": "e", "response_id": id, "item_id": "item_1", "output_index": 0, "content_index": 0}
    audio = event("response.output_audio.delta", **place, delta=sound(chunk))
    done = {**response, "status": status, "usage": usage}
    return [
        (max(first - 0.2, 0), event("response.created", event_id="e", response={**response, "status": "in_progress"})),
        (first, event("response.output_audio_transcript.delta", **place, delta="Hello")),
        *((first + (i + 1) * gap, audio) for i in range(chunks)),
        (first + chunks * gap, event("response.done", event_id="e", response=done)),
    ]


def content(**fields):
    return {"serverContent": fields}


def gemini_audio(seconds=0.1, mime="audio/pcm;rate=24000"):
    return content(modelTurn={"parts": [{"inlineData": {"mimeType": mime, "data": sound(seconds)}}]})


def turn_complete(prompt=9, response=30, **fields):
    usage = {"promptTokenCount": prompt, "responseTokenCount": response, "totalTokenCount": prompt + response}
    return {**content(turnComplete=True, **fields), "usageMetadata": usage}


def gemini_reply(first, chunks, *, gap=0.05, playback=0.0):
    last = first + (chunks - 1) * gap
    return [
        *((first + i * gap, gemini_audio()) for i in range(chunks)),
        (last, content(generationComplete=True)),
        (last + playback, turn_complete()),
    ]


GEMINI_SETUP = {"setup": {"model": "models/gemini-live"}}
GEMINI_ASK = {"client_content": {"turns": [{"role": "user", "parts": [{"text": "Hi"}]}], "turnComplete": True}}
GEMINI_MICROPHONE = {"realtime_input": {"audio": {"data": sound(0.02), "mimeType": "audio/pcm;rate=16000"}}}

EXAMPLES = {
    RESPONSES: ([create(model="m", input="Hi")], responses_reply),
    REALTIME: ([create()], realtime_reply),
    GEMINI: ([GEMINI_SETUP, GEMINI_ASK], gemini_reply),
}
"""For each protocol, what the client sends to get one reply, and the maker of that reply."""

ASK = create(model="m", input="Hi")
STARTED, STOPPED = event("input_audio_buffer.speech_started"), event("input_audio_buffer.speech_stopped")
TOOL_CALL = {"toolCall": {"functionCalls": [{"id": "1", "name": "get_weather", "args": {"city": "Oslo"}}]}}
TOOL_RESULT = {"tool_response": {"functionResponses": [{"id": "1", "response": {}}]}}
MICROPHONE_OFF = {"realtime_input": {"audio_stream_end": True}}
HEARD = content(inputTranscription={"text": "Hello"})
MESSAGES = {
    RESPONSES: (
        [ASK, ASK | {"stream_id": "a"}, ASK | {"generate": False}],
        [message for lane in ({}, {"stream_id": "a"}) for _, message in responses_reply(0, 1, **lane)]
        + [event(kind, steer={"id": "s"}) for kind in ("error", "response.steer.accepted", "response.steer.failed")],
    ),
    REALTIME: (
        [create(), create(event_id="e"), create(response={"conversation": "none"})],
        [message for id in "ab" for _, message in realtime_reply(0, 1, id=id, chunk=0.001)]
        + [STARTED, STOPPED, event("error", error={}), event("error", error={"event_id": "e"})],
    ),
    GEMINI: (
        [GEMINI_ASK, TOOL_RESULT, MICROPHONE_OFF, GEMINI_MICROPHONE],
        [
            *(gemini_audio(0.001), TOOL_CALL, HEARD, content(outputTranscription={"text": "Hi"})),
            *(content(interrupted=True), content(generationComplete=True), {"voiceActivity": {"type": "ACTIVITY_END"}}),
            *(turn_complete(), turn_complete(interactionStatus="IN_PROGRESS")),
        ],
    ),
}
"""For each protocol, what a client may send and what a server may, to be put in any order."""


def sent(at, *messages):
    return [(at, SENT, message) for message in messages]


def got(at, *messages):
    return [(at, RECEIVED, message) for message in messages]


def came(reply):
    return [(at, RECEIVED, message) for at, message in reply]


def replay(url, *parts, in_order=True):
    """The attributes of each call, by its end. Also checks the order of each turn's events."""
    path, _, query = url.partition("?")
    dialogue, calls, found = routes.match(path, query), {}, []
    timeline = [line for part in parts for line in part]
    at = 0.0

    def apply(events):
        for step, turn, frame, earlier, longest_gap in events:
            assert (step is Step.OPENED) != (turn in calls)
            call = calls.setdefault(turn, Call(turn.request, turn.start.latest))
            if step is Step.OPENED:
                call.dispatched(turn.start.latest, start_known=bool(turn.trigger))
                call.responded(turn.reply)
            if step in (Step.OPENED, Step.DISPATCHED):
                call.sent(turn.dispatch)
            elif step is Step.ARRIVED:
                call.arrived(frame, earlier or exactly(at), longest_gap)
                call.read(frame.content, earlier.latest if earlier else at)
            elif step is Step.DISOWNED:
                call.disowned(turn.reply)
            elif step is Step.ENDED:
                end(turn)
            else:
                del calls[turn]

    def end(turn):
        attributes = {"model": turn.request.model, "trigger": turn.trigger, **calls.pop(turn).ended(at).attributes}
        found.append({name.removeprefix("tokenpace."): value for name, value in attributes.items()})

    for at, way, message in sorted(timeline, key=lambda line: line[0]) if in_order else timeline:
        text = message if isinstance(message, str) else json.dumps(message)
        apply(dialogue.sent(text, at) if way == SENT else dialogue.received(text, exactly(at)))
    apply(dialogue.closed())
    for turn in list(calls):
        end(turn)
    return found


def play(socket, reply):
    """Sends each message at its time after the request arrived. Returns the times at which they did leave."""
    start, times = arrival(socket.socket), []
    for at, message in reply:
        text = json.dumps(message)
        time.sleep(max(start + at - time.perf_counter(), 0))
        times.append(time.perf_counter() - start)
        socket.send(text)
    return times


@contextlib.contextmanager
def serving(handler, **options):
    """The address of a server on loopback, which calls `handler` on a thread for each connection."""
    from websockets.exceptions import ConnectionClosed
    from websockets.sync.server import serve

    accepted = []

    def handle(socket):
        accepted.append(socket.socket)
        with contextlib.suppress(ConnectionClosed):
            handler(socket)

    with serve(handle, "127.0.0.1", 0, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.socket.getsockname()[1]}"
        finally:
            # The server waits for its handlers, and can miss that a client has left until its next ping, after 20 s.
            for each in accepted:
                with contextlib.suppress(OSError):
                    sockets.socket.shutdown(each, sockets.SHUT_RD)
