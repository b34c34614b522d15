"""Uneven delivery, in seeded simulations: a model keeps its speeds, and a proxy does not make it look faster."""

import math
from itertools import accumulate
from random import Random

import pytest

from tokenpace._core.bounds import exactly
from tokenpace._core.call import Call
from tokenpace._core.reply import Content, Frame, Reply, Request

SEEDS = range(40)


def speeds(frames):
    """`frames` are (arrival, tokens, characters). Gives the headline, the decode speed and why they are withheld."""
    call = Call(Request("chat", "m", True), 0.0)
    call.dispatched(0.0)
    call.responded(Reply(streamed=True, finished=True, output_tokens=sum(tokens for _, tokens, _ in frames)))
    for at, _, size in frames:
        call.arrived(Frame(Content.TEXT, size, 0), exactly(at))
    found = call.ended(frames[-1][0]).attributes
    return [found.get(f"tokenpace.{name}") for name in ("generation_speed", "decode_speed", "withheld")]


def written(random, steps, together=False):
    """`steps` are (seconds, tokens). Each token is a frame, unless a step's come `together`."""
    frames = []
    for at, (_, tokens) in zip(accumulate(gap * random.uniform(0.7, 1.3) for gap, _ in steps), steps, strict=True):
        sizes = [random.randint(1, 8) for _ in range(tokens)]
        frames += [(at, tokens, sum(sizes))] if together else [(at, 1, size) for size in sizes]
    return frames


def steady(random):
    return written(random, [(0.01, 1)] * random.randint(150, 600))


def stalling(random):
    steps = [(0.01, 1)] * 300
    steps[random.randrange(1, 300)] = random.uniform(0.3, 10), 1
    return written(random, steps)


def prose_then_digits(random):
    return [(at, 1, 5 if index < 100 else 1) for index, (at, _, _) in enumerate(steady(random))]


MODELS = {
    "steady": steady,
    "short": lambda random: written(random, [(0.02, 1)] * random.randint(15, 40)),
    "fast": lambda random: written(random, [(0.0005, 1)] * random.randint(600, 1500)),
    "chunky": lambda random: written(random, [(0.2, random.randint(15, 25)) for _ in range(20)], together=True),
    "speculative": lambda random: written(random, [(0.03, random.randint(1, 5)) for _ in range(100)]),
    "slowing to half": lambda random: written(random, [(0.01 + index / 40_000, 1) for index in range(400)]),
    "stalling": stalling,
    "prose, then digits": prose_then_digits,
}


@pytest.mark.parametrize("model", MODELS)
def test_a_models_own_unevenness_keeps_its_speeds(model):
    for seed in SEEDS:
        frames = MODELS[model](Random(seed))
        later = sum(tokens for at, tokens, _ in frames if at > frames[0][0])
        true = later / (frames[-1][0] - frames[0][0])
        assert speeds(frames) == [pytest.approx(true, rel=0.08), pytest.approx(true, rel=0.03), None], seed


def in_flights(random, frames):
    """As a proxy that sends its buffer when it is full."""
    size = random.randint(10, 80)
    return [frames[min(math.ceil((index + 1) / size) * size, len(frames)) - 1][0] for index in range(len(frames))]


def held_then_drained(random, frames):
    held, pace = frames[-1][0] * random.uniform(0.02, 0.7), random.uniform(4, 30)
    return [max(at, held + at / pace) for at, _, _ in frames]


def stalled_then_caught_up(random, frames):
    start, end = sorted(frames[-1][0] * random.uniform(0.1, 0.95) for _ in range(2))
    return [end if start < at < end else at for at, _, _ in frames]


def test_one_early_token_in_a_short_reply_is_no_backlog():
    assert speeds([(at, 1, 5) for at in (0, 0.03, *(index / 8 for index in range(2, 11)))])[2] is None


def test_a_stall_just_before_the_end_is_no_backlog():
    for after in range(1, 30):
        frames = written(Random(after), [(0.01, 1)] * 300 + [(3, 1)] + [(0.01, 1)] * (after - 1))
        assert speeds(frames)[2] is None, after


def test_a_flight_that_is_spread_out_is_not_the_end_of_a_stall():
    times = [0] * 38 + [0.04] * 40 + [0.08] * 40 + [0.13] * 40 + [0.52] + [0.54] * 41
    assert speeds([(at, 1, 5) for at in times])[2] == "buffered"


@pytest.mark.parametrize("held", [0.6, 1.0, 1.5, 1.8, 2.0, 2.2, 2.4])
@pytest.mark.parametrize("flight", [20, 37, 50])
def test_a_backlog_that_is_sent_on_in_flights_gives_no_wrong_speed(held, flight):
    """As nginx passes on a backlog: however few flights follow it, each took the model's time."""
    drained = [max(index / 100, held + index / 1000) for index in range(300)]
    frames = [(drained[min((index // flight + 1) * flight, 300) - 1], 1, 5) for index in range(300)]
    *found, reason = speeds(frames)
    assert reason == "buffered" or found == [pytest.approx(100, rel=0.08)] * 2


@pytest.mark.parametrize(
    ("proxy", "least_kept"), [(in_flights, 0.6), (held_then_drained, 0), (stalled_then_caught_up, 1)]
)
def test_behind_a_proxy_the_speeds_are_the_models_or_withheld(proxy, least_kept):
    kept = 0
    for seed in SEEDS:
        frames = steady(random := Random(seed))
        true = (len(frames) - 1) / (frames[-1][0] - frames[0][0])
        *found, reason = speeds([(at, 1, frame[2]) for at, frame in zip(proxy(random, frames), frames, strict=True)])
        assert reason == "buffered" or found == [pytest.approx(true, rel=0.08)] * 2, seed
        kept += reason is None
    assert kept >= least_kept * len(SEEDS)
