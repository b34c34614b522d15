"""What a module in `formats` has to say about its wire format."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tokenpace._core.reply import Request
from tokenpace._wire.fields import Json, parse
from tokenpace._wire.tally import Tally


@dataclass(frozen=True, slots=True)
class Format:
    describe: Callable[[str, Json], Request | None]
    """From a path and a parsed body: what is asked for, or None if this is no LLM call."""

    frame: Callable[[Tally, str, Json], None]
    """Reads one frame of a stream, given the name that the framing has for it (often none) and its payload."""

    whole: Callable[[Tally, Json], bool]
    """Reads a reply that was not streamed. False if it is not in this format."""

    notable: re.Pattern[bytes]
    """Is found in every raw frame that can tell something once the answer has begun; no other is parsed then.

    A needless match, in model text for instance, costs a parse and changes nothing. `re` finds a pattern that opens
    with one fixed letter at twice the speed of any other, which is why these begin in the middle of words.
    """

    marker: bytes
    """Is found in an ordinary frame of the answer, and in no keep-alive."""

    answering: re.Pattern[bytes] | None = None
    """Is found in every raw frame that can end the reasoning. Without it, all frames of reasoning are parsed."""

    free_text: re.Pattern[bytes] | None = None
    """Its group is a string that tells nothing once the answer has begun. This only makes coasting cheaper."""

    is_line: Callable[[Json], bool] | None = None
    """For a format that streams lines of JSON: tells such a line from a whole reply."""

    streams_array: bool = False
    """The frames may come as the elements of one JSON array."""

    def notable_in_reasoning(self, frame: bytes) -> object:
        return self.answering is None or self.answering.search(frame) or self.notable.search(frame)

    def request(self, path: str, body: bytes | str | Json) -> Request | None:
        return self.describe(path, parse(body) if isinstance(body, (bytes, str)) else body)
