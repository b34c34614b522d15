"""What a module in `formats` has to say about the replies in its wire format."""

from collections.abc import Callable
from dataclasses import dataclass

from tokenpace._wire.fields import Json
from tokenpace._wire.tally import Tally


@dataclass(frozen=True, slots=True)
class Format:
    fits: Callable[[str, Json], bool]
    """Whether a frame, given by its name (often none) and its payload, or a whole reply is in this format."""

    frame: Callable[[Tally, str, Json], None]
    """Reads one frame of a stream."""

    whole: Callable[[Tally, Json], None] | None = None
    """Reads a reply that was not streamed, unless that looks just like a frame."""

    is_line: Callable[[Json], bool] | None = None
    """For a format that streams lines of JSON: tells such a line from a whole reply."""

    streams_array: bool = False
    """The frames may come as the elements of one JSON array."""
