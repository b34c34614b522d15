"""Turns the bytes of one reply into a `Reply`, and says of each read whether its time matters.

The rules that it keeps:
- The result, and the bytes forwarded, are the same however the body is cut into reads.
- Every frame is parsed until the first token and after the finish. In between the decoder coasts: it parses only
  the frames in which a byte search finds something notable.
- No bytes make it raise, and what it cannot read passes through.
"""

from collections.abc import Callable

from tokenpace._core.reply import Request
from tokenpace._wire import stencil
from tokenpace._wire.fields import Json, count, mapping, parse
from tokenpace._wire.format import Format
from tokenpace._wire.framing import MAX_FRAME, AwsEventStream, Document, Framing, ServerSentEvents
from tokenpace._wire.sniffing import Sniffer
from tokenpace._wire.tally import Tally

NOTHING = 0
"""The read completed no frame, or only comments and keep-alives."""
FRAME = 1
"""It completed at least one real frame."""
MILESTONE = 2
"""One of them had the first token, the first answer token, a finish reason, an error, the end, or the final counts."""

_DONE = b"[DONE]"
_RECUT_EVERY = 16  # Frames that miss the stencil. Some servers' frames never fit.
_KEEP_ALIVES = ("ping", "keepalive", "keep-alive", "keep_alive", "heartbeat", "response.keep_alive")


class Decoder:
    """With `hide_usage`, `forward` is what the app should get in place of the bytes last given; None means those."""

    def __init__(self, format: Format, request: Request, content_type: str, hide_usage: bool = False) -> None:
        self._format = format
        self._tally = Tally(request)
        self._sniffer = Sniffer(format, request, content_type)
        self._framing: Framing | None = None
        self._hiding = hide_usage
        self._offset = 0

        self.reply = self._tally.reply
        self.streamed = self._sniffer.expects_stream
        self.forward: bytes | None = None
        self.fault: Exception | None = None
        """A bug in reading a frame. Frames are still forwarded as before, but the reply ends up unreadable."""
        self.owed: list[bytes] = []
        """What is being held back from the app, for whoever has to go on without this decoder."""

        self.is_routine: Callable[[bytes], bool] = _never
        """A quick test for frames like the last that were fed, which may miss some. Feeding these is optional."""
        self._stencil: stencil.Stencil | None = None
        self._misses = 0

        self._coasting = False
        self._between_frames = False
        self._endings: tuple[bytes, ...] = ()
        self._marker = format.marker
        self._notable: Callable[[bytes], object] = format.notable.search

    def feed(self, data: bytes) -> int:
        """Takes the next bytes of the decompressed body."""
        if not self._has_nothing_notable(data):
            self.is_routine = _never
            status = self._advance(data, last=False)
            if self._stencil and self._between_frames:  # Such as after a frame that came in two reads.
                self.is_routine = self._stencil.fits
            return status
        self.forward = None
        if self._misses % _RECUT_EVERY == 0 or self.is_routine is _never:
            free_text = self._format.free_text if self.reply.first_answer else None
            self._stencil = stencil.cut(data, free_text) if free_text else None
            self.is_routine = self._stencil.fits if self._stencil else self._has_nothing_notable
        self._misses += 1
        return FRAME

    def _has_nothing_notable(self, data: bytes) -> bool:
        """Whether these are whole frames with just a little more of the answer."""
        # `in` would cost twice what `rfind` does, as it first tries the needle as an integer.
        return (
            self._between_frames
            and (data.endswith(self._endings) if self._endings else int.from_bytes(data[:4], "big") == len(data))
            and not self._notable(data)
            and data.rfind(self._marker) >= 0
            and data.rfind(_DONE) < 0
            and len(data) <= MAX_FRAME
        )

    def close(self) -> int:
        """Decodes what is pending, once the body has ended or been abandoned."""
        self.is_routine, self.forward = _never, None
        is_spent = self.streamed and self._framing and not self._framing.held
        status = NOTHING if is_spent else self._advance(b"", last=True)
        self.reply.unreadable |= self.fault is not None
        return status

    def _advance(self, data: bytes, last: bool) -> int:
        self.forward = None
        if self.reply.unreadable:
            return FRAME if data else NOTHING

        blank, body = b"", data
        if self._framing is None:
            blank, body = self._begin(data, last)
        framing = self._framing
        if self._hiding and framing and not isinstance(framing, ServerSentEvents):
            # Only server-sent events have a frame to hide. This body goes through, with what was held to tell.
            self._hiding = False
            self.forward = _changed(data, blank + body)

        status, kept = self._decode(framing, body, last) if framing else (NOTHING, [])
        if self._hiding:
            self.forward = _changed(data, blank + b"".join(kept))
        if self._hiding and not (blank or kept):
            self.owed.append(data)
        else:
            self.owed = [bytes(framing.held if framing else self._sniffer.head)] if self._hiding else []
        return status or (FRAME if data and (self.reply.unreadable or not self.streamed) else NOTHING)

    def _begin(self, data: bytes, last: bool) -> tuple[bytes, bytes]:
        """Tries to choose the framing. Returns the whitespace that came before the body, and the body once it has."""
        sniffer = self._sniffer
        # Some servers keep a connection alive with minutes of whitespace before they know what they will send.
        rest = data if sniffer.head else data.lstrip()
        blank = data[: len(data) - len(rest)]
        self._offset += len(blank)
        framing = sniffer.choose(rest, last) or (Document() if len(sniffer.head) > MAX_FRAME else None)
        if framing is None:
            return blank, b""
        self._framing = framing
        self._endings = framing.endings
        self.streamed = not isinstance(framing, Document)
        body = bytes(sniffer.head)
        sniffer.head.clear()
        return blank, body

    def _decode(self, framing: Framing, data: bytes, last: bool) -> tuple[int, list[bytes]]:
        """Reads the frames that `data` completes. Returns the status and the frames that the app is to get."""
        reply, tally = self.reply, self._tally
        frames = framing.split(data)
        if last and (framing.held or not self.streamed):
            frames.append(framing.release())

        status = NOTHING
        for index, frame in enumerate(frames):
            self._offset += len(frame)
            reply.unreadable |= len(frame) > MAX_FRAME
            if reply.unreadable:
                break
            real, payload = self._read_frame(framing, frame, last) if self.streamed else self._read_whole(frame)
            if reply.finished and real:
                reply.closing_bytes += len(frame)
            if real:
                status = FRAME
            if self._hiding and _is_only_usage(payload):
                reply.usage_removed = True
                # Line ends in front of it belong to the frame before, and may have gone to the app already.
                frames[index] = frame[: len(frame) - len(frame.lstrip(b"\r\n"))]

        if reply.unreadable or framing.lost or len(framing.held) > MAX_FRAME:
            reply.unreadable = True
            frames.append(framing.release())
        self._between_frames = (
            self._coasting
            and not (framing.held or reply.unreadable)
            and bool(framing.endings or isinstance(framing, AwsEventStream))
        )
        if tally.milestone:
            tally.milestone, status = False, MILESTONE
        return status, frames

    def _read_frame(self, framing: Framing, frame: bytes, last: bool) -> tuple[bool, Json | None]:
        """Returns whether the frame is a real one, and its payload if that was read."""
        routine = self._coasting and not self._notable(frame) and frame.rfind(_DONE) < 0
        if routine and not last and frame.rfind(self._marker) >= 0:
            return True, None

        name, data = framing.open(frame)
        payload = None if data == _DONE else parse(data)
        if payload is not None and name != "error":
            if not data or name in _KEEP_ALIVES or payload.get("type") in _KEEP_ALIVES:
                return False, None
            if routine or not payload:
                return bool(payload) or not last, None  # What is left at the end may be half a frame.
        try:
            self._take_in(name, payload)
        except Exception as error:
            self.fault, self._coasting = error, False
        return True, payload

    def _take_in(self, name: str, payload: Json | None) -> None:
        """No payload stands for `[DONE]`."""
        had_token = self.reply.first_token
        if payload is None:
            self._tally.end()
        else:
            self._format.frame(self._tally, name, payload)
            self._note_error(name, payload)
        if self.reply.first_token and not had_token:
            self.reply.opening_bytes = self._offset
        self._change_gear()

    def _change_gear(self) -> None:
        reply, format = self.reply, self._format
        under_way = reply.first_answer or (reply.first_token and format.answering is not None)
        self._coasting = under_way and not reply.finished and reply.error is None
        self._notable = format.notable.search if reply.first_answer else format.notable_in_reasoning

    def _read_whole(self, document: bytes) -> tuple[bool, None]:
        reply, payload = self.reply, parse(document)
        understood = self._format.whole(self._tally, payload)
        self._note_error("", payload)
        # Nothing in a document came first.
        reply.first_token = reply.first_answer = False
        reply.first_frame_tokens = reply.first_answer_tokens = None
        if payload:
            self._tally.end()
        reply.unreadable = not understood and reply.error is None
        return bool(payload), None

    def _note_error(self, name: str, payload: Json) -> None:
        """Gateways put their own errors into any format, so these shapes are looked for in all of them."""
        error = payload.get("error")
        if error or name == "error" or payload.get("type") == "error" or payload.get("object") == "error":
            self._tally.fail(mapping(error) or payload)


def _never(data: bytes) -> bool:
    return False


def _changed(data: bytes, forward: bytes) -> bytes | None:
    return None if forward == data else forward


def _is_only_usage(payload: Json | None) -> bool:
    if not payload or payload.get("choices") or payload.get("error"):
        return False
    return any(count(value) is not None for value in mapping(payload.get("usage")).values())
