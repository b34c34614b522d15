"""The one place where a `Reply` changes. A format says what it saw; the rules that hold for all of them are here.

- The last count reported wins, and a report that leaves a count out does not erase it.
- A count of zero for something that we saw arrive means "not counted".
- The first error with a code wins: what follows is its consequence.
- Reasoning is hidden if it was sent as a summary, sent in a form that cannot be read, or billed and never sent.
"""

import re

from tokenpace._core.reply import Reply, Request
from tokenpace._wire.fields import OTHER, Json, code, count, mapping, name

_MAX_CHOICES = 128

# These families send a digest of their reasoning in the field where open models send the reasoning itself, on
# whatever host and in whatever format. Its length and pace say nothing about the tokens that are billed.
_SUMMARISES = re.compile(
    r"claude(?!-3)|gemini|gpt-(?!oss)\d|grok-(?!3)|nova-|(?:^|/)o\d|application-inference-profile/", re.IGNORECASE
)


class Tally:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.reply = Reply()
        self.notes: dict[str, int] = {}
        """What a format has to remember from one frame to the next."""
        self.milestone = False
        """Set when something happens whose time matters; the decoder clears it."""
        self._reasons: dict[int, str] = {}
        self._concealed = self._thought = False
        self._model: object = None
        self._id: object = None

    def identify(self, model: object = None, id: object = None, served_by: object = None) -> None:
        reply = self.reply
        if isinstance(model, str) and model != self._model:
            self._model = model
            reply.model = name(model) or reply.model
        if isinstance(id, str) and id != self._id:
            self._id = id
            reply.id = name(id) or reply.id
        if served_by and reply.served_by is None:
            reply.served_by = name(served_by)

    def answer(self, *contents: object) -> None:
        """A frame has these in the places for an answer. Only a string with something in it is a token."""
        if not self.reply.first_answer:
            for content in contents:
                if content and isinstance(content, str):
                    self._first_token()
                    self.reply.first_answer = True

    def reasoning(self, content: object, *, summary: bool = False) -> None:
        if not (content and isinstance(content, str)):
            return
        reply = self.reply
        if not reply.first_token:
            self._first_token()
        if not self._thought:
            self._thought = True
            summary = summary or bool(_SUMMARISES.search(f"{self.request.model}/{reply.model}"))
            reply.reasoning_streamed = not summary
        self._concealed |= summary
        self._judge_reasoning()

    def sealed_reasoning(self) -> None:
        """Reasoning came redacted or encrypted."""
        self._concealed = True
        self._judge_reasoning()

    def signature(self) -> None:
        """A block of reasoning was signed. If no text came before, the text was left out."""
        if not self._thought:
            self.sealed_reasoning()

    def usage(
        self, input: int | None, output: int | None, cached: int | None = None, reasoning: int | None = None
    ) -> None:
        """Counts, already normalised: the input with its cached part, the output with its reasoning."""
        if not (input or output or cached):
            return  # Some gateways fill the place with zeros when they have no counts.
        reply = self.reply
        if input is not None:
            reply.input_tokens = input
        if output or (output == 0 and not reply.first_token):
            reply.output_tokens = output
        if cached is not None:
            reply.cached_tokens = cached
        if reasoning or (reasoning == 0 and not self._thought):
            reply.reasoning_tokens = reasoning
            self._judge_reasoning()
        self.milestone |= reply.finished

    def running_count(self, had_token: bool, had_answer: bool) -> None:
        """The counts just given were as of this frame. The arguments say how things stood before it."""
        reply = self.reply
        if not reply.output_tokens:
            return
        if reply.first_token and not had_token:
            reply.first_frame_tokens = reply.output_tokens
        answer = reply.output_tokens - (reply.reasoning_tokens or 0)
        separable = reply.reasoning_tokens is not None or not (self._thought or self._concealed)
        if reply.first_answer and not had_answer and separable and answer > 0:
            reply.first_answer_tokens = answer

    def timings(
        self,
        *,
        queue: float | None = None,
        load: float | None = None,
        prefill: float | None = None,
        generation: float | None = None,
    ) -> None:
        reply = self.reply
        if queue is not None:
            reply.queue_time = queue
        if load is not None:
            reply.load_time = load
        if prefill is not None:
            reply.prefill_time = prefill
        if generation is not None:
            reply.generation_time = generation

    def latencies(self, first: float | None, last: float | None) -> None:
        """Timings from a server that gives the time to its first output and to its last."""
        if first is not None and last is not None and first <= last:
            self.timings(prefill=first, generation=last - first)

    def finish(self, reason: object, choice: object = 0) -> None:
        """One choice has ended, if `reason` is one."""
        if not (reason and isinstance(reason, str)):
            return
        reasons, index = self._reasons, count(choice) or 0
        if index in reasons or len(reasons) < _MAX_CHOICES:
            reasons[index] = code(reason) or OTHER
            self.reply.finish_reasons = tuple(map(reasons.__getitem__, sorted(reasons)))
        self.reply.finished |= len(reasons) >= self.request.choices
        self.milestone = True

    def end(self) -> None:
        """The format's last frame has come."""
        self.reply.finished = self.reply.terminal = self.milestone = True

    def fail(self, error: object = None) -> None:
        """The provider reports an error. Only an object can name a code: a bare string is a message."""
        if self.reply.error in (None, OTHER):
            self.reply.error = _error_code(mapping(error))
        self.milestone = True

    def _first_token(self) -> None:
        self.reply.first_token = self.milestone = True
        self.reply.output_tokens = self.reply.output_tokens or None

    def _judge_reasoning(self) -> None:
        reply = self.reply
        if self._thought and reply.reasoning_tokens == 0:
            reply.reasoning_tokens = None
        reply.reasoning_hidden = self._concealed or bool(reply.reasoning_tokens and not reply.reasoning_streamed)


def _error_code(error: Json) -> str:
    """The most telling code: a word before a number, and anything before the mere word "error"."""
    found = (
        error.get("code"),
        mapping(error.get("metadata")).get("error_type"),
        error.get("type"),
        error.get("status"),
    )
    return code(*(value for value in found if isinstance(value, str) and value != "error"), found[0], found[3]) or OTHER
