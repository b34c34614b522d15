"""The names of span attributes, metric dimensions and counters. Figures are in `catalog`. Users rely on them all."""

SCOPE = "tokenpace"

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
MODEL = "gen_ai.request.model"
STREAM = "gen_ai.request.stream"
RESPONSE_MODEL = "gen_ai.response.model"
RESPONSE_ID = "gen_ai.response.id"
FINISH_REASONS = "gen_ai.response.finish_reasons"
CONVERSATION = "gen_ai.conversation.id"
HOST = "server.address"
PORT = "server.port"
ERROR_TYPE = "error.type"

OUTCOME = "tokenpace.outcome"
WITHHELD = "tokenpace.withheld"
REASONING = "tokenpace.reasoning"
PROMPT_SIZE = "tokenpace.prompt_size"
CACHE = "tokenpace.cache"
SERVED_BY = "tokenpace.served_by"
ATTEMPTS = "tokenpace.attempts"
NEW_CONNECTION = "tokenpace.new_connection"
RETRY_CAUSES = "tokenpace.retry_causes"
REQUEST_ID = "tokenpace.request_id"
TOOL_CALLS = "tokenpace.tool_calls"
SERVICE_TIER = "tokenpace.service_tier"
TRANSPORT = "tokenpace.transport"
TRIGGER = "tokenpace.trigger"
LEFT_EARLY = "tokenpace.left_early"
"""True where the app left at the finish reason, before the counts had come."""
USAGE_NOT_ASKED = "tokenpace.usage_not_asked"
"""True where no counts came because the request did not ask for them."""
WAIT_OUTCOME = "tokenpace.wait_outcome"
"""What ended the wait for a first token: `token`, `error`, `cancelled`, `empty` for a reply with no token, or
`interrupted` where nobody was waiting any more, as the user broke in or another call of the session had answered."""
TEXT_OUTCOME = "tokenpace.text_outcome"
"""The same for a session's wait for its first text."""
ROUTE = "route"
"""The label that the middleware sets."""
SESSION = "tokenpace.session.name"
SESSION_CALLS = "tokenpace.session.calls"

INPUT_TOKENS = "tokenpace.usage.input_tokens"
OUTPUT_TOKENS = "tokenpace.usage.output_tokens"
CACHED_TOKENS = "tokenpace.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "tokenpace.usage.cache_write.input_tokens"
REASONING_TOKENS = "tokenpace.usage.reasoning.output_tokens"
STANDARD_USAGE = {
    name: name.replace("tokenpace.", "gen_ai.")
    for name in (INPUT_TOKENS, OUTPUT_TOKENS, CACHED_TOKENS, CACHE_WRITE_TOKENS, REASONING_TOKENS)
}

OTHER_OPERATIONS = frozenset({"embeddings", "rerank", "speech", "transcription"})
"""Values of `OPERATION` that write no tokens. They stay out of every metric, ranking and objective but their own."""

CALLS_COUNTER = "tokenpace.calls"
TOKENS_COUNTER = "tokenpace.tokens"
RETRIES_COUNTER = "tokenpace.retries"
TIME_COUNTER = "tokenpace.time"
SESSION_TIME_COUNTER = "tokenpace.session.time"
SESSION_BLOCKED_COUNTER = "tokenpace.session.blocked"
ACTIVE_CALLS = "tokenpace.active_calls"
TOKEN_TYPE = "tokenpace.token_type"
PHASE = "tokenpace.phase"

# The keys that a line of the call log has besides the span's attributes.
LOG_TIME = "time"
LOG_FORMAT = "tokenpace.log_format"
TRACE_ID = "tokenpace.trace_id"
SPAN_ID = "tokenpace.span_id"
PARENT_SPAN_ID = "tokenpace.parent_span_id"
SESSION_SPAN_ID = "tokenpace.session.span_id"
"""Of the innermost session round a call or a session. Other spans may stand between the two."""
# Only on the way to `tokenpace run`: the log that already has the line.
LOGGED_TO = "tokenpace.logged_to"

PROMPT_SIZES = {"<1k": 1_000, "1k-4k": 4_000, "4k-16k": 16_000, "16k-64k": 64_000, "64k+": float("inf")}
"""Each value of `PROMPT_SIZE`, and the count of input tokens that it stays under."""

WITHHELD_REASONS = {
    "not_streamed": "the reply was not streamed",
    "unreadable": "the reply could not be decoded",
    "no_output": "the model sent no output",
    "server_tools": "the provider did other work inside the reply",
    "audio": "the reply was speech",
    "continued": "its token counts cover more than this call",
    "shared_connection": "other streams shared its HTTP/2 connection",
    "slow_consumer": "the app read too late to tell when tokens arrived",
    "busy_process": "the process was too busy to tell when tokens arrived",
    "short_generation": "the reply came in under 200 ms",
    "compressed": "a proxy that compresses seems to have held the reply back",
    "buffered": "much of the reply came at once",
    "undelivered_tokens": "the provider counted tokens that it never sent",
    "no_usage": "no token counts came",
    "multiple_choices": "several choices shared the stream",
}
"""Each value of `WITHHELD` in plain words. Where several apply, the first is given."""
