"""What is known of one attempt at a call. `Call` fills it in, and `figures` reads it."""

from dataclasses import dataclass, field

from .bounds import Bounds, exactly
from .reply import Reply
from .tokens import Tokens


@dataclass(slots=True)
class CallAttempt:
    dispatch: Bounds
    start_known: bool = True
    """False where nothing tells when the provider was asked, as for a voice turn with no end-of-speech event."""
    new_connection: bool | None = None
    connect_time: float | None = None
    request_id: str | None = None
    reply: Reply = field(default_factory=Reply)
    tokens: Tokens = field(default_factory=Tokens)
    last_frame: Bounds | None = None
    finish: Bounds | None = None
    """Of the frame that said that the reply was over."""
    first_token_read: float | None = None
    first_text_read: float | None = None
    first_audio_read: float | None = None
    moved_on: bool = False
    """The app sent a later request while it had yet to read its answer to this one."""

    outcome: str = "cancelled"
    error: str | None = None
    left_early: bool = False
    closed: Bounds = field(default=exactly(0.0))
    """From the last time at which nothing more is known to have come, to when the app gave the attempt up."""
