"""The moments of one call, in seconds on one monotonic clock."""

from dataclasses import dataclass, field

from .arrival import Bounds
from .reply import Reply


@dataclass(slots=True)
class Attempt:
    """One request on the wire. Provider figures come from a call's last."""

    dispatch: float
    reply: Reply = field(default_factory=Reply)

    dispatch_doubt: float = 0.0
    """How long the process itself may have held the request up between dispatch and sending it."""
    new_connection: bool | None = None
    shared_connection: bool = False
    streamed: bool = False

    first_token: Bounds | None = None
    first_token_read: float | None = None
    first_answer: Bounds | None = None
    end: Bounds | None = None
    longest_pause: float | None = None
    buffered: bool = False

    outcome: str | None = None
    """None until it is over."""
    error: str | None = None
    closed: float = 0.0
    last_waited: float | None = None
    """The last time at which the app is known to have been waiting for the provider."""

    def conclude(self, now: float, *, exhausted: bool = False, error: str | None = None) -> None:
        """`exhausted`: the body was read to its end. With neither that nor `error`, the app left."""
        reply = self.reply
        complete = reply.finished or reply.terminal or (reply.unreadable and (exhausted or self.streamed))
        self.error = reply.error or error or ("incomplete_stream" if exhausted and not complete else None)
        self.closed = now
        self.outcome = "error" if self.error else "ok" if complete else "cancelled"


@dataclass(slots=True)
class Timeline:
    start: float
    ended: float = 0.0
    attempts: list[Attempt] = field(default_factory=list)
