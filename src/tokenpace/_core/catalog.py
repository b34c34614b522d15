"""The one table of figures. Histograms, reports, the dashboard and the alert rules all take theirs from here."""

from typing import NamedTuple

from . import names

SECONDS = "s"
SPEED = "{token}/s"
RATIO = "1"

_STEPS = (1, 1.25, 1.5, 1.75, 2, 2.5, 3, 4, 4.5, 5, 6, 8)


def _fine(low: float, high: float) -> tuple[float, ...]:
    """Close edges for where alerts look. Every MLPerf limit is one, so the share of calls within it is exact."""
    edges = (round(step * 10.0**power, 6) for power in range(-3, 4) for step in _STEPS)
    return tuple(edge for edge in edges if low <= edge <= high)


_WAIT = (0.025, 0.05, *_fine(0.1, 10), 15, 20, 30, 60, 120, 300, 600)
_PER_TOKEN = (0.001, 0.0025, *_fine(0.005, 0.3), 0.5, 1, 10, 600)
_GENERATION = (1, 2.5, 5, *_fine(10, 1000), 2000, 5000, 10_000)
_DURATION = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600)
_WHOLE = tuple(sorted({*_DURATION, 3, 5, 10, 20}))
_AUDIO = (0.5, 0.8, 1, 1.25, 1.5, 2, 3, 5, 10, 20)
_THROUGHPUT = (1, 5, 10, 20, 30, 50, 75, 100, 150, 250, 500, 1000, 3000)
_PREFILL = (100, 500, 1000, 2000, 4000, 6000, 10_000, 15_000, 25_000, 50_000, 100_000, 250_000)


class Figure(NamedTuple):
    name: str
    """Of the span attribute, and of the histogram where there is one."""
    unit: str
    title: str
    formula: str
    buckets: tuple[float, ...] = ()
    """Empty for a figure that stands on spans only."""
    dimensions: tuple[str, ...] = ()
    """What its histogram has besides the dimensions that every instrument has."""

    @property
    def key(self) -> str:
        """The name as users write it in options."""
        return self.name.removeprefix("tokenpace.")


FIGURES: dict[str, Figure] = {}


def _figure(key: str, unit: str, title: str, formula: str, buckets: tuple[float, ...] = (), *dimensions: str) -> Figure:
    figure = FIGURES[key] = Figure(f"tokenpace.{key}", unit, title, formula, tuple(map(float, buckets)), dimensions)
    return figure


# fmt: off
TIME_TO_FIRST_TOKEN = _figure(
    "time_to_first_token", SECONDS, "Time to first token",
    "Arrival of the first token minus the last dispatch", _WAIT, names.PROMPT_SIZE)
TIME_TO_FIRST_ANSWER_TOKEN = _figure(
    "time_to_first_answer_token", SECONDS, "Time to first answer token",
    "Arrival of the first token that is not reasoning minus the last dispatch", _DURATION)
PERCEIVED_TIME_TO_FIRST_TOKEN = _figure(
    "perceived_time_to_first_token", SECONDS, "Perceived time to first token",
    "The app's read of the first token minus the start of the call, retries included", _WAIT)
STREAM_WAIT = _figure(
    "stream_wait", SECONDS, "Stream wait",
    "How long the app waited for a stream's first token or audio, or else for its end", _WAIT, names.WAIT_OUTCOME)
TIME_TO_FIRST_AUDIO = _figure(
    "time_to_first_audio", SECONDS, "Time to first audio",
    "Arrival of the first audio minus the last dispatch", _WAIT)
AUDIO_SPEED = _figure(
    "audio_speed", RATIO, "Audio speed",
    "Seconds of audio that arrived after the first piece divided by the time in which they arrived", _AUDIO)
AUDIO_GAP = _figure(
    "audio_gap", SECONDS, "Audio gap",
    "The silence that a listener hears who starts playing at the first audio")
PREFILL_SPEED = _figure(
    "prefill_speed", SPEED, "Prefill speed",
    "Input tokens divided by time to first token, from 16,000 input tokens up",
    _PREFILL, names.PROMPT_SIZE, names.CACHE)
GENERATION_TIME = _figure(
    "generation_time", SECONDS, "Generation time",
    "Arrival of the last token minus arrival of the first", _DURATION)
GENERATION_SPEED = _figure(
    "generation_speed", SPEED, "Generation speed",
    "Output tokens, hidden reasoning included, divided by generation time", _GENERATION, names.REASONING)
DECODE_SPEED = _figure(
    "decode_speed", SPEED, "Decode speed",
    "Tokens that arrived after the first flight divided by the time in which they arrived")
TIME_PER_OUTPUT_TOKEN = _figure(
    "time_per_output_token", SECONDS, "Time per output token",
    "One divided by decode speed", _PER_TOKEN)
LONGEST_PAUSE = _figure(
    "longest_pause", SECONDS, "Longest pause",
    "The longest wait for the provider between two tokens", _DURATION)
PROVIDER_DURATION = _figure(
    "provider_duration", SECONDS, "Provider duration",
    "Arrival of the last frame minus the last dispatch", _DURATION, names.STREAM)
THROUGHPUT = _figure(
    "throughput", SPEED, "Throughput",
    "Output tokens divided by provider duration", _THROUGHPUT, names.STREAM)
DURATION = _figure(
    "duration", SECONDS, "Duration",
    "The end of the call minus its start, retries included", _WHOLE, names.OUTCOME)
CONNECT_TIME = _figure(
    "connect_time", SECONDS, "Connect time",
    "DNS, TCP and TLS of the last attempt, which are part of its time to first token")
OVERHEAD = _figure(
    "overhead", SECONDS, "Overhead",
    "The first dispatch minus the start of the call: SDK work, the connection pool and the app's own stalls")
RETRY_TIME = _figure(
    "retry_time", SECONDS, "Retry time",
    "The last dispatch minus the first: failed attempts and back-off")
CONSUMER_LAG = _figure(
    "consumer_lag", SECONDS, "Consumer lag",
    "The end of the span minus arrival of the last frame")

OPERATION_DURATION = _figure(
    "operation.duration", SECONDS, "Operation duration",
    "The duration of a call for embeddings, reranking, speech or transcription",
    _DURATION, names.OPERATION, names.ERROR_TYPE)

SERVER_QUEUE_TIME = _figure(
    "server.queue_time", SECONDS, "Server's queue time", "Time in the queue, as the server reports it")
SERVER_LOAD_TIME = _figure(
    "server.load_time", SECONDS, "Server's load time", "Time to load the model, as the server reports it")
SERVER_PREFILL_TIME = _figure(
    "server.prefill_time", SECONDS, "Server's prefill time", "Time on the prompt, as the server reports it")
SERVER_GENERATION_TIME = _figure(
    "server.generation_time", SECONDS, "Server's generation time", "Time on the output, as the server reports it")

SESSION_DURATION = _figure(
    "session.duration", SECONDS, "Session duration",
    "From the start of the session until its block and its calls have ended", _WHOLE, names.TEXT_OUTCOME)
SESSION_TIME_TO_FIRST_TEXT = _figure(
    "session.time_to_first_text", SECONDS, "Session time to first text",
    "The session's wait, where it ended in an answer", _WAIT)
SESSION_TEXT_WAIT = _figure(
    "session.text_wait", SECONDS, "Session text wait",
    "How long the session's user waited for the answer to begin, or else for the end", _WAIT, names.TEXT_OUTCOME)
SESSION_RETRY_TIME = _figure(
    "session.retry_time", SECONDS, "Session retry time",
    "The part of other time in which a call was failing, backing off or being waited for in vain")
SESSION_BLOCKED_TIME = _figure(
    "session.blocked_time", SECONDS, "Blocked time",
    "Time in which the session's event loop was stalled for 50 ms or more. It overlaps the other parts")
SESSION_MODEL_TIME = _figure(
    "session.model_time", SECONDS, "Model time",
    "The union of the intervals in which the session's calls were with a provider", _DURATION)
SESSION_OTHER_TIME = _figure(
    "session.other_time", SECONDS, "Other time",
    "Session duration minus model time: tools and the app's own work", _DURATION)
SESSION_MEAN_TIME_TO_FIRST_TOKEN = _figure(
    "session.mean_time_to_first_token", SECONDS, "Session mean time to first token",
    "The mean time to first token of the session's calls")
SESSION_THROUGHPUT = _figure(
    "session.throughput", SPEED, "Session throughput",
    "The session's output tokens divided by the sum of its provider durations")
# fmt: on

HISTOGRAMS = {key: figure for key, figure in FIGURES.items() if figure.buckets}

DEFAULT_HISTOGRAMS = frozenset(
    figure.key
    for figure in (
        *(TIME_TO_FIRST_TOKEN, GENERATION_TIME, GENERATION_SPEED, PREFILL_SPEED, TIME_PER_OUTPUT_TOKEN),
        *(STREAM_WAIT, THROUGHPUT, DURATION, SESSION_TEXT_WAIT, SESSION_DURATION),
        *(TIME_TO_FIRST_AUDIO, AUDIO_SPEED, OPERATION_DURATION),
    )
)
"""Each bucket is a series that someone pays for, so these are only what the dashboard and the alerts read."""

PHASES = {
    "overhead": OVERHEAD,
    "retry": RETRY_TIME,
    "connect": CONNECT_TIME,
    "first_token": TIME_TO_FIRST_TOKEN,
    "generation": GENERATION_TIME,
    "consumer_lag": CONSUMER_LAG,
}
"""Each value of `names.PHASE`, and the figure that the time counter adds up under it.

`connect` is taken out of `first_token`, so that the phases do not overlap.
"""
