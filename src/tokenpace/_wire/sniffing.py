"""Which framing a body has. Its first bytes decide, since proxies and mocks get the content type wrong."""

from tokenpace._core.reply import Request
from tokenpace._wire.fields import parse
from tokenpace._wire.format import Format
from tokenpace._wire.framing import BOM, AwsEventStream, Document, Framing, JsonArray, Lines, ServerSentEvents

_SSE_OPENINGS = (b"data:", b"event:", b":", b"id:", b"retry:")
_ENOUGH = len(BOM + b"event:")


class Sniffer:
    def __init__(self, format: Format, request: Request, content_type: str) -> None:
        self.head = bytearray()
        self._format = format
        self._asked = request.stream
        kind = content_type.partition(";")[0].strip().lower()
        self._labelled_stream = kind.endswith(("event-stream", "eventstream", "ndjson", "jsonl", "stream+json"))
        self.expects_stream = self._labelled_stream or (request.stream and (format.streams_array or "json" not in kind))
        """The best guess while there are no bytes to go by."""

    def choose(self, data: bytes, last: bool) -> Framing | None:
        """Adds `data` to `head`, and names the framing once that is possible. Leading whitespace is not for here."""
        self.head += data
        opening = bytes(self.head[:_ENOUGH]).removeprefix(BOM).lstrip()
        if opening.startswith(_SSE_OPENINGS):
            return ServerSentEvents()
        if opening.startswith((b"\x00", b"\x01")):
            return AwsEventStream()
        if opening.startswith(b"["):
            return JsonArray() if self._format.streams_array else Document()
        if opening.startswith(b"{"):
            return self._lines_or_document(data, last)
        if len(self.head) < _ENOUGH and not last:
            return None
        return ServerSentEvents() if self.expects_stream else Document()

    def _lines_or_document(self, data: bytes, last: bool) -> Framing | None:
        is_line = self._format.is_line
        if is_line is None:
            return Document()
        if self._asked and self._labelled_stream:
            return Lines()
        if b"\n" not in data:
            return Document() if last else None
        return Lines() if is_line(parse(self.head[: self.head.find(b"\n")])) else Document()
