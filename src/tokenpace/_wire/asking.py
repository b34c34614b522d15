"""Decides when to ask an OpenAI-style stream for its token counts, and learns from what comes back. No I/O, no clock.

This is the one place where tokenpace changes a request, so it gives way at any doubt.

- What is learned is kept for a host, a model and a *shape*: the names of the request's top-level fields.
- Until a changed request has been accepted, it is a *probe*. A host is *known* if it is known to take the option. Any
  other gets one probe at a time, and only if its latest call worked.
- A changed request that fails may be followed by the app's own, so that the app sees only that one: see `failed`.
- If the app's own request then works, the change was the cause. The asking stops for good if the error named the
  option, and otherwise after two such failures in a row, for an hour.
"""

import enum
import math
import re
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from .._core.reply import Reply
from . import providers
from .compression import inflater

QUICK_FAILURE = 5.0
"""Seconds. A server that dislikes a field says so at once, and after a longer wait the app should not wait again."""
PAUSE = 3600.0

_BAD_REQUEST = ("400", "422")
_OVERLOADED = ("408", "429", "504", "524")  # To send the request again would only add to the trouble.
_MOST = 4096
_SEALS = re.compile(r"signature|signed|hmac|digest|checksum|hash|md5|sha-?\d|crc|x-amz-date")


class Subject(NamedTuple):
    host: str
    port: int
    model: str
    shape: frozenset[str]


@dataclass(frozen=True, eq=False)
class Question:
    """One changed request."""

    subject: Subject
    at: float
    is_probe: bool
    is_held: bool
    """A probe to a host that is not known. The app gets the response only once its first frame has come."""


class _Lesson(enum.Enum):
    SILENT = "a whole stream came with no counts"
    VOLUNTEERS = "counts came unasked"
    ACCEPTS = "a changed request was answered"
    REFUSES = "an error named the option"


class _Suspicion(enum.Enum):
    """A changed request has failed. The next unchanged one will tell whether the change was the cause."""

    NAMED = enum.auto()
    UNNAMED = enum.auto()


@dataclass(slots=True)
class _Knowledge:
    lesson: _Lesson | None = None
    suspicion: _Suspicion | None = None
    refusals: int = 0
    paused_until: float = -math.inf


class Asking:
    def __init__(self) -> None:
        self._known: dict[Subject, _Knowledge] = {}
        self._failing: set[tuple[str, int]] = set()
        # Weak, so that a probe which is never sent does not keep its host's turn.
        self._probes: dict[tuple[str, int], weakref.ref[Question]] = {}

    def ask(
        self, mode: bool | str, subject: Subject, headers: Mapping[str, str], url: str, at: float
    ) -> Question | None:
        """None if the request is to go unchanged. `headers` has its names in lower case."""
        known, host = self._known.get(subject) or _Knowledge(), subject[:2]
        is_listed = mode == "auto" and providers.needs_asking(*host)
        if mode is False or known.lesson is _Lesson.REFUSES or known.suspicion or at < known.paused_until:
            return None
        if mode == "auto" and not (is_listed if known.lesson is None else known.lesson is not _Lesson.VOLUNTEERS):
            return None
        if not is_listed and any("idempoten" in name for name in headers):
            return None
        if _is_sealed(headers, url) or not _can_decompress(headers.get("accept-encoding", "")):
            return None
        is_probe = known.lesson is not _Lesson.ACCEPTS
        question = Question(subject, at, is_probe, is_held=is_probe and not (is_listed or mode is True))
        return question if not question.is_held or (host not in self._failing and self._take_turn(question)) else None

    def accepted(self, question: Question) -> None:
        known = self._knowledge(question.subject)
        if known.lesson is not _Lesson.REFUSES:  # Behind a load balancer, one back end may accept and another refuse.
            known.lesson, known.refusals = _Lesson.ACCEPTS, 0
        self.withdraw(question)

    def failed(self, question: Question, error: str, at: float, *, names_option: bool, is_unseen: bool) -> bool:
        """Returns whether to send the app's own request now. `error` is a status, or the code of another failure.

        `is_unseen`: the server gave this answer, and the app has had none of it.
        """
        known = self._knowledge(question.subject)
        if names_option:
            is_suspect = resends = is_unseen
            known.lesson = known.lesson if is_unseen else _Lesson.REFUSES
        elif question.is_held and known.lesson is not _Lesson.ACCEPTS:
            is_suspect = error not in _OVERLOADED
            resends = is_suspect and is_unseen and at - question.at <= QUICK_FAILURE
        else:
            is_suspect = resends = question.is_probe and is_unseen and error in _BAD_REQUEST
        if is_suspect and known.suspicion is not _Suspicion.NAMED:
            known.suspicion = _Suspicion.NAMED if names_option else _Suspicion.UNNAMED
        self.withdraw(question)
        return resends

    def withdraw(self, question: Question) -> None:
        """Its host may be probed again."""
        if (probe := self._probes.get(host := question.subject[:2])) and probe() is question:
            self._probes.pop(host, None)

    def saw_unchanged(self, subject: Subject, reply: Reply, at: float, *, worked: bool) -> None:
        known = self._knowledge(subject)
        suspicion, known.suspicion = known.suspicion, None
        if not worked:
            return
        if suspicion is _Suspicion.NAMED:
            known.lesson = _Lesson.REFUSES
        elif suspicion:
            known.refusals += 1
            if known.refusals >= 2:
                known.refusals, known.paused_until = 0, at + PAUSE
        if known.lesson in (None, _Lesson.SILENT):
            if reply.output_tokens is not None:
                known.lesson = _Lesson.VOLUNTEERS
            elif reply.terminal:
                known.lesson = _Lesson.SILENT

    def saw_call(self, host: str, port: int, *, worked: bool) -> None:
        if worked or len(self._failing) >= _MOST:
            self._failing.discard((host, port))
        else:
            self._failing.add((host, port))

    def _take_turn(self, question: Question) -> bool:
        host, ours = question.subject[:2], weakref.ref(question)
        if (earlier := self._probes.get(host)) and earlier() is None:
            self._probes.pop(host, None)
        return self._probes.setdefault(host, ours) is ours

    def _knowledge(self, subject: Subject) -> _Knowledge:
        if subject not in self._known and len(self._known) >= _MOST:
            self._known.clear()
        return self._known.setdefault(subject, _Knowledge())


def _is_sealed(headers: Mapping[str, str], url: str) -> bool:
    """Whether something in the request may depend on the exact bytes of its body."""
    authorization = headers.get("authorization", "").lower()
    if "signature=" in authorization or "hmac-" in authorization or "signature=" in url.lower():
        return True
    return bool(_SEALS.search(" ".join(headers)))


def _can_decompress(accepted: str) -> bool:
    """No frame could be taken out of a reply in any other encoding."""
    return all(inflater(encoding.partition(";")[0]) for encoding in accepted.split(",") if encoding.strip() != "*")
