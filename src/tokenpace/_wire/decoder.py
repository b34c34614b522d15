"""Turns the bytes of one reply into frames, and fills in a `Reply` on the way.

    bytes -> framing -> messages -> format -> tally -> frames

- The result is the same however the body is cut into reads, and no bytes make it raise.
- The first message that one of the route's formats recognises settles the format. A reply with none is unreadable.
- Most messages only add a few characters to the one before. `Routine` counts those in runs, with no parsing.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from tokenpace._core.reply import Content, Frame, Reply, Request
from tokenpace._wire.fields import Json, mapping, parse
from tokenpace._wire.format import Format
from tokenpace._wire.framing import Document, Framing, Lines, Message, Unreadable
from tokenpace._wire.routine import Routine
from tokenpace._wire.sniffing import Sniffer
from tokenpace._wire.tally import Tally
from tokenpace._wire.usage import names_option

_DONE = b"[DONE]"
_KEEP_ALIVES = ("ping", "keepalive", "keep-alive", "keep_alive", "heartbeat", "response.keep_alive")


class Decoder(Protocol):
    reply: Reply

    def news_test(self, *, has_answer: bool) -> Callable[[bytes], object] | None:
        """A quick test for a read that may hold a failure or, until the answer has begun, its start.

        None if every read may.
        """

    def feed(self, data: bytes) -> list[Frame]:
        """The frames that these next bytes of the decompressed body complete."""

    def close(self) -> list[Frame]:
        """The frames that are left once the body has ended or been abandoned."""


class JsonDecoder:
    def __init__(self, formats: Sequence[Format], request: Request, content_type: str) -> None:
        self._candidates = formats
        self._sniffer = Sniffer(formats, request, content_type)
        self._framing: Framing | None = None
        self._format: Format | None = None
        self._tally = Tally(request)
        self._saw_unknown = self._over = False
        self._routine: Routine | None = None  # Set while the last frame was one that others may be like.

        self.reply = self._tally.reply
        self.reply.streamed = self._sniffer.expects_stream

    def news_test(self, *, has_answer: bool) -> Callable[[bytes], object] | None:
        if has_answer and self._framing:
            return None if self._framing.may_be_failing else self._framing.FAILURE.search
        return self._routine.may_differ if self._routine else None

    def feed(self, data: bytes) -> list[Frame]:
        frames, lines, start = [], self._framing, 0
        # Most batches are one run. So routine lines that follow a message are counted where they lie, unframed.
        while isinstance(lines, Lines) and (seam := lines.SEAM.search(data, start)):
            frames += self._decode(data[start : seam.end(2)])
            start = seam.end(2)
            if self._routine and (end := lines.last_end) and (run := self._routine.count_lines(seam, end - start)):
                frames.append(run)
                lines.skip_to(run.end)
                start += run.end - end
        return frames + self._decode(data[start:])

    def close(self) -> list[Frame]:
        frames = []
        for name, payload, end in self._split(b"", last=True):
            if not self.reply.streamed:
                frames.append(self._read_whole(payload, end))
            elif _is_cut_short(name, payload):
                continue
            elif frame := self._read(name, payload, end):
                frames.append(frame)
        if self._saw_unknown and not (self._format or self.reply.error):
            self.reply.unreadable = True
        self._over = True
        return frames

    def _decode(self, data: bytes) -> list[Frame]:
        messages, index = self._split(data), 0
        frames: list[Frame] = []
        while index < len(messages):
            for frame in self._routine.count(messages, index) if self._routine else ():
                frames.append(frame)
                index += frame.count
            if index < len(messages) and (parsed := self._read(*messages[index])):
                frames.append(parsed)
            index += 1
        return frames

    def _split(self, data: bytes, last: bool = False) -> list[Message]:
        if self._over:
            return []
        if self._framing is None:
            self._framing = self._sniffer.choose(data, last)
            if self._framing is None:
                return []
            self.reply.streamed = not isinstance(self._framing, Document)
            data = bytes(self._sniffer.head)
            self._sniffer.head.clear()
        try:
            messages = self._framing.split(data)
            return messages + self._framing.close() if last else messages
        except Unreadable:
            self.reply.unreadable = self._over = True
            self._framing = None
            return []

    def _read(self, name: str, payload: bytes, end: int) -> Frame | None:
        """None for a keep-alive."""
        if not self._parse(name, payload):
            return None
        frame = self._tally.end_frame(end)
        self._routine = Routine.after(self._tally, frame, name, payload)
        return frame

    def _parse(self, name: str, payload: bytes) -> bool:
        if payload == _DONE:
            self._tally.end()
            return True
        fields = parse(payload)
        if name != "error" and (not payload or name in _KEEP_ALIVES or fields.get("type") in _KEEP_ALIVES):
            return False
        if format := self._recognise(name, fields, payload):
            format.frame(self._tally, name, fields)
        return True

    def _read_whole(self, payload: bytes, end: int) -> Frame:
        payload = payload.strip()
        fields = parse(payload[1:-1] if payload.startswith(b"[") else payload)  # TGI puts its reply in a list.
        if format := self._recognise("", fields, payload):
            if format.whole:
                format.whole(self._tally, fields)
            else:
                format.frame(self._tally, "", fields)
        if fields:
            self._tally.end()
        self.reply.first_frame_tokens = self.reply.first_answer_tokens = self.reply.first_input_tokens = None
        return Frame(Content.NONE, 0, end)

    def _recognise(self, name: str, fields: Json, payload: bytes) -> Format | None:
        # Gateways put their own errors into any format, so these shapes are looked for in all of them.
        error = fields.get("error")
        if error or "error" in (name, fields.get("type"), fields.get("object")):
            self._tally.fail(mapping(error) or fields)
            self.reply.refused_usage |= names_option(payload)
        if self._format is None:
            self._format = next((format for format in self._candidates if format.fits(name, fields)), None)
            self._saw_unknown = True
        return self._format


def _is_cut_short(name: str, payload: bytes) -> bool:
    """Whether what was left at the end of a stream is only the start of a frame."""
    if name == "error" or payload == _DONE or parse(payload):
        return False
    return payload.startswith((b"{", b"[")) or b"data:".startswith(payload) or b"event:".startswith(payload)
