"""What a live page is sent. The browser tests look at what it makes of that."""

import json

from support import cases
from support.call_logs import START

from tokenpace._cli.analysis.objective import Limits, Objective
from tokenpace._cli.page import live
from tokenpace._export import calllog


def test_old_calls_leave_the_page_and_its_verdict_and_only_news_is_sent(monkeypatch):
    monkeypatch.setattr(live, "MOST_CALLS", 20)
    monkeypatch.setattr(live, "_BATCH_LINES", 10)
    page = live.LivePage("watch", Objective(Limits(ttft=2.0)))

    def news(number, wait, seen):
        for _ in range(number):
            page.add(calllog.entry(cases.call(wait, "token"), START))
        head, *batches = json.loads(b"".join(page.news(seen)))
        return head, {batch["number"]: batch["parts"][0]["size"] for batch in batches}

    head, sizes = news(10, 3.0, "")
    assert (head["verdicts"][0]["tone"], sizes) == ("bad", {0: 10, 1: 0})
    assert page.news(head["seen"]) == [b"null"]
    head, sizes = news(5, 0.5, head["seen"])
    assert (head["oldest"], sizes) == (0, {1: 5})
    head, sizes = news(18, 0.5, head["seen"])
    assert (head["oldest"], sizes) == (1, {1: 10, 2: 10, 3: 3})
    assert head["verdicts"][0]["sentence"].startswith("Objective met: 100% of 23 judged calls")
    assert head["notes"] == ["The newest 23 calls are kept; older ones have been dropped."]
