"""The text of each trial, and how many tokens it should come to. There is no tokenizer: only servers count."""

import random

from .plan import Message, Prompt, Shape, Workload

# Short, common words, each one token in the usual vocabularies, so a count of words is a count of tokens.
_WORDS = """
    air area art back ball bank bed bird black blue board boat body book box bridge car case city class cold color
    corner country course day dog door early earth end eye face fact family farm field fire fish floor food foot force
    form friend game garden glass gold good green ground group hand head heart high hill home horse hour house idea
    island key king land large late letter life light line list long map market mind money month moon morning music
    name new night north note number old open order page paper park part people place plan plant point power rain red
    river road rock room round school sea season ship short side small snow song sound south space spring star stone
    story street summer sun table time town train tree voice wall water way week white wind window winter wood word
"""
_WORD_FOR_BYTE = (_WORDS.split() * 3)[:256]
_TASK = "Use the words above in a very long story. Write at least ten thousand words, and do not stop early."
_SHORT_TASK = "Write a very long story."
_FOLLOW_UP = "Go on, at the same length or more, and bring in these words:"
_FOLLOW_UP_WORDS = 20
_PREFIX_WORDS = 8
_TEMPLATE_TOKENS = 10  # For each message: its role and the marks round it.
_PROBE = Shape(input=50, output=16)
_GOLDEN_RATIO, _SILVER_RATIO = 1.618033988749895, 2.414213562373095


def _words(count: int) -> list[str]:
    """From bytes, as that is several times faster than `random.choices` and other calls are being timed meanwhile."""
    return [_WORD_FOR_BYTE[byte] for byte in random.randbytes(count)]


def shape_of(workload: Workload, trial: int) -> Shape:
    """The same for every target and in every run, so that they compare."""
    if workload.replay:
        return workload.replay.shapes[trial % len(workload.replay.shapes)]

    def varied(tokens: int, step: float) -> int:
        # Multiples of an irrational number cover a range evenly, and in mirrored pairs they have the planned mean.
        pair, mirrored = divmod(trial, 2)
        offset = (2 * ((pair + 1) * step % 1) - 1) * (-1 if mirrored else 1)
        return max(round(tokens * (1 + workload.spread * offset)), 1)

    shared = workload.longest_prefix
    own = varied(workload.input_tokens - shared, _GOLDEN_RATIO)
    return Shape(shared + own, varied(workload.output_tokens, _SILVER_RATIO), shared)


def warmup_shape(workload: Workload, number: int) -> Shape:
    """A replay's first is a short probe, and the rest put its longest prefix in the cache."""
    if not workload.replay:
        return shape_of(workload, number)
    shared = workload.longest_prefix if number else 0
    return Shape(shared + _PROBE.input, _PROBE.output, shared)


class PromptWriter:
    """Writes a workload's prompts for one target."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._prefix = _words(workload.longest_prefix)
        self._kept: Prompt | None = None
        self._template_tokens = 0

    def opening(self, trial: int, shape: Shape) -> Prompt:
        workload = self._workload
        if workload.prompts:
            return Prompt(workload.prompts[trial % len(workload.prompts)], shape.output)
        if self._kept is None or not workload.warm_cache:
            self._kept = self._made_up(shape)
        return self._kept

    def _made_up(self, shape: Shape) -> Prompt:
        size = shape.input - self._template_tokens
        shared = max(shape.shared - self._template_tokens, 0)
        task = _TASK if size - shared >= _PROBE.input else _SHORT_TASK
        prefix = " ".join(self._prefix[:shared])
        own = " ".join(_words(max(size - shared - len(task.split()), 1)))
        text = f"{prefix} {own}\n\n{task}".lstrip()
        return Prompt([{"role": "user", "content": text}], shape.output, len(prefix))

    def calibrate(self, probe: Prompt, counted: int) -> None:
        """A log's counts hold the chat template, so a replay must leave room for what this target's adds."""
        self._template_tokens = max(counted - fewest_tokens(probe.messages), 0)

    def continued(self, prompt: Prompt, reply: str) -> Prompt:
        added = [
            # A model may spend its whole allowance on reasoning, and an empty message is refused.
            {"role": "assistant", "content": reply.strip() or "..."},
            {"role": "user", "content": " ".join([_FOLLOW_UP, *_words(_FOLLOW_UP_WORDS)])},
        ]
        return prompt._replace(messages=prompt.messages + added)

    def to_send(self, prompt: Prompt) -> Prompt:
        """Gives text that was sent before some new words after its shared part, where prompt caches stop matching."""
        first, *rest = prompt.messages
        if self._workload.warm_cache or not (self._workload.prompts or rest):
            return prompt
        shared, own = first["content"][: prompt.shared_characters], first["content"][prompt.shared_characters :]
        content = f"{shared} {' '.join(_words(_PREFIX_WORDS))}\n{own}".lstrip()
        return prompt._replace(messages=[{**first, "content": content}, *rest])


def fewest_tokens(messages: list[Message]) -> int:
    """What any tokenizer should reach. Replies are left out, as chat templates drop the reasoning in them."""
    texts = [message["content"].split() for message in messages if message["role"] != "assistant"]
    # The count of bytes is for scripts that have no spaces.
    return sum(max(len(words), len("".join(words).encode(errors="replace")) // 12) for words in texts)


def planned_tokens(workload: Workload, trials: int) -> tuple[int, int]:
    """About how many tokens go in, and the most that can come out."""
    if workload.replay:
        rounds, rest = divmod(trials, len(shapes := workload.replay.shapes))
        inputs, outputs, _ = zip(*shapes, strict=True)
        return rounds * sum(inputs) + sum(inputs[:rest]), rounds * sum(outputs) + sum(outputs[:rest])
    if workload.prompts:
        sizes = [sum(map(_likely_tokens, messages)) + _PREFIX_WORDS for messages in workload.prompts[:trials]]
        rounds, rest = divmod(trials, len(workload.prompts))
        openings = rounds * sum(sizes) + sum(sizes[:rest])
    else:
        openings = trials * (workload.input_tokens + _TEMPLATE_TOKENS)
    growth = workload.output_tokens + len(_FOLLOW_UP.split()) + _FOLLOW_UP_WORDS + 2 * _TEMPLATE_TOKENS
    turns = workload.turns
    return openings * turns + trials * growth * turns * (turns - 1) // 2, trials * turns * workload.output_tokens


def _likely_tokens(message: Message) -> int:
    text = message["content"]
    return max(len(text.split()), len(text.encode(errors="replace")) // 4) + _TEMPLATE_TOKENS
