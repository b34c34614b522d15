"""Notices other instrumentors. Back ends add `gen_ai.usage.*` up over all spans, so only one may carry it."""

import inspect
import sys

from opentelemetry import context, trace

from .._core import names
from .._guard import guarded

_INFERENCE = {"chat", "text_completion", "generate_content"}
# These do not always make their span current, so they are known by their frames on the stack.
_UNDECLARED = (
    "opentelemetry.instrumentation.anthropic",
    "opentelemetry.instrumentation.bedrock",
    "opentelemetry.instrumentation.openai",
    "openinference.instrumentation.anthropic",
)
_UTIL_GENAI_MARK = "opentelemetry.genai.client.inference.context"


@guarded
def inside_foreign_call() -> bool:
    """Whether another instrumentation has a span open for this same call, and will put the token counts on it."""
    if context.get_value(_UTIL_GENAI_MARK) or _called_through(_UNDECLARED):
        return True
    attributes = getattr(trace.get_current_span(), "attributes", None)
    if not attributes:
        return False
    return (
        attributes.get(names.OPERATION) in _INFERENCE
        or attributes.get("openinference.span.kind") == "LLM"
        or "llm.request.type" in attributes  # OpenLLMetry
    )


def _called_through(packages: tuple[str, ...]) -> bool:
    loaded = tuple(f"{name}." for name in packages if name in sys.modules)
    frame = inspect.currentframe() if loaded else None
    while frame and not f"{frame.f_globals.get('__name__')}.".startswith(loaded):
        frame = frame.f_back
    return frame is not None
