from datetime import datetime

import pytest
from support.exports import CALL, SESSION, call_to

from tokenpace._export import rows

NOON = datetime(2026, 1, 1, 12)
NO_SPEED = {key: value for key, value in CALL.items() if key != "tokenpace.generation_speed"}


def words(call):
    return " ".join(rows.row(call, NOON).split())


def test_a_row_has_time_model_provider_tokens_and_speed():
    assert words(CALL) == "12:00:00 gpt openai 1,200 in, 1,000 out 125 tok/s · 4.3s to first"


@pytest.mark.parametrize(
    ("more", "shown"),
    [
        ({"tokenpace.prefill_speed": 15714.0}, "125 tok/s · 15.7k tok/s prefill"),
        ({"tokenpace.served_by": "Azure"}, "openai via Azure"),
        ({"tokenpace.usage.cache_read.input_tokens": 1024}, "1,200 in (1,024 cached)"),
        ({"tokenpace.usage.reasoning.output_tokens": 800}, "1,000 out (800 reasoning)"),
        ({"tokenpace.attempts": 3}, "3 attempts"),
        ({"tokenpace.attempts": 3, "tokenpace.retry_causes": ["429", "503"]}, "3 attempts (429, 503)"),
        ({"tokenpace.stream_wait": 5.9}, "4.3s to first · app waited 5.9s"),
        ({"plan": "pro", "eu": "1", "tokenpace.session.name": "checkout"}, "first · plan=pro eu=1 · session checkout"),
        ({"route": "/a/{b}", "tokenpace.session.name": "GET /a/{b}"}, "first · session GET /a/{b}"),
        ({"route": "/a/{b}", "tokenpace.session.name": "agent"}, "route=/a/{b} · session agent"),
        ({"tokenpace.consumer_lag": 2.0}, "app 2.0s behind"),
        ({"tokenpace.audio_gap": 1.2}, "ran dry for 1.2s"),
    ],
)
def test_what_is_out_of_the_ordinary_is_shown(more, shown):
    assert shown in words({**CALL, **more})


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"tokenpace.withheld": "no_usage"}, "the provider sent no token counts"),
        ({"tokenpace.withheld": "no_usage", "tokenpace.left_early": True}, "the app left before the token counts came"),
        ({"tokenpace.outcome": "error", "error.type": "429"}, "failed: 429"),
        ({"tokenpace.outcome": "cancelled"}, "the app left before the end"),
        ({"tokenpace.outcome": "cancelled", "gen_ai.response.finish_reasons": ["interrupted"]}, "the user broke in"),
        (
            {"tokenpace.outcome": "cancelled", "tokenpace.wait_outcome": "interrupted"},
            "nobody was waiting for it any more",
        ),
        ({"tokenpace.withheld": "no_usage", "tokenpace.usage_not_asked": True}, "token counts were not asked for"),
    ],
)
def test_a_missing_rate_is_a_dash_with_its_reason(more, reason):
    assert f"\N{EN DASH} ({reason})" in words({**NO_SPEED, **more})


def figures(**values):
    return {f"tokenpace.{name.replace('__', '.')}": value for name, value in values.items()}


def test_a_wait_close_to_the_providers_and_the_logs_time_are_left_out():
    assert words({**CALL, **figures(stream_wait=4.9), "time": "noon"}) == words(CALL)


@pytest.mark.parametrize(
    ("operation", "more", "ending"),
    [
        (
            "chat",
            figures(withheld="not_streamed", throughput=50.0, provider_duration=2.0, duration=2.1),
            "7 in, ? out 50 tok/s throughput (not streamed) · 2.0s in all",
        ),
        (
            "chat",
            figures(withheld="not_streamed", throughput=50.0, usage__output_tokens=100, server__generation_time=1.25),
            "50 tok/s throughput (not streamed) · 80 tok/s decode, says the server",
        ),
        (
            "chat",
            figures(withheld="audio", audio_speed=0.96, time_to_first_audio=0.3, time_to_first_token=0.2),
            "audio at 0.96\N{MULTIPLICATION SIGN} real time · 300ms to first audio",
        ),
        (
            "embeddings",
            figures(provider_duration=0.5, duration=1.6),
            "7 in embeddings · 500ms in all · app waited 1.6s",
        ),
        ("rerank", {"tokenpace.outcome": "error", "error.type": "429"}, "rerank · \N{EN DASH} (failed: 429)"),
        ("speech", figures(time_to_first_audio=0.3, duration=9.0), "7 in speech · 300ms to first audio"),
    ],
)
def test_a_call_that_is_no_stream_of_text_shows_the_figures_that_it_has(operation, more, ending):
    call = {"gen_ai.operation.name": operation, **figures(outcome="ok", usage__input_tokens=7), **more}
    assert words(call).endswith(ending)


def test_a_sessions_row_splits_its_duration():
    split = figures(session__model_time=1.2, session__other_time=1.8, session__retry_time=0.5)
    assert words({**SESSION, **split, **figures(session__time_to_first_text=2.5), "plan": "pro"}) == (
        "12:00:00 checkout session 2 calls 3.0s: 1.2s model, 500ms retries, 1.3s rest · 2.5s to first text · plan=pro"
    )
    assert words({**SESSION, "error.type": "KeyError"}) == "12:00:00 checkout session 2 calls 3.0s · failed: KeyError"


def test_a_sessions_row_shows_a_blocked_loop():
    assert words({**SESSION, **figures(session__blocked_time=1.0)}).endswith("3.0s · loop blocked 1.0s")


def test_labels_sessions_and_causes_neither_flood_nor_steer_the_terminal():
    text = "\x1b[2J" * 1000
    labels = {f"{number}{text}": text for number in range(100)}
    row = words({**CALL, **labels, **figures(session__name=text, attempts=101, retry_causes=[text] * 100)})
    assert row.isprintable() and len(row) < 1600


def test_a_huge_name_does_not_flood_the_terminal():
    assert len(words(call_to("m" * 100_000))) < 200


def test_later_rows_line_up_with_a_wide_one():
    layout = rows.Layout()
    wide, narrow = (layout.row(call_to(model), NOON) for model in ("a-model-with-a-long-name", "gpt"))
    assert wide.index("125 tok/s") == narrow.index("125 tok/s")
