"""The text of each trial, and how many tokens it should come to. There is no tokenizer: only servers count."""

import random

from .plan import Message, Workload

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
_FOLLOW_UP = "Go on, at the same length or more, and bring in these words:"
_FOLLOW_UP_WORDS = 20
_PREFIX_WORDS = 8
_TEMPLATE_TOKENS = 10  # For each message: its role and the marks round it.


def _words(count: int) -> str:
    """From bytes, as that is several times faster than `random.choices` and other calls are being timed meanwhile."""
    return " ".join([_WORD_FOR_BYTE[byte] for byte in random.randbytes(count)])


class Script:
    """Writes a workload's messages."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._kept: list[Message] | None = None

    def opening(self, trial: int) -> list[Message]:
        if prompts := self._workload.prompts:
            return list(prompts[trial % len(prompts)])
        if self._kept is None or not self._workload.warm_cache:
            filler = _words(max(self._workload.input_tokens - len(_TASK.split()) - _PREFIX_WORDS, 1))
            self._kept = [{"role": "user", "content": f"{filler}\n\n{_TASK}"}]
        return list(self._kept)

    def continued(self, messages: list[Message], reply: str) -> list[Message]:
        return [
            *messages,
            # A model may spend its whole allowance on reasoning, and an empty message is refused.
            {"role": "assistant", "content": reply.strip() or "..."},
            {"role": "user", "content": f"{_FOLLOW_UP} {_words(_FOLLOW_UP_WORDS)}"},
        ]

    def to_send(self, messages: list[Message]) -> list[Message]:
        """Prompt caches match from the first token on, so a new start defeats them."""
        if self._workload.warm_cache:
            return messages
        first, *rest = messages
        return [{**first, "content": f"{_words(_PREFIX_WORDS)}\n{first['content']}"}, *rest]


def fewest_tokens(messages: list[Message]) -> int:
    """What any tokenizer should reach. Replies are left out, as chat templates drop the reasoning in them."""
    texts = [message["content"].split() for message in messages if message["role"] != "assistant"]
    # The count of bytes is for scripts that have no spaces.
    return sum(max(len(words), len("".join(words).encode(errors="replace")) // 12) for words in texts)


def planned_tokens(workload: Workload, trials: int) -> tuple[int, int]:
    """About how many tokens go in, and the most that can come out."""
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
