"""Which provider a host belongs to: OpenTelemetry's name where it has one, else a plain one, else the host's own."""

import functools
import re
from collections.abc import Mapping

OLLAMA_PORT = 11434

_DOMAINS = {
    "openai.com": "openai",
    "anthropic.com": "anthropic",
    "openai.azure.com": "azure.ai.openai",
    "openai.azure.us": "azure.ai.openai",
    "openai.azure.cn": "azure.ai.openai",
    "cognitiveservices.azure.com": "azure.ai.openai",
    "api.cognitive.microsoft.com": "azure.ai.openai",
    "ai.azure.com": "azure.ai.inference",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "vertexai.goog": "gcp.vertex_ai",
    "cohere.com": "cohere",
    "cohere.ai": "cohere",
    "deepseek.com": "deepseek",
    "groq.com": "groq",
    "ml.cloud.ibm.com": "ibm.watsonx.ai",
    "perplexity.ai": "perplexity",
    "x.ai": "x_ai",
    "moonshot.ai": "moonshot_ai",
    "moonshot.cn": "moonshot_ai",
    "mistral.ai": "mistral",
    "ollama.com": "ollama",
    "openrouter.ai": "openrouter",
    "together.ai": "together",
    "together.xyz": "together",
    "fireworks.ai": "fireworks",
    "cerebras.ai": "cerebras",
    "sambanova.ai": "sambanova",
    "deepinfra.com": "deepinfra",
    "baseten.co": "baseten",
    "nebius.com": "nebius",
    "novita.ai": "novita",
    "huggingface.co": "huggingface",
    "api.nvidia.com": "nvidia",
    "snowflakecomputing.com": "snowflake",
    "databricks.com": "databricks",
}
_PATTERNS = {
    r"(^|\.)bedrock-[a-z-]+\.[a-z0-9.-]+\.(amazonaws\.com(\.cn)?|api\.aws)$": "aws.bedrock",
    r"(^|[.-])aiplatform(\.[a-z0-9.-]+)?\.googleapis\.com$": "gcp.vertex_ai",
}
_VERTEX_ENDPOINT = "prediction.vertexai.goog"


def provider(host: str, port: int, own_names: Mapping[str, str]) -> str:
    own = own_names and (own_names.get(f"{host}:{port}") or own_names.get(host))
    return own or known(host, port) or address(host)


def address(host: str) -> str:
    """The host as it may be recorded: a dedicated Vertex endpoint has the project's number in its name."""
    return _VERTEX_ENDPOINT if host.endswith(_VERTEX_ENDPOINT) else host


@functools.lru_cache(256)
def known(host: str, port: int) -> str | None:
    for domain, name in _DOMAINS.items():
        if host == domain or host.endswith(f".{domain}"):
            return name
    for pattern, name in _PATTERNS.items():
        if re.search(pattern, host):
            return name
    return "ollama" if port == OLLAMA_PORT else None
