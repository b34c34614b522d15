"""What is compared, and how each is switched on with content capture off."""

import importlib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Contender(NamedTuple):
    name: str
    package: str = ""
    floor: str = ""
    """Without one, pip settles a conflict by going back to a release that is years old."""
    instrumentor: str = ""
    """As `module:class`."""
    no_content: tuple[tuple[str, str], ...] = ()
    """The variables that switch content capture off."""
    has_metrics: bool = True

    @property
    def requirement(self) -> list[str]:
        if self is TOKENPACE:
            return ["--editable", str(ROOT)]
        return [f"{self.package}>={self.floor}"] if self.package else []

    def instrument(self) -> None:
        if self.instrumentor:
            module, name = self.instrumentor.split(":")
            getattr(importlib.import_module(module), name)().instrument()


BARE = Contender("bare", has_metrics=False)
TOKENPACE = Contender("tokenpace", "tokenpace", instrumentor="tokenpace:TokenpaceInstrumentor")
PEERS = (
    Contender(
        "OpenTelemetry",
        "opentelemetry-instrumentation-genai-openai",
        "1.3b0",
        "opentelemetry.instrumentation.genai.openai:OpenAIInstrumentor",
        (("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "NO_CONTENT"),),
    ),
    Contender(
        "OpenInference",
        "openinference-instrumentation-openai",
        "0.1.81",
        "openinference.instrumentation.openai:OpenAIInstrumentor",
        (("OPENINFERENCE_HIDE_INPUTS", "true"), ("OPENINFERENCE_HIDE_OUTPUTS", "true")),
        has_metrics=False,
    ),
    Contender(
        "OpenLLMetry",
        "opentelemetry-instrumentation-openai",
        "0.62.4",
        "opentelemetry.instrumentation.openai:OpenAIInstrumentor",
        (("TRACELOOP_TRACE_CONTENT", "false"),),
    ),
)
CONTENDERS = (BARE, TOKENPACE, *PEERS)


def by_name(name: str) -> Contender:
    return next(contender for contender in CONTENDERS if contender.name == name)
