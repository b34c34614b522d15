"""OpenAI's Realtime API, in its current and its beta names. Azure, Azure Voice Live and xAI speak it too.

Nothing in `response.created` says what caused it, so that is the subtle part. It goes to the oldest request that it
fits, else to the end of the user's speech, else to nothing. One response at a time writes to the conversation.
Others, "out of band", run beside it.

A request can cross the server's own answer to speech, and then looks like its cause. The server's refusal of the
request shows the mistake, so such a turn keeps its first frames, to hand them over.
"""

import re

from tokenpace._core.bounds import Bounds
from tokenpace._core.reply import Frame, Request
from tokenpace._wire.fields import PCM_RATE, PCM_WIDTH, UNKNOWN_MODEL, Json, count, mapping, name, parse, seconds, text
from tokenpace._wire.sockets.audio import count_audio, parse_without_audio
from tokenpace._wire.sockets.dialogue import Dialogue, Event, Step, Turn

_AUDIO_DELTAS = ("response.output_audio.delta", "response.audio.delta")
_TEXT_DELTAS = ("response.output_text.delta", "response.text.delta")
_TRANSCRIPT_DELTAS = ("response.output_audio_transcript.delta", "response.audio_transcript.delta")
_ARGUMENT_DELTAS = ("response.function_call_arguments.delta", "response.mcp_call_arguments.delta")
_IS_AUDIO = re.compile(r'"type":\s*"response\.(?:output_)?audio\.delta"')
_DELTA = re.compile(r'"delta":\s*"')
_BUSY = "conversation_already_has_active_response"
_MOST_KEPT = 64  # Frames. A refusal follows within a round trip.

_BYTES_PER_SECOND = {
    "audio/pcmu": 8_000,
    "audio/pcma": 8_000,
    "pcm16": PCM_RATE * PCM_WIDTH,
    "pcm16_16000hz": 16_000 * PCM_WIDTH,
    "pcm16_8000hz": 8_000 * PCM_WIDTH,
    "g711_ulaw": 8_000,
    "g711_alaw": 8_000,
}


class RealtimeTurn(Turn):
    event_id = ""
    metadata: int | None = None
    """A hash, since the app's own words are not to be kept."""
    out_of_band = False
    suspected_error: Json | None = None
    """Came while the request was unanswered, and did not say which of the client's events it was about."""
    bytes_per_second: int | None = None
    crossed_speech: Bounds | None = None
    """The end of the speech that its response may really answer."""
    kept: tuple[tuple[Frame, Bounds], ...] = ()


class Realtime(Dialogue[RealtimeTurn]):
    def __init__(self, model: str | None, *, is_sideband: bool) -> None:
        """A sideband controls a call whose audio goes over WebRTC or SIP."""
        super().__init__()
        self._model, self._is_sideband = model, is_sideband
        self._session_model: str | None = None
        self._bytes_per_second: int | None = PCM_RATE * PCM_WIDTH
        self._answers_speech = True
        self._unanswered: list[RealtimeTurn] = []
        self._running: dict[str, RealtimeTurn] = {}
        self._speech_start = float("-inf")
        self._speech_end: Bounds | None = None
        self._last_end: Bounds | None = None  # Of a response in the conversation.

    def closed(self) -> list[Event]:
        self._give_up_suspects()
        return super().closed()

    def _request(self, message: str, at: Bounds) -> RealtimeTurn | None:
        event = parse(message) if "response.create" in message else {}
        if event.get("type") != "response.create":
            return None
        turn, response = RealtimeTurn(self._describe(), at, "request"), mapping(event.get("response"))
        turn.event_id, turn.metadata = text(event.get("event_id")), _metadata(response)
        turn.out_of_band = response.get("conversation") == "none"
        turn.bytes_per_second = _bytes_per_second(response, self._bytes_per_second)
        self._open(turn)
        return turn

    def _describe(self) -> Request:
        return Request("chat", self._model or self._session_model or UNKNOWN_MODEL, stream=True)

    def _asked(self, turn: RealtimeTurn) -> None:
        self._give_up_suspects()
        self._unanswered.append(turn)

    def _read(self, message: str, arrival: Bounds) -> None:
        event = parse_without_audio(message, _DELTA) if _IS_AUDIO.search(message) else parse(message)
        kind = text(event.get("type"))
        if kind == "response.created":
            self._created(mapping(event.get("response")), arrival)
        elif kind.startswith("response."):
            self._progress(kind, event, arrival)
        elif kind == "input_audio_buffer.speech_started":
            self._speech_start = arrival.earliest
        elif kind in ("input_audio_buffer.speech_stopped", "input_audio_buffer.timeout_triggered"):
            self._speech_stopped(arrival)
        elif kind in ("session.created", "session.updated"):
            self._configure(mapping(event.get("session")))
        elif kind == "error":
            self._error(mapping(event.get("error")))

    def _configure(self, session: Json) -> None:
        self._session_model = name(session.get("model")) or self._session_model
        self._bytes_per_second = _bytes_per_second(session, self._bytes_per_second)
        detection = session.get("turn_detection") or _audio_settings(session, "input").get("turn_detection")
        self._answers_speech = mapping(detection).get("create_response") is not False

    def _speech_stopped(self, arrival: Bounds) -> None:
        if not self._answers_speech:
            return
        self._speech_end = arrival
        self._give_up_suspects()
        # A server acknowledges a request at once. One that stayed unanswered through all of this speech was ignored.
        for turn in [each for each in self._unanswered if each.dispatch.latest < self._speech_start]:
            if not (turn.out_of_band or self._running):
                self._unanswered.remove(turn)
                self._end(turn, Step.DISCARDED)

    def _error(self, error: Json) -> None:
        named = text(error.get("event_id"))
        refuses_request = error.get("code") == _BUSY or text(error.get("param")).startswith("response.")
        crossed = [turn for turn in self._running.values() if turn.crossed_speech]
        for turn in (*self._unanswered, *crossed):
            if named and named == turn.event_id:
                return self._refuse(turn, error)
            # A server may name an id of its own making for an event that had none.
            if not (named and turn.event_id):
                if refuses_request:
                    return self._refuse(turn, error)
                turn.suspected_error = error
        return None

    def _give_up_suspects(self) -> None:
        """The conversation has moved on and no response came, so the error was about the request."""
        for turn in list(self._unanswered):
            if turn.suspected_error is not None:
                self._refuse(turn, turn.suspected_error)

    def _refuse(self, turn: RealtimeTurn, error: Json) -> None:
        if turn.crossed_speech:
            self._hand_over(turn, turn.crossed_speech)
        else:
            self._unanswered.remove(turn)
        turn.tally.fail(error)
        self._end(turn)

    def _hand_over(self, request: RealtimeTurn, speech_end: Bounds) -> None:
        """The response that was taken for the request's is the answer to speech."""
        turn = RealtimeTurn(self._describe(), speech_end, "speech")
        turn.tally, turn.reply, turn.bytes_per_second = request.tally, request.reply, request.bytes_per_second
        self._running = {key: turn if each is request else each for key, each in self._running.items()}
        self._open(turn)
        if self._last_end:
            self._waited(turn, self._last_end)
        for frame, arrival in request.kept:
            self._tell(Event(Step.ARRIVED, turn, frame, arrival))
        request.begin_reply()
        self._tell(Event(Step.DISOWNED, request))

    def _frame_arrived(self, turn: RealtimeTurn, arrival: Bounds) -> None:
        frame = self._arrived(turn)
        if turn.crossed_speech and len(turn.kept) < _MOST_KEPT:
            turn.kept += ((frame, arrival),)
        else:
            turn.crossed_speech, turn.kept = None, ()

    def _may_count(self, turn: Turn) -> bool:
        return super()._may_count(turn) and not any(each.crossed_speech for each in self._running.values())

    def _created(self, response: Json, arrival: Bounds) -> None:
        if (key := text(response.get("id"))) in self._running:
            return
        turn = next((each for each in self._unanswered if _fits(each, response)), None)
        if turn:
            self._unanswered.remove(turn)
            turn.crossed_speech = None if turn.out_of_band else self._speech_end
        else:
            turn = RealtimeTurn(self._describe(), self._speech_end or arrival, "speech" if self._speech_end else None)
            turn.bytes_per_second = self._bytes_per_second
            self._open(turn)
        if not turn.out_of_band:
            self._speech_end = None
            if self._last_end:
                self._waited(turn, self._last_end)
        self._running[key] = turn
        turn.bytes_per_second = _bytes_per_second(response, turn.bytes_per_second)
        turn.tally.identify(self._session_model, key)
        self._frame_arrived(turn, arrival)

    def _progress(self, kind: str, event: Json, arrival: Bounds) -> None:
        key = text(event.get("response_id") or mapping(event.get("response")).get("id"))
        if not key and len(self._running) == 1:
            (key,) = self._running
        if not (turn := self._running.get(key)):
            return
        tally = turn.tally
        if kind in _AUDIO_DELTAS:
            count_audio(tally, event.get("delta"), turn.bytes_per_second)
        elif kind in _TRANSCRIPT_DELTAS and not self._is_sideband:
            tally.transcript(event.get("delta"))
        elif kind in _TEXT_DELTAS or kind in _TRANSCRIPT_DELTAS:
            tally.text(event.get("delta"))
        elif kind in _ARGUMENT_DELTAS:
            tally.tool_call(arguments=text(event.get("delta")))
        elif kind == "response.output_item.added":
            item = mapping(event.get("item"))
            if item.get("type") in ("function_call", "mcp_call"):
                tally.tool_call(item.get("name"), opens=True)
        elif kind == "response.mcp_call.in_progress":
            tally.server_work()
        elif kind == "response.done":
            _done(turn, event, user_spoke=self._speech_start > turn.start.latest)
        self._frame_arrived(turn, arrival)
        if kind == "response.done":
            self._end(self._running.pop(key))
            if not turn.out_of_band:
                self._last_end = arrival


def _done(turn: RealtimeTurn, event: Json, *, user_spoke: bool) -> None:
    response, tally, reply = mapping(event.get("response")), turn.tally, turn.reply
    status, details = response.get("status"), mapping(response.get("status_details"))
    if status == "failed":
        tally.fail(details.get("error"))
    tally.status(status, details.get("reason"))
    # A framework may cancel the response itself when the server hears the user. With no speech, the app gave up.
    reply.interrupted = reply.cancelled and (user_spoke or details.get("reason") == "turn_detected")

    usage = mapping(response.get("usage") or event.get("usage"))  # The second is xAI's.
    output = mapping(usage.get("output_token_details"))
    tally.usage(
        count(usage.get("input_tokens")),
        count(usage.get("output_tokens")),
        count(mapping(usage.get("input_token_details")).get("cached_tokens")),
        count(output.get("reasoning_tokens")),
    )
    reply.audio_seconds = reply.audio_seconds or seconds(usage.get("output_audio_seconds"))
    # The sound may have gone another way, as over WebRTC or SIP, so that only its transcript came here.
    reply.spoken |= bool(count(output.get("audio_tokens")))
    tally.end()


def _fits(turn: RealtimeTurn, response: Json) -> bool:
    """Some servers repeat neither a request's metadata nor its conversation."""
    if "metadata" in response and _metadata(response) != turn.metadata:
        return False
    return not (turn.out_of_band and response.get("conversation_id"))


def _metadata(response: Json) -> int | None:
    metadata = mapping(response.get("metadata"))
    return hash(frozenset((key, text(value)) for key, value in metadata.items())) if metadata else None


def _audio_settings(settings: Json, direction: str) -> Json:
    return mapping(mapping(settings.get("audio")).get(direction))


def _bytes_per_second(settings: Json, inherited: int | None) -> int | None:
    """Of the output of a session or of one response. None for an encoding that we do not know."""
    encoding = mapping(_audio_settings(settings, "output").get("format"))
    kind = text(encoding.get("type") or settings.get("output_audio_format"))
    if kind == "audio/pcm":
        return (count(encoding.get("rate")) or PCM_RATE) * PCM_WIDTH
    return inherited if kind in ("", "not specified") else _BYTES_PER_SECOND.get(kind)  # The second is xAI's.
