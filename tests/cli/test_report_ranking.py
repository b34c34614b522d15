import random
from collections import Counter
from itertools import combinations

import pytest
from support import cases
from support.call_logs import call, failure, log_of, report, stream, write

from tokenpace._cli.analysis import ranking
from tokenpace._cli.analysis.dimensions import dimension
from tokenpace._cli.analysis.summariser import Group, Summary
from tokenpace._core import catalog, names


def reply(model, first, speed, tokens=100):
    return stream(first, speed, model, {names.OUTPUT_TOKENS: tokens}, duration=first + tokens / speed)


def unanswered(model, ended_by="cancelled"):
    return cases.call(0.05, ended_by) | {names.MODEL: model}


def summary(records, *figures):
    return Summary(log_of(records).calls, [dimension("model")], figures)


def ranked(records):
    found = ranking.rank(summary(records))
    return found.basis, [(*place.group.key, place.rank, place.seconds) for place in found.places]


def test_groups_are_ranked_by_the_time_for_a_reply_of_the_same_length():
    records = [reply("late start", 2.0, 200), reply("soon", 0.25, 100, 400), reply("terse", 0.25, 25, 10)] * 20
    assert ranked(records) == ("typical reply", [("soon", 1, 1.25), ("late start", 2, 2.5), ("terse", 3, 4.25)])


def test_where_a_group_does_not_stream_all_are_ranked_by_duration():
    records = [reply("streams", 0.5, 100), cases.whole(1.0)] * 20 + [cases.whole(0.01, "error")]
    assert ranked(records) == ("duration", [("small", 1, 1.0), ("streams", 2, 1.5)])


def test_speech_is_ranked_by_the_wait_for_its_sound():
    def spoken(model, wait):
        return call(model, withheld="audio", stream_wait=wait, wait_outcome="token", time_to_first_audio=wait)

    assert ranked([spoken("late", 0.9), spoken("soon", 0.3)] * 20) == ("wait", [("soon", 1, 0.3), ("late", 2, 0.9)])


def test_a_small_group_has_no_rank_and_does_not_change_the_basis():
    records = [reply("big", 0.5, 100)] * 20 + [cases.whole(1.0)]
    assert ranked(records) == ("typical reply", [("big", 1, 1.5), ("small", None, None)])


@pytest.mark.parametrize("ended_by", ["error", "cancelled", "empty"])
def test_a_call_with_no_answer_is_slower_than_every_answered_call(ended_by):
    records = [reply("m", first, 100) for first in (0.1, 0.2, 0.3)] * 7 + [unanswered("m", ended_by)] * 8
    assert ranked(records + [unanswered("m", "interrupted")] * 50)[1] == [("m", 1, 1.3)]


def test_groups_that_are_too_small_for_a_rank_are_listed_by_the_same_rules():
    records = [reply("erratic", 0.1, 100)] * 6 + [unanswered("erratic")] * 4 + [reply("steady", 0.5, 100)] * 10
    assert ranked(records)[1] == [("steady", None, 1.5), ("erratic", None, 1.1)]


def test_a_group_that_mostly_fails_is_last_and_has_no_rank():
    records = [reply("slow", 5.0, 10)] * 20 + [reply("down", 0.1, 500)] * 9 + [unanswered("down")] * 11
    assert ranked(records)[1] == [("slow", 1, 15.0), ("down", None, float("inf"))]


def test_of_a_failure_after_a_token_the_wait_counts_and_the_speed_is_the_slowest():
    found = summary([reply("small", 0.5, 100), cases.call(0.25, "token", "error")])
    samples = [found.samples(figure)["small",].tolist() for figure in (catalog.STREAM_WAIT, catalog.DECODE_SPEED)]
    assert list(map(sorted, samples)) == [[0.25, 0.5], [0, 100]]


@pytest.mark.parametrize(("hung", "of", "first"), [(4, 40, "erratic"), (5, 40, "steady"), (2, 22, "erratic")])
def test_many_more_unanswered_calls_are_never_ranked_higher(hung, of, first):
    records = (
        [reply("steady", 0.5, 100)] * 20 + [reply("erratic", 0.1, 500)] * (of - hung) + [failure("erratic")] * hung
    )
    found = summary(records, catalog.DECODE_SPEED)
    assert ranking.rank(found).places[0].group.key == found.ranked_by(catalog.DECODE_SPEED)[0].key == (first,)


def test_the_report_says_why_a_quicker_group_stands_lower(tmp_path):
    records = [reply("steady", 0.5, 100)] * 20 + [reply("erratic", 0.1, 500)] * 16 + [unanswered("erratic")] * 4
    out = " ".join(report(write(tmp_path / "log", records)).out.split())
    assert "* Ranked lower, as its unanswered share is over 10 points above another's." in out
    assert "2* erratic north 20 20% 300ms" in out


def test_no_order_breaks_the_rule_on_unanswered_calls_or_departs_from_speed_without_need():
    rng = random.Random(1)
    for _ in range(300):
        sizes = [(rng.choice([10, 20, 100]), rng.randrange(8)) for _ in range(6)]
        groups = [Group((), calls, Counter(), Counter(), 0, 0, 0, 0, lost, lost) for calls, lost in sizes]
        scores = {group: rng.randrange(5) for group in groups}
        ranks = ranking.ranks(scores)
        order = list(ranks)
        assert len(order) == len(groups)
        for (place, above), (_, below) in combinations(enumerate(order), 2):
            assert not ranking.held_below(above, below)
            assert ranks[above] < ranks[below] or not ranking.held_below(below, above)
            assert scores[above] <= scores[below] or any(ranking.held_below(below, other) for other in order[place:])
