"""Gemini Live, on the Gemini API and on Vertex. Its messages have no type and no id, and one turn runs at a time.

- Generation ends at `generationComplete`. The counts come with `turnComplete`, which may wait for playback. So a call
  is over at the first, but is held until the second.
- A tool call ends a call too. Vertex then gives that call counts of its own. The Gemini API goes on with the same turn,
  so that its counts cover two calls. They go on the later one.
- A request may get no response. One that may have been passed over is dropped, or else it would start the clock for
  whatever comes next.
"""

import re
from collections.abc import Mapping
from functools import cache

from tokenpace._core.bounds import Bounds
from tokenpace._core.reply import Request
from tokenpace._wire.fields import (
    PCM_RATE,
    PCM_WIDTH,
    UNKNOWN_MODEL,
    Json,
    count,
    mapping,
    mappings,
    name,
    parse,
    segment,
    text,
)
from tokenpace._wire.formats import gemini
from tokenpace._wire.sockets.audio import count_audio, parse_without_audio
from tokenpace._wire.sockets.dialogue import Dialogue, Step, Trigger, Turn

_IS_MEDIA = re.compile(r'\s*\{\s*"realtime_?[iI]nput":\s*\{\s*"(?:(audio|media_?[cC]hunks)|video)"')
_DATA = re.compile(r'"data":\s*"')
_PCM = re.compile(r"audio/pcm(?:;\s*rate=([1-9]\d{3,5}))?")
_COUNTS = [f"{kind}TokenCount" for kind in ("prompt", "toolUsePrompt", "cachedContent", "candidates", "thoughts")]

_TRANSCRIPT_LAG = 1.0
"""Seconds. Transcripts keep no order with the other messages, so one that comes this soon may be about the past."""


class LiveTurn(Turn):
    answers_tool = False
    by_voice = False
    """The end of the user's speech started it, whichever side detected that."""
    called_tool = False
    cut_off = False
    """Its generation or its playback was interrupted."""
    resumed = False
    """It fell silent while the server worked, so its audio came at no one speed."""
    counts: Mapping[str, int] = {}
    """Summed up to its last `turnComplete` that said that more was to come."""


class GeminiLive(Dialogue[LiveTurn]):
    def __init__(self) -> None:
        super().__init__()
        self._model: str | None = None
        self._next: LiveTurn | None = None  # Asked for, with no output yet.
        self._turn: LiveTurn | None = None  # Has output.
        self._last_audio_sent = self._last_end = float("-inf")

    def _request(self, message: str, at: Bounds) -> LiveTurn | None:
        if media := _IS_MEDIA.match(message):
            if media[1]:
                self._last_audio_sent = at.latest
            return None
        body = parse(message)
        if setup := mapping(body.get("setup")):
            model = text(setup.get("model"))
            self._model = segment(f"/{model}", "/models/") or name(model)
        live = mapping(_field(body, "realtimeInput"))
        results = mappings(_field(mapping(_field(body, "toolResponse")), "functionResponses"))
        turn = self._new_turn(at, "request")
        turn.answers_tool = any(result.get("scheduling") != "SILENT" for result in results)
        turn.by_voice = _field(live, "activityEnd") is not None
        is_text = live.get("text") or _field(mapping(_field(body, "clientContent")), "turnComplete") is True
        if is_text or turn.answers_tool or turn.by_voice:
            self._open(turn)
            return turn
        # Switching the microphone off brings a response only if the user had spoken, so this is no call yet.
        turn.by_voice = _field(live, "audioStreamEnd") is True
        return turn if turn.by_voice else None

    def _new_turn(self, start: Bounds, trigger: Trigger | None) -> LiveTurn:
        return LiveTurn(Request("generate_content", self._model or UNKNOWN_MODEL, stream=True), start, trigger)

    def _asked(self, turn: LiveTurn) -> None:
        earlier = self._next
        if not turn.is_open and (self._turn or earlier):
            return  # What the user said is being answered already.
        if earlier and earlier.is_open:
            self._end(earlier, Step.DISCARDED)
            # The model waits for the last of several tools' results. Of other requests it may answer either.
            if not (earlier.answers_tool and turn.answers_tool):
                self._dispatch(turn, Bounds(earlier.dispatch.earliest, turn.dispatch.latest))
        self._next = turn

    def _read(self, message: str, arrival: Bounds) -> None:
        body = parse_without_audio(message, _DATA)
        content = mapping(_field(body, "serverContent"))
        parts = mappings(mapping(_field(content, "modelTurn")).get("parts"))
        calls = mappings(_field(mapping(_field(body, "toolCall")), "functionCalls"))
        transcript = text(mapping(_field(content, "outputTranscription")).get("text"))
        self._listen(body, content, arrival)
        if parts or calls or (transcript and not self._is_late_transcript(arrival)):
            self._output(self._speaker(arrival, only_calls=not (parts or transcript)), parts, calls, transcript)
        if self._turn and any(mapping(_field(content, "groundingMetadata")).values()):
            self._turn.tally.server_work()
        if content.get("interrupted") is True:
            self._interrupted()
        if _field(content, "generationComplete") is True and self._turn:
            self._stop(self._turn)
        usage = mapping(_field(body, "usageMetadata"))
        if _field(content, "turnComplete") is True:
            self._turn_complete(content, usage, arrival)
        elif usage and self._turn:
            _count(self._turn, usage)

    def _listen(self, body: Json, content: Json, arrival: Bounds) -> None:
        """Takes in what the server says about the user's speech."""
        activity = mapping(_field(body, "voiceActivity")).get("type")
        signal = _field(mapping(_field(body, "voiceActivityDetectionSignal")), "vadSignalType")
        if activity == "ACTIVITY_END" or signal == "VAD_SIGNAL_TYPE_EOS":
            if not (self._next and self._next.by_voice and self._next.is_open):
                self._drop_next()
                self._next = self._new_turn(arrival, "speech")
                self._next.by_voice = True
        elif turn := self._next:
            spoke_since = activity == "ACTIVITY_START" or signal == "VAD_SIGNAL_TYPE_SOS"
            if mapping(_field(content, "inputTranscription")).get("text"):
                spoke_since |= arrival.earliest > turn.start.latest + _TRANSCRIPT_LAG
            reopened = turn.trigger == "request" and not turn.is_open
            if (spoke_since or reopened) and self._last_audio_sent > turn.start.latest:
                self._drop_next()

    def _drop_next(self) -> None:
        if self._next:
            self._end(self._next, Step.DISCARDED)
        self._next = None

    def _is_late_transcript(self, arrival: Bounds) -> bool:
        if turn := self._turn:
            return turn.reply.finished and not (turn.called_tool and self._next)
        return not self._next and arrival.earliest < self._last_end + _TRANSCRIPT_LAG

    def _speaker(self, arrival: Bounds, *, only_calls: bool) -> LiveTurn:
        """The turn that new output belongs to."""
        before = self._turn
        if before and not before.reply.finished:
            return before
        if before and not self._next and (only_calls or not before.called_tool):
            # Tools that are called side by side may come in separate messages. Other output has waited for the server.
            before.reply.finished = False
            if not before.called_tool:
                before.resumed = True
                before.tally.server_work()
            return before
        turn = self._next or self._new_turn(arrival, None)
        if before:
            turn.reply.continued = before.reply.output_tokens is None
            self._end(before)
        self._turn, self._next = turn, None
        self._open(turn)
        return turn

    def _output(self, turn: LiveTurn, parts: list[Json], calls: list[Json], transcript: str) -> None:
        turn.tally.transcript(transcript)
        for part in parts:
            blob = mapping(_field(part, "inlineData"))
            if (kind := text(_field(blob, "mimeType"))).startswith("audio/"):
                pcm = _PCM.fullmatch(kind)
                count_audio(turn.tally, blob.get("data"), int(pcm[1] or PCM_RATE) * PCM_WIDTH if pcm else None)
            else:
                gemini.frame(turn.tally, "", {"candidates": [{"content": {"parts": [part]}}]})
        for call in calls:
            turn.tally.tool_call(call.get("name"), call.get("args"), opens=True)
            turn.called_tool = turn.reply.finished = True
        if turn.resumed:
            turn.reply.audio_seconds = None
        self._arrived(turn)

    def _interrupted(self) -> None:
        # With no output yet, the user broke in only if the microphone was on. Else our own request was the intruder.
        if not self._turn and self._next and self._last_audio_sent > self._next.start.latest:
            self._turn, self._next = self._next, None
        if turn := self._turn:
            turn.cut_off = True
            if not turn.reply.finished:
                turn.reply.cancelled = turn.reply.interrupted = True
            self._stop(turn)

    def _stop(self, turn: LiveTurn) -> None:
        if not turn.reply.finished:
            turn.reply.finished = True
            self._arrived(turn)

    def _turn_complete(self, content: Json, usage: Json, arrival: Bounds) -> None:
        reason, goes_on = _field(content, "turnCompleteReason"), _field(content, "interactionStatus") == "IN_PROGRESS"
        if not self._turn and (usage or (reason and self._next)):  # The model chose to say nothing.
            self._speaker(arrival, only_calls=False)
        if not (turn := self._turn):
            return
        counts = _count(turn, usage)
        self._stop(turn)
        if goes_on and not (turn.called_tool or turn.cut_off):
            turn.counts = counts
            return
        if reason != "TURN_COMPLETE_REASON_UNSPECIFIED":
            turn.tally.finish(reason)
        turn.tally.end()
        self._end(turn)
        self._turn, self._last_end = None, arrival.latest
        if self._next and not (turn.called_tool or turn.cut_off):
            self._waited(self._next, arrival)


def _count(turn: LiveTurn, usage: Json) -> dict[str, int]:
    """Restates the counts as generateContent's. The total is left out: here it does not include the thoughts."""
    given = {
        **usage,
        "candidatesTokenCount": _field(usage, "responseTokenCount") or _field(usage, "candidatesTokenCount"),
    }
    counts = {key: sum_ for key in _COUNTS if (sum_ := turn.counts.get(key, 0) + (count(_field(given, key)) or 0))}
    tier = {key: _field(usage, key) for key in ("serviceTier", "trafficType")}
    gemini.frame(turn.tally, "", {"usageMetadata": counts | tier})
    return counts


def _field(message: Json, camel_case: str) -> object:
    """Protobuf's JSON allows either spelling of a name, and clients mix them."""
    return message.get(camel_case, message.get(_snake_case(camel_case))) if message else None


@cache
def _snake_case(camel_case: str) -> str:
    return re.sub("[A-Z]", r"_\g<0>", camel_case).lower()
