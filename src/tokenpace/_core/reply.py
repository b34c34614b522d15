"""What a request asked for and what its reply has told so far. Neither holds any content."""

from dataclasses import dataclass
from typing import NamedTuple


class Request(NamedTuple):
    operation: str
    model: str
    stream: bool
    choices: int = 1
    may_ask_usage: bool = False
    """An OpenAI-style stream whose app has made no choice about `stream_options.include_usage`."""


@dataclass(slots=True)
class Reply:
    """Filled in by a decoder, or by `measure`. Counts are the provider's own; None means that it gave none."""

    first_token: bool = False
    first_answer: bool = False
    opening_bytes: int = 0
    """The length of the body up to the end of the frame with the first token."""
    closing_bytes: int = 0
    """The length of the frames from the finish on."""

    finished: bool = False
    """A finish reason or the terminal frame has come. For a reply that is not streamed: the whole of it has."""
    terminal: bool = False
    """The format's last frame has come, so no counts can follow."""
    error: str | None = None
    """The provider's error code, never its message."""
    unreadable: bool = False
    usage_removed: bool = False
    """The frame with the counts was taken out, so no one above tokenpace has seen them."""

    model: str | None = None
    id: str | None = None
    served_by: str | None = None
    finish_reasons: tuple[str, ...] = ()

    input_tokens: int | None = None
    """With the cached ones."""
    output_tokens: int | None = None
    """With reasoning."""
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    first_frame_tokens: int | None = None
    """Where the stream gives a running count: output tokens as of the frame with the first token."""
    first_answer_tokens: int | None = None
    """Likewise: tokens other than reasoning as of the frame with the first answer token."""

    reasoning_streamed: bool = False
    """The reasoning's own text was sent."""
    reasoning_hidden: bool = False
    """Some reasoning was redacted, encrypted, left out or sent as a summary."""

    queue_time: float | None = None
    load_time: float | None = None
    prefill_time: float | None = None
    generation_time: float | None = None
