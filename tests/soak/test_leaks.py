"""However calls end, each is counted once and leaves nothing behind."""

import collections
import random

import pytest
from support.endings import CLIENTS, OUTCOMES, make_calls, urls
from support.leaks import Forgetful, holdings

pytestmark = pytest.mark.soak


def test_50000_calls_that_end_in_every_way(provider, say):
    seen, addresses, dice, made = Forgetful().instrument(), urls(provider), random.Random(0), collections.Counter()
    after_each_round = []
    for _ in range(10):
        for client in CLIENTS:
            endings = dice.choices(list(OUTCOMES), [8] + [1] * (len(OUTCOMES) - 1), k=1250)
            made.update(OUTCOMES[ending] for ending in endings)
            # A dropped stream keeps its place in some clients' pools, with or without tokenpace.
            make_calls(client, addresses, endings, pool=2000, callers=12)
        after_each_round.append(holdings())
    early, last = after_each_round[1], after_each_round[-1]
    say(f"counted {dict(seen.outcomes())}; after 10,000 calls {early}, after 50,000 {last}")
    assert (seen.outcomes(), seen.ended, seen.total("active_calls")) == (made, 50_000, 0)
    assert last.threads <= early.threads and last.descriptors <= early.descriptors
    assert last.blocks - early.blocks < 4000  # One for every ten calls, where a leak would be several for each.


@pytest.mark.parametrize("client", CLIENTS)
def test_a_pool_of_two_outlives_1000_early_closes(provider, say, client):
    seen, addresses = Forgetful().instrument(), urls(provider)
    make_calls(client, addresses, ["read"], pool=2, callers=1)
    before = holdings()
    make_calls(client, addresses, ["closed"] * 1000 + ["read"] * 2, pool=2, callers=4)
    after = holdings()
    say(f"counted {dict(seen.outcomes())}; descriptors {before.descriptors} before, {after.descriptors} after")
    assert (seen.outcomes(), seen.total("active_calls")) == ({"cancelled": 1000, "ok": 3}, 0)
    assert after.descriptors <= before.descriptors
