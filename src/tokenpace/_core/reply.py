"""What a request asked for, the frames of its reply, and what these have told so far. None holds any content."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Request(NamedTuple):
    operation: str
    model: str
    stream: bool
    choices: int = 1
    may_ask_usage: bool = False
    """An OpenAI-style stream whose app has made no choice about `stream_options.include_usage`."""
    resumes: bool = False
    """It picks up a reply that another request began, so its first frame is not that reply's first token."""
    declines_usage: bool = False
    """Such a stream whose app has switched that option off."""
    shape: frozenset[str] = frozenset()
    """With `may_ask_usage`: the names of the body's top-level fields."""
    wants_audio: bool = False
    """It asks a chat model to speak, so the reply's text is a transcript."""
    audio_rate: int | None = None
    """Bytes a second, if it asks for audio in an encoding that has no header to say so."""
    audio_encoding: str = ""
    """The name of that encoding, for a response that states another rate."""


class Content(enum.IntEnum):
    """What a frame carries. One that carries several kinds goes by the highest."""

    NONE = 0
    """No token: a role, an empty delta, counts, the end. Also the one frame of a reply that is not streamed."""
    REASONING = 1
    TOOL_CALL = 2
    TEXT = 3
    """Also a refusal or an image."""
    AUDIO = 4


@dataclass(slots=True)
class Frame:
    """One event of a reply, or a *run* of routine ones that follow such an event. Keep-alives are none."""

    content: Content
    size: int
    """About how much content it has, without its envelope: characters, or for audio its bytes."""
    end: int
    """The offset in the body just past its last byte."""
    finishes: bool = False
    """It is the first to say that the reply is over, or has failed."""
    count: int = 1
    sizes: Sequence[int] = ()
    ends: Sequence[int] = ()
    """These two are of each event of a run."""

    @classmethod
    def run(cls, content: Content, sizes: Sequence[int], ends: Sequence[int]) -> "Frame":
        if len(sizes) == 1:
            return cls(content, sizes[0], ends[0])
        return cls(content, sum(sizes), ends[-1], False, len(sizes), sizes, ends)

    def halves(self) -> list["Frame"]:
        """Of a run."""
        parts = slice(self.count // 2), slice(self.count // 2, None)
        return [Frame.run(self.content, self.sizes[part], self.ends[part]) for part in parts]


@dataclass(slots=True)
class Reply:
    """Filled in by a decoder, or by `measure`. Counts are the provider's own; None means that it gave none."""

    streamed: bool = False
    finished: bool = False
    """A finish reason or the terminal frame has come. For a reply that is not streamed: the whole of it has."""
    terminal: bool = False
    """The format's last frame has come, so no counts can follow."""
    ends_with_body: bool = False
    """The format has no last frame, so the reply is complete if its body was read to the end."""
    error: str | None = None
    """The provider's error code, never its message."""
    refused_usage: bool = False
    """That error names `stream_options`."""
    cancelled: bool = False
    """The provider says that it stopped because it was told to, by the app or by the user's voice."""
    interrupted: bool = False
    """The provider says that it was the user who broke in."""
    cut_off: bool = False
    """A limit or a filter stopped it, so the server may have dropped output that it was holding back."""
    compressed: bool = False
    """It came with a content encoding."""
    usage_not_asked: bool = False
    """Its format gives counts only on request, and none was made."""
    unreadable: bool = False

    model: str | None = None
    id: str | None = None
    served_by: str | None = None
    service_tier: str | None = None
    """None for the default."""
    finish_reasons: tuple[str, ...] = ()
    tool_calls: tuple[str, ...] = ()
    has_text: bool = False
    """Some of it is text or audio, and not only reasoning or tool calls."""

    input_tokens: int | None = None
    """With the cached ones."""
    output_tokens: int | None = None
    """With reasoning."""
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    rejected_tokens: int | None = None
    """Predicted tokens that are billed as output, but were never sent."""
    first_frame_tokens: int | None = None
    """Where the stream gives a running count: output tokens as of the frame with the first token."""
    first_answer_tokens: int | None = None
    """Likewise: tokens other than reasoning as of the frame with the first answer token."""
    audio_seconds: float | None = None
    """The length of all its audio, where the encoding is known."""
    audio_rate: int | None = None
    """Bytes a second, likewise."""

    spoken: bool = False
    """It was speech, though the audio may have gone another way."""
    audio_due: bool = False
    """A transcript has come, and its audio is to come the same way."""

    server_tools: bool = False
    """The provider ran tools, compacted or fell back to another model inside the reply."""
    first_input_tokens: int | None = None
    """With `server_tools`: the prompt as it was counted before that work, if it was."""
    continued: bool = False
    """Its output count includes tokens that came in another call."""

    reasoning_streamed: bool = False
    """Reasoning was sent as text that is the reasoning itself."""
    reasoning_concealed: bool = False
    """Some reasoning was redacted, encrypted, left out or sent as a summary."""
    reasoning_resumed: bool = False
    """The model went on reasoning after its first answer token."""

    queue_time: float | None = None
    load_time: float | None = None
    prefill_time: float | None = None
    generation_time: float | None = None

    @property
    def reasoning(self) -> str:
        """`hidden` where its length and pace say nothing about the tokens that are billed."""
        if self.reasoning_concealed or (self.reasoning_tokens and not self.reasoning_streamed):
            return "hidden"
        return "streamed" if self.reasoning_streamed else "none"
