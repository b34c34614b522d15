"""Decides when to ask an OpenAI-style stream for its token counts, and learns from each host and model."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from . import hosts

if TYPE_CHECKING:
    from .._core.reply import Reply

Key = tuple[str, int, str]

_NEED_ASKING = {"openai", "azure.ai.openai", "ollama"}
_SIGNATURES = {"x-amz-date", "x-amz-content-sha256", "x-content-sha256", "content-digest", "content-md5", "digest"}
_MOST = 4096

_SILENT, _VOLUNTEERS, _ACCEPTS, _REFUSES = range(4)
_learned: dict[Key, int] = {}


def should_ask(mode: bool | str, key: Key, headers: Mapping[Any, Any], mocked: bool = False) -> bool:
    learned = _learned.get(key)
    if mode is False or learned == _REFUSES:
        return False
    if mode is not True:
        needed = hosts.known(*key[:2]) in _NEED_ASKING if learned is None else learned != _VOLUNTEERS
        if not needed or mocked or _mocked():
            return False
    return not _signed(headers)


def may_be_refusal(key: Key, status: int) -> bool:
    """Whether to answer this status for a changed request by sending the original."""
    learned = _learned.get(key)
    # Where the same request has worked unchanged, a signature that we missed or a brittle server is as likely.
    return (status in (400, 422) and learned != _ACCEPTS) or (status in (401, 403, 500) and learned == _SILENT)


def accepted(key: Key) -> None:
    _learn(key, _ACCEPTS)


def refused(key: Key) -> None:
    _learn(key, _REFUSES)


def saw_unasked(key: Key, reply: "Reply") -> None:
    if _learned.get(key) in (None, _SILENT):
        if reply.output_tokens is not None:
            _learn(key, _VOLUNTEERS)
        elif reply.terminal and not reply.error:
            _learn(key, _SILENT)


def forget() -> None:
    _learned.clear()


def _learn(key: Key, lesson: int) -> None:
    if key not in _learned and len(_learned) >= _MOST:
        _learned.clear()
    _learned[key] = lesson


def _signed(headers: Mapping[Any, Any]) -> bool:
    for name, value in headers.items():
        name = (name.decode("latin-1") if isinstance(name, bytes) else name).lower()
        if name in _SIGNATURES or "signature" in name or "hmac" in name:
            return True
        if name == "authorization" and any(word in str(value).lower() for word in ("signature=", "hmac-")):
            return True
    return False


def _mocked() -> bool:
    """Whether vcrpy or respx is at work. The app's tests may compare the request with what the app sent."""
    if "vcr" in sys.modules and sys.modules["http.client"].HTTPConnection.__name__.startswith("VCR"):
        return True
    mockers = getattr(getattr(sys.modules.get("respx.mocks"), "Mocker", None), "registry", {})
    return any(getattr(mocker, "routers", None) for mocker in mockers.values())
