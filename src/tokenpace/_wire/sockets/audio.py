"""The length of audio that is sent as base64 in JSON, found without parsing or decoding it."""

import re

from tokenpace._wire.fields import Json, count, parse
from tokenpace._wire.tally import Tally


def parse_without_audio(message: str, opening: re.Pattern[str]) -> Json:
    """Parses a message, with each string whose opening quote ends a match replaced by the bytes that it encodes."""
    pieces, position = [], 0
    while found := opening.search(message, position):
        start = found.end()
        end = message.find('"', start)
        if end < 0 or message.find("\\", start, end) >= 0:
            break  # Some encoders escape "/" or "+". The parser has to undo that before anything can be counted.
        pieces += [message[position : start - 1], str((end - start) * 3 // 4)]
        position = end + 1
    return parse("".join([*pieces, message[position:]]))


def count_audio(tally: Tally, value: object, bytes_per_second: int | None) -> None:
    """`value` stands where the audio did, in what `parse_without_audio` gave."""
    if size := count(value):
        tally.sound(size, bytes_per_second)
    else:
        tally.audio(value, bytes_per_second)
