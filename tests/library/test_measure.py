"""`measure`."""

import asyncio
import contextvars
import itertools

import pytest

import tokenpace
from tokenpace._api import measure as module
from tokenpace._clock import now


@pytest.fixture
def ticking(monkeypatch):
    """Each reading of the clock is 0.1 s after the last."""
    monkeypatch.setattr(module, "now", itertools.count(now(), 0.1).__next__)


def test_measure_gives_the_figures_of_a_stream(seen, ticking):
    with tokenpace.measure("tiny", provider="local") as measured:
        for index in range(8):
            measured.token(reasoning=index < 2)
        measured.usage(input_tokens=30, cached_tokens=20, output_tokens=8, reasoning_tokens=2)
    call = seen.call()
    assert call["time_to_first_token"] == pytest.approx(0.1)
    assert call["time_to_first_answer_token"] == pytest.approx(0.3)
    assert call["generation_speed"] == pytest.approx(8 / 0.7)
    assert (call["gen_ai.provider.name"], call["cache"], call["reasoning"]) == ("local", "hit", "streamed")


def test_measure_without_tokens_is_a_call_that_does_not_stream(seen):
    with tokenpace.measure("tiny", provider="local") as measured:
        measured.usage(output_tokens=8)
    call = seen.call()
    assert (call["withheld"], call["gen_ai.request.stream"]) == ("not_streamed", False) and call["throughput"] > 0


def test_measure_ignores_what_is_no_count_and_estimates_none(seen, caplog):
    with tokenpace.measure("tiny", provider="local") as measured:
        measured.token()
        measured.usage(output_tokens="many", input_tokens=-1)
    assert not {"usage.output_tokens", "usage.input_tokens"} & seen.call().keys() and "'many'" in caplog.text


@pytest.mark.parametrize(("error", "outcome"), [(KeyError, "error"), (asyncio.CancelledError, "cancelled")])
def test_measure_lets_an_exception_through(seen, error, outcome):
    with pytest.raises(error), tokenpace.measure("tiny", provider="local"):
        raise error
    assert seen.call()["outcome"] == outcome


@pytest.mark.parametrize(
    ("count_tokens", "usage", "tokens"), [(True, None, 8), (True, 16, 16), (False, None, None)], ids=str
)
def test_each_token_counts_as_one_only_if_the_app_says_so_and_gives_no_count(
    seen, ticking, count_tokens, usage, tokens
):
    with tokenpace.measure("tiny", provider="local", count_tokens=count_tokens) as measured:
        for _ in range(8):
            measured.token()
        measured.usage(output_tokens=usage)
    call = seen.call()
    assert call.get("usage.output_tokens") == tokens
    assert call.get("generation_speed") == {8: pytest.approx(8 / 0.7), 16: pytest.approx(15 / 0.7)}.get(tokens)


class Tensor:
    def __index__(self):
        raise RuntimeError("only a tensor of one element is a number")

    __repr__ = __index__


@pytest.mark.parametrize(
    "usage", [{"output_tokens": each} for each in (Tensor(), True, 1.5, 10**5000, [1])] + [{"total_tokens": 3}]
)
def test_usage_never_raises(seen, caplog, usage):
    with tokenpace.measure("tiny", provider="local") as measured:
        measured.usage(input_tokens=7, **usage)
    call = seen.call()
    assert call["usage.input_tokens"] == 7 and "usage.output_tokens" not in call and len(caplog.records) == 1


@pytest.mark.parametrize(
    ("end", "outcome", "error"),
    [
        (lambda call: call.end(), "ok", None),
        (lambda call: call.end(KeyError()), "error", "KeyError"),
        (lambda call: call.end("UNAVAILABLE"), "error", "UNAVAILABLE"),
        (lambda call: call.cancel(), "cancelled", None),
    ],
)
def test_handlers_start_and_end_a_call_and_its_first_ending_counts(seen, end, outcome, error):
    with tokenpace.labels(feature="voice"), tokenpace.session("turn"):
        measured = tokenpace.measure("tiny", provider="local").start()
    measured.token()
    contextvars.Context().run(end, measured)
    measured.token()
    measured.end(OSError())
    call = seen.call()
    assert (call["outcome"], call.get("error.type"), call["feature"]) == (outcome, error, "voice")
    assert seen.sessions()[0]["session.calls"] == 1


def test_a_call_that_is_dropped_or_started_again_is_cancelled(seen):
    measured = tokenpace.measure("tiny", provider="local").start()
    measured.start()
    del measured
    assert [call["outcome"] for call in seen.calls(2)] == ["cancelled"] * 2


def test_measure_takes_async_with(seen):
    async def app():
        async with tokenpace.measure("tiny", provider="local") as measured:
            measured.token()

    asyncio.run(app())
    assert seen.call()["outcome"] == "ok"
