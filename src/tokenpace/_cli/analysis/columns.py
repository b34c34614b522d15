"""The attributes of a call log that the analysis reads, and what they are called in its SQL."""

from ..._core import catalog, names
from ..._core.catalog import Figure
from ..wording import COUNT
from . import capacity, dimensions, prefill

WARM_UP = "tokenpace.bench.warmup"

INPUT_TOKENS = Figure(names.INPUT_TOKENS, COUNT, "Input tokens", "The provider's count, cached tokens included")
OUTPUT_TOKENS = Figure(names.OUTPUT_TOKENS, COUNT, "Output tokens", "The provider's count, reasoning included")
TOKEN_COUNTS = (
    INPUT_TOKENS,
    Figure(names.CACHED_TOKENS, COUNT, "Cached tokens", "The input tokens that were read from the prompt cache"),
    OUTPUT_TOKENS,
    Figure(names.REASONING_TOKENS, COUNT, "Reasoning tokens", "The output tokens that were reasoning"),
)

SESSION_FIGURES = tuple(figure for figure in catalog.FIGURES.values() if figure.key.startswith("session."))
_OF_CALLS = [
    figure for figure in catalog.FIGURES.values() if figure not in (*SESSION_FIGURES, catalog.OPERATION_DURATION)
]
CALL_FIGURES = (*_OF_CALLS, prefill.SERVER_SPEED, *TOKEN_COUNTS)

MAY_BE_ZERO = frozenset(
    (
        *(catalog.LONGEST_PAUSE, catalog.GENERATION_TIME, catalog.AUDIO_GAP),
        *(catalog.OVERHEAD, catalog.RETRY_TIME, catalog.CONNECT_TIME, catalog.CONSUMER_LAG),
        *(catalog.SERVER_QUEUE_TIME, catalog.SERVER_LOAD_TIME),
        *(catalog.SERVER_PREFILL_TIME, catalog.SERVER_GENERATION_TIME),
        *(catalog.SESSION_MODEL_TIME, catalog.SESSION_OTHER_TIME),
        *(catalog.SESSION_RETRY_TIME, catalog.SESSION_BLOCKED_TIME),
        *TOKEN_COUNTS,
    )
)
"""Leaving zeros out of these would make them look worse than they are. In any other figure a zero is impossible."""

NUMBERS = tuple(figure.name for figure in (*_OF_CALLS, *TOKEN_COUNTS, *SESSION_FIGURES))
OLDER_NUMBERS = (
    "tokenpace.unanswered_wait",
    "tokenpace.session.unanswered_wait",
    "tokenpace.session.time_to_first_token",
)
"""Only format 1 has them, and only `migration` reads them."""
TEXTS = (
    *(names.OUTCOME, names.WAIT_OUTCOME, names.TEXT_OUTCOME, names.ERROR_TYPE, names.WITHHELD, names.OPERATION),
    *(names.MODEL, names.PROVIDER, names.HOST, names.PORT, names.SERVICE_TIER, names.STREAM, names.CACHE),
    *(names.SESSION, names.SPAN_ID, names.SESSION_SPAN_ID, names.TOOL_CALLS, names.RETRY_CAUSES),
    *(prefill.WARM_CACHE, capacity.USERS),
)
LABELS = tuple(each.key for each in (dimensions.ROUTE, *dimensions.BENCH))
"""Those that are read even if `--by` does not name them."""

_OWN = frozenset((*NUMBERS, *OLDER_NUMBERS, *TEXTS, prefill.SERVER_SPEED.name))


def column(attribute: str) -> str:
    """`tokenpace.session.text_wait` is `session_text_wait`. A user's label is in hexadecimal, so it is never SQL."""
    if attribute in _OWN:
        return attribute.removeprefix("tokenpace.").replace(".", "_")
    return f"label_{attribute.encode().hex()}"
