"""When a session's user was answered.

The wait ends at the first of these that applies:

1. The moment that the app names.
2. Where the session's output can be seen: the first output while a call is streaming text or audio. If there is none,
   the app held its answer back, so take the last text that any output followed, and the first output after it.
3. Where it cannot: the first streamed text, or else the end of the last whole reply that asks for no tools.

Text that was held back or came whole may have been only a step, such as a rewritten query, and the output after it an
apology. So it is no answer if the session failed or was cancelled, or if its last call before its last output did.
"""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from . import names
from .call import Call, CallRecord

_FAILURES = ("error", "cancelled")
_STOPPED_FOR_TOOLS = {"tool_calls", "tool_use", "tool_call", "function_call"}
_KEEP_ALIVE = r"\s*(?::[^\r\n]*[\r\n]\s*)*"
_KEEP_ALIVE_TEXT, _KEEP_ALIVE_BYTES = re.compile(_KEEP_ALIVE), re.compile(_KEEP_ALIVE.encode())


def is_output(chunk: object) -> bool:
    """False for what only keeps a connection alive: nothing, white space, or comments of server-sent events."""
    if isinstance(chunk, str):
        return not _KEEP_ALIVE_TEXT.fullmatch(chunk)
    if isinstance(chunk, (bytes, bytearray, memoryview)):
        return not _KEEP_ALIVE_BYTES.fullmatch(chunk)
    return chunk is not None


def first_text(call: Call) -> float | None:
    """When the app read it, also of an open call. A listener waits for a spoken reply's sound, not its transcript."""
    if not call.attempts:
        return None
    attempt = call.attempts[-1]
    if attempt.first_audio_read is not None or (attempt.reply.audio_due and attempt.outcome != "ok"):
        return attempt.first_audio_read
    return attempt.first_text_read


class _CallEnding(NamedTuple):
    at: float = -math.inf
    outcome: str = "ok"


def _is_whole_text(call: Call, found: Mapping[str, Any]) -> bool:
    """Whether the app was handed an answer in one piece, and not a request for tools."""
    if call.request.operation == "speech":
        return bool(found[names.OUTCOME] == "ok")
    stopped_for_tools = not _STOPPED_FOR_TOOLS.isdisjoint(map(str.lower, found.get(names.FINISH_REASONS, ())))
    return found.get(names.WITHHELD) == "not_streamed" and not (stopped_for_tools or names.TOOL_CALLS in found)


class SessionWait:
    """Rules 2 and 3 of this module's docstring."""

    def __init__(self) -> None:
        self.asked_for_text = False
        self.missed_text = False
        """A reply could not be decoded, so the answer may have begun at a moment that nobody saw."""
        # Each is infinite until there is such a moment.
        self._first_streamed = self._output_while_streaming = math.inf
        self._last_whole = self._output_after_text = self._last_output = -math.inf
        self._holds_text = False
        """No output has followed the latest text."""
        self._last_call = self._last_call_before_output = _CallEnding()

    def output(self, at: float) -> None:
        self._last_output, self._last_call_before_output = at, self._last_call
        if self._holds_text:
            self._output_after_text, self._holds_text = at, False

    def call_ended(self, record: CallRecord, outcome: str) -> None:
        ending = _CallEnding(record.ended, outcome)
        self._last_call = max(self._last_call, ending)
        if record.start <= self._last_output:  # An app may apologise before the call that it has cancelled ends.
            self._last_call_before_output = max(self._last_call_before_output, ending)

    def add_reply(self, call: Call, record: CallRecord, output: float | None, cutoff: float) -> None:
        """`output` is the first after the reply's first text, if one came before the call was recorded."""
        self.asked_for_text = True
        self.missed_text |= record.attributes.get(names.WITHHELD) == "unreadable"
        if (text := first_text(call)) is not None and text <= cutoff:
            self._first_streamed = min(self._first_streamed, text)
        elif record.ended <= cutoff and _is_whole_text(call, record.attributes):
            self._last_whole = max(self._last_whole, record.ended)
        else:
            return
        if output is None:
            self._holds_text = True
        # A stream that is dropped without being closed is recorded late, and is dated by its last read.
        elif output <= record.ended or record.attributes[names.OUTCOME] == "cancelled":
            self._output_while_streaming = min(self._output_while_streaming, output)
        else:
            self._output_after_text = max(self._output_after_text, output)

    def answered(self, of_session: str, sees_output: bool) -> float | None:
        """A session inside a web request is told of the request's output, but may end before its answer is sent."""
        if math.isfinite(self._output_while_streaming):
            return self._output_while_streaming
        if self.missed_text:
            return None
        if sees_output or (math.isfinite(self._output_after_text) and not self._holds_text):
            at, last_call = self._output_after_text, self._last_call_before_output
        elif math.isfinite(self._first_streamed):
            return self._first_streamed
        else:
            at, last_call = self._last_whole, self._last_call
        return at if math.isfinite(at) and of_session not in _FAILURES and last_call.outcome not in _FAILURES else None

    def why_unanswered(self, of_session: str, cutoff: float) -> str:
        of_last_call = self._last_call.outcome if self._last_call.at <= cutoff else "cancelled"
        outcomes = (of_session, of_last_call, self._last_call_before_output.outcome)
        return next((each for each in (*_FAILURES, "interrupted") if each in outcomes), "empty")
