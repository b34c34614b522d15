import argparse
from datetime import datetime
from pathlib import Path

from support.exports import call_to

from tokenpace._cli.live import feed, flags, otlp, server, watch
from tokenpace._cli.live.proxy import command, relay
from tokenpace._export import calllog


def test_the_summary_keeps_to_the_newest_calls_and_says_so(monkeypatch):
    monkeypatch.setattr(feed, "MOST_BYTES", 5000)
    flags.add_shared(parser := argparse.ArgumentParser())
    calls = feed.Feed(parser.parse_args([]), lambda row: None)
    for model in ["early"] * 50 + ["later"] * 50:
        calls.add(calllog.entry(call_to(model), datetime(2026, 1, 1)))
    summary = calls.summary()
    assert "later" in summary and "early" not in summary and "This covers the newest" in summary


def test_the_manual_has_the_codes_limits():
    manual = " ".join((Path(__file__).parents[2] / "docs/reference/commands.md").read_text(encoding="utf-8").split())
    phrases = [
        f"the newest {feed.MOST_BYTES >> 20} MiB",
        f"{otlp.MAX_BODY >> 20} MiB in a request",
        f"{otlp.MAX_FIELDS:,} resources",
        f"{otlp.MAX_JSON_COMMAS:,} commas",
        f"{otlp.MAX_SPAN >> 10} KiB in a span",
        f"{server.Server.most_connections} open connections",
        f"Past {relay.Relay.most_connections:,} connections",
        f"Past {relay.LARGEST_CALL >> 20} MiB",
        f"`watch` ({watch.STANDARD_PORT}) and `proxy` ({command.STANDARD_PORT})",
    ]
    assert [phrase for phrase in phrases if phrase not in manual] == []
