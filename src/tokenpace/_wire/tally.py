"""The one place where a `Reply` changes. A format says what it saw; the rules that hold for all of them are here.

- The last count reported wins, and a report that leaves a count out does not erase it.
- A count of zero for something that we saw arrive means "not counted".
- The first error with a code wins: what follows is its consequence.
- Reasoning is hidden if it was sent as a summary, sent in a form that cannot be read, or billed and never sent.
"""

import binascii
import re
from contextlib import suppress
from typing import Any

from tokenpace._core.reply import Content, Frame, Reply, Request
from tokenpace._wire.containers import AudioFile
from tokenpace._wire.fields import OTHER, Json, code, count, mapping, mappings, name, text
from tokenpace._wire.reasoning import Place, ThinkTags, summarises

_MAX_CHOICES = 128
_MAX_TOOLS = 32
_WAV_IN_BASE64 = "UklGR"
_IDENTIFIER = re.compile(r"[A-Za-z_][\w.:/-]{0,127}", re.ASCII)
_DEFAULT_TIERS = {"default", "auto", "standard", "standard_only", "on_demand", "unspecified"}
_FAILED = re.compile(
    r"""
    abort(ed)? | cancell?ed | timeout | insufficient_system_resources? | (\w+_)?(error|overloaded|failed) | error_\w+
    | malformed_\w+                                                             # Gemini, Bedrock
    | unexpected_tool_call | too_many_tool_calls | missing_thought_signature    # Gemini
    | no_image | max_regeneration_reached | pup_limited_disabled
    """,
    re.IGNORECASE | re.VERBOSE,
)
"""The finish reasons by which a provider says that it could not give a usable reply. A limit or a filter is none."""
_CUT_OFF = re.compile(r"length|limit|max_|exceeded|continuation|filter|guardrail|refusal|safety|recitation", re.I)


class Tally:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.reply = Reply(continued=request.resumes)
        self.notes: dict[str, Any] = {}
        """What a format has to remember from one frame to the next."""
        self.unparsed = 0
        """The routine frames that were counted, and never shown to the format."""
        self.is_routine = False
        """Another frame like the last one, but for its text, would tell nothing new."""
        self._content, self._size = Content.NONE, 0  # Of the frame being read.
        self._is_special = False
        self._before = Content.NONE  # The highest of the frames before it.
        self._finished = False
        self._reasons: dict[int, str] = {}
        self._thought = False
        self._tags = ThinkTags()
        self._file = AudioFile()
        self._model: object = None
        self._id: object = None

    def end_frame(self, end: int = 0) -> Frame:
        """The frame that has been read."""
        is_over = self.reply.finished or self.reply.error is not None
        frame = Frame(self._content, self._size, end, finishes=is_over and not self._finished)
        self._before = max(self._before, self._content)
        self.is_routine = Content.NONE < self._content < Content.AUDIO and not (
            is_over or self._is_special or self._tags.undecided
        )
        self._content, self._size, self._is_special, self._finished = Content.NONE, 0, False, is_over
        return frame

    @property
    def in_think_tags(self) -> bool:
        return self._tags.place is Place.THINKING

    @property
    def answering(self) -> bool:
        """Whether an earlier frame had an answer token."""
        return self._before > Content.REASONING

    def identify(self, model: object = None, id: object = None, served_by: object = None) -> None:
        reply = self.reply
        if isinstance(model, str) and model != self._model:
            self._model = model
            reply.model = name(model) or reply.model
        if isinstance(id, str) and id != self._id:
            self._id = id
            reply.id = name(id) or reply.id
        if served_by and reply.served_by is None:
            reply.served_by = name(served_by)

    def service_tier(self, *reported: object) -> None:
        """The first of these that is not the default counts."""
        if tiers := [tier.lower() for tier in reported if isinstance(tier, str) and code(tier)]:
            self.reply.service_tier = next((tier for tier in tiers if tier not in _DEFAULT_TIERS), None)

    # What a frame carries. Only a string with something in it is a token.

    def text(self, content: object, *, size: int | None = None) -> None:
        if not (content and isinstance(content, str)):
            return
        self._is_special |= size is not None
        is_reasoning = self._tags.is_reasoning(content)
        if self._tags.seen:
            self._thought = self.reply.reasoning_streamed = True
        self.carries(Content.REASONING if is_reasoning else Content.TEXT, size or len(content))

    def media(self, content: object) -> None:
        """An image or a file, or the address of one."""
        if text(content):
            self.carries(Content.TEXT, len(text(content)))

    def transcript(self, content: object) -> None:
        """The words of audio that comes in this same stream."""
        self.text(content)
        self.reply.audio_due |= bool(text(content))

    def audio(self, base64: object, bytes_per_second: int | None = None) -> None:
        """The next piece of one file, or a WAV file of its own. It is decoded only while a header may be in it."""
        if not (encoded := text(base64)):
            return
        if encoded.startswith(_WAV_IN_BASE64):
            self._file = AudioFile()
        size = len(encoded) * 3 // 4
        if not self._file.has_begun:
            with suppress(ValueError):
                size = self._file.sound_in(binascii.a2b_base64(encoded))
        self.sound(size, self._file.bytes_per_second(bytes_per_second or self.request.audio_rate))

    def sound(self, size: int, bytes_per_second: int | None) -> None:
        """So many bytes of audio, without any header."""
        if size:
            self.carries(Content.AUDIO, size)
            self.reply.audio_rate = bytes_per_second
            if bytes_per_second:
                self.reply.audio_seconds = (self.reply.audio_seconds or 0) + size / bytes_per_second

    def tool_call(self, tool: object = None, arguments: object = None, *, opens: bool = False) -> None:
        """The frame that `opens` a call is a token even with no name. Arguments are text, or else whole."""
        size = len(text(tool)) + (len(str(arguments)) if arguments else 0)
        if size or opens:
            self.carries(Content.TOOL_CALL, size or 1)
        known = self.reply.tool_calls
        if isinstance(tool, str) and tool not in known and len(known) < _MAX_TOOLS and _IDENTIFIER.fullmatch(tool):
            self.reply.tool_calls += (tool,)

    def reasoning(self, content: object, *, summary: bool = False) -> None:
        if not (content and isinstance(content, str)):
            return
        reply = self.reply
        self.reasoning_begins()
        if not self._thought:
            self._thought = True
            summary = summary or summarises(self.request.model) or summarises(reply.model)
            reply.reasoning_streamed = not summary
            reply.reasoning_tokens = reply.reasoning_tokens or None
        reply.reasoning_concealed |= summary
        self.carries(Content.REASONING, len(content))

    def carries(self, content: Content, size: int) -> None:
        if content > self._content:
            self._content = content
        self._size += size
        self.reply.has_text |= content >= Content.TEXT
        if self.reply.output_tokens == 0:
            self.reply.output_tokens = None

    def reasoning_begins(self) -> None:
        """A block of reasoning opens, whether or not its text will be sent."""
        self.reply.reasoning_resumed |= self.answering

    def sealed_reasoning(self) -> None:
        """Reasoning came redacted or encrypted."""
        self.reply.reasoning_concealed = True

    def signature(self) -> None:
        """A block of reasoning was signed. If no text came before, the text was left out."""
        if not self._thought:
            self.sealed_reasoning()

    def server_work(self, *, starts_here: bool = False) -> None:
        """The provider runs a tool, compacts or falls back.

        The wait for the first token was spent on the prompt alone only if the work `starts_here`, after that token.
        """
        if not self.reply.server_tools:
            self.reply.server_tools = True
            if starts_here and (self._before or self._content):
                self.reply.first_input_tokens = self.reply.input_tokens

    def usage(
        self,
        input: int | None,
        output: int | None,
        cached: int | None = None,
        reasoning: int | None = None,
        cache_write: int | None = None,
    ) -> None:
        """Counts, already normalised: the input with its cached parts, the output with its reasoning."""
        if not (input or output or cached):
            return  # Some gateways fill the place with zeros when they have no counts.
        reply = self.reply
        if input is not None:
            reply.input_tokens = input
        if output or (output == 0 and not (self._before or self._content)):
            reply.output_tokens = output
        if cached is not None:
            reply.cached_tokens = cached
        if cache_write is not None:
            reply.cache_write_tokens = cache_write
        if reasoning or (reasoning == 0 and not self._thought):
            reply.reasoning_tokens = reasoning

    def running_count(self) -> None:
        """The counts just given were as of this frame."""
        reply = self.reply
        if not (reply.output_tokens and self._content):
            return
        if not self._before:
            reply.first_frame_tokens = reply.output_tokens
        answer = reply.output_tokens - (reply.reasoning_tokens or 0)
        separable = reply.reasoning_tokens is not None or not (self._thought or reply.reasoning_concealed)
        if self._content > Content.REASONING and not self.answering and separable and answer > 0:
            reply.first_answer_tokens = answer

    def timings(
        self,
        *,
        queue: float | None = None,
        load: float | None = None,
        prefill: float | None = None,
        generation: float | None = None,
    ) -> None:
        reply = self.reply
        if queue is not None:
            reply.queue_time = queue
        if load is not None:
            reply.load_time = load
        if prefill is not None:
            reply.prefill_time = prefill
        if generation is not None:
            reply.generation_time = generation

    def latencies(self, first: float | None, last: float | None) -> None:
        """Timings from a server that gives the time to its first output and to its last."""
        if first is not None and last is not None and first <= last:
            self.timings(prefill=first, generation=last - first)

    def finish(self, reason: object, choice: object = 0) -> None:
        """One choice has ended, if `reason` is one."""
        if not (reason and isinstance(reason, str)):
            return
        # Gemini's OpenAI endpoint puts a word of its own first, as in "function_call_filter: MALFORMED_FUNCTION_CALL".
        reasons, index, word = self._reasons, count(choice) or 0, code(reason.rpartition("filter: ")[2]) or OTHER
        if index in reasons or len(reasons) < _MAX_CHOICES:
            reasons[index] = word
            self.reply.finish_reasons = tuple(map(reasons.__getitem__, sorted(reasons)))
        self._is_special = True
        self.reply.finished |= len(reasons) >= self.request.choices
        self.reply.cut_off |= bool(_CUT_OFF.search(word))
        if _FAILED.fullmatch(word) and not self.reply.cancelled:
            self.fail({"code": word})

    def status(self, status: object, reason: object = None) -> None:
        """A job has ended. Unlike a finish reason, the status `cancelled` says that the app asked for that."""
        self.reply.cancelled |= status == "cancelled"
        self.finish(reason or status)

    def end(self) -> None:
        """The format's last frame has come."""
        self.reply.finished = self.reply.terminal = True

    def fail(self, error: object = None) -> None:
        """The provider reports an error. Only an object can name a code: a bare string is a message."""
        if self.reply.error in (None, OTHER, "error"):
            self.reply.error = _error_code(mapping(error))


def _error_code(error: Json) -> str:
    """The most telling code: a word before a number, and anything before the mere word "error"."""
    error = next(iter(mappings(error.get("errors"))), error)  # watsonx
    found = (
        error.get("code"),
        mapping(error.get("metadata")).get("error_type"),
        error.get("error_type"),
        error.get("error_code"),
        error.get("type"),
        error.get("status"),
    )
    words = (value for value in found if isinstance(value, str) and value != "error")
    return code(*words, error.get("code"), error.get("status")) or OTHER
