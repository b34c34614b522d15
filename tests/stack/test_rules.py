"""Each alert fires, keeps quiet and resolves, by `promtool test rules`, in both forms of query."""

import re

import pytest
import yaml
from support.grafana import ROOT
from support.guides import code_in
from support.promtool import MODEL, Traffic, equals, firing

pytestmark = pytest.mark.stack

GUIDE = "guides/objective-and-alert.md"
FIRST_FAST, FIRST_SLOW = "FirstTokenBudgetBurn critical", "FirstTokenBudgetBurn warning"
TPOT_FAST, TPOT_SLOW = "TimePerTokenBudgetBurn critical", "TimePerTokenBudgetBurn warning"
DURATION_FAST, OUTAGE = "DurationBudgetBurn critical", "NotServed critical"
GIVEN_UP, ERRORS, STUCK = "GivenUp warning", "ErrorRate warning", "CallsStuck warning"


def pages(minute, count):
    return equals('ALERTS{alertstate="firing", severity="critical"}', minute, count)


def never(minute):
    return equals(f'count_over_time(ALERTS{{alertstate="firing"}}[{minute}m])', minute, None)


def test_healthy_traffic_with_the_odd_bad_call_is_quiet(promtool):
    traffic = Traffic().streams(range(200)).streams(range(30, 200, 30), 1, first=5, tpot=0.2).in_flight(0, 4)
    traffic.unanswered(range(45, 200, 30), 1, outcome="error", after=1)
    promtool.check(traffic, never(199))


def test_thin_traffic_is_quiet_however_bad(promtool):
    traffic = Traffic().streams(range(0, 160, 20), 1).streams(range(160, 200, 8), 1, first=9, tpot=0.3)
    traffic.unanswered(range(160, 200, 8), 1, outcome="error", after=9)
    promtool.check(traffic, never(199))


def test_one_bad_call_does_not_page_under_a_strict_objective(promtool):
    traffic = Traffic().streams(range(30), 1).streams([25], 1, first=9)
    promtool.check(traffic, never(30), rules=[promtool.rules("--objective", "99.9")])


@pytest.mark.parametrize(
    ("trouble", "fast", "slow"), [({"first": 2.1}, FIRST_FAST, FIRST_SLOW), ({"tpot": 0.09}, TPOT_FAST, TPOT_SLOW)]
)
def test_a_fast_burn_pages_and_resolves(promtool, trouble, fast, slow):
    traffic = Traffic().streams(range(30)).streams(range(30, 50), **trouble).streams(range(50, 85))
    checks = firing(30), firing(38, fast, OUTAGE), firing(49, fast, slow, OUTAGE), firing(56, slow), firing(84)
    promtool.check(traffic, *checks)


@pytest.mark.parametrize(("trouble", "alert"), [({"first": 3}, FIRST_SLOW), ({"tpot": 0.1}, TPOT_SLOW)])
def test_a_slow_burn_warns_and_resolves(promtool, trouble, alert):
    traffic = Traffic().streams(range(60), 9).streams(range(30), 1, **trouble)
    promtool.check(traffic, firing(10), firing(25, alert), firing(59))


def test_calls_given_up_past_the_limit_burn_the_budget(promtool):
    traffic = Traffic().unanswered(range(10), outcome="cancelled", after=3)
    promtool.check(traffic, firing(9, FIRST_FAST, OUTAGE))


def test_calls_given_up_within_the_limit_have_a_limit_of_their_own(promtool):
    traffic = Traffic().streams(range(60)).unanswered(range(10, 20), 7, outcome="cancelled", after=1.5)
    promtool.check(traffic, firing(9), firing(17, GIVEN_UP), firing(59))
    promtool.check(traffic, never(59), rules=[promtool.rules("--given-up", "50")])


def test_a_service_with_one_call_a_minute_is_warned_that_they_are_given_up(promtool):
    traffic = Traffic().streams(range(30), 1).unanswered(range(30, 45), 1, outcome="cancelled", after=1.5)
    promtool.check(traffic, firing(40, GIVEN_UP))


OUTAGES = {
    "late": {"stream_wait": 3},
    "failed": {"stream_wait": 0.1, "outcome": "error", "ended": "error"},
    "given up": {"stream_wait": 1.5, "outcome": "cancelled", "ended": "cancelled"},
    "slow to decode": {"stream_wait": 0.5, "time_per_output_token": 0.2},
}


@pytest.mark.parametrize(
    ("kind", "before", "during"), [*((kind, 20, 20) for kind in OUTAGES), ("late", 4, 4), ("late", 1000, 10)]
)
def test_an_outage_pages_within_four_exports_whatever_the_history(promtool, kind, before, during):
    """Minute 70 is the first export of the incident. Slow calls may also be far fewer than the healthy ones were."""
    traffic = Traffic().streams(range(70), before).calls(range(70, 74), during, **OUTAGES[kind])
    promtool.check(traffic.streams(range(74, 77), before), firing(70), firing(73, OUTAGE), pages(76, None))


def test_misses_and_calls_given_up_add_up_to_an_outage(promtool):
    traffic = Traffic().streams(range(74), 1).streams(range(70), 19).calls(range(70, 74), **OUTAGES["late"])
    promtool.check(traffic.calls(range(70, 74), **OUTAGES["given up"]), firing(72, OUTAGE))


@pytest.mark.parametrize("healthy", [[*range(70), *range(71, 80)], range(70)], ids=["recovers", "falls silent"])
def test_one_slow_minute_does_not_page(promtool, healthy):
    promtool.check(Traffic().streams(healthy, 20).streams([70], 20, first=3), never(79))


def test_a_few_slow_calls_after_a_healthy_burst_do_not_page(promtool):
    promtool.check(Traffic().streams([0], 100).streams(range(1, 9), 1, first=3), never(9))


@pytest.mark.parametrize(
    ("row", "bad", "trouble", "alert"),
    [
        ("Half of the calls miss", 15, "late", FIRST_FAST),
        ("A fifth of the calls miss", 6, "late", FIRST_FAST),
        ("A third of the calls are given up", 10, "given up", GIVEN_UP),
    ],
)
def test_alerts_fire_when_the_guide_says(promtool, row, bad, trouble, alert):
    minutes = int(re.search(rf"\| {row} \|.*\| (\d+) minutes", (ROOT / "docs" / GUIDE).read_text())[1])
    traffic = Traffic().streams(range(61), 30).streams(range(61, 110), 30 - bad)
    traffic.calls(range(61, 110), bad, **OUTAGES[trouble])
    name, severity = alert.split()
    fired = f'ALERTS{{alertstate="firing", alertname="Tokenpace{name}", severity="{severity}"}}'
    promtool.check(traffic, equals(fired, 59 + minutes, None), equals(fired, 60 + minutes, 1))


def test_the_guides_command_gives_the_guides_alert(promtool):
    flags = code_in(GUIDE, "tokenpace alerts", "sh").split()[2:-2]
    _, summary, description = code_in(GUIDE, "TokenpaceNotServed", "text").splitlines()
    route = {"tokenpace_session_name": "GET /orders", "route": "/orders"}
    traffic = Traffic().sessions(range(10), text_wait=1, phases={"model": 1}, labels=route)
    traffic.sessions(range(10, 14), text_wait=3, phases={"model": 1, "other": 2}, labels=route)
    labels = {"job": "shop", **route, "objective": "99% of sessions, 2s, 80ms, by route"}
    promtool.check(traffic, described(13, "NotServed", labels, summary, description), rules=[promtool.rules(*flags)])


def described(minute, name, labels, summary, description):
    labels = {**labels, "severity": "critical", "tokenpace_limit": "first_token"}
    alert = {"exp_labels": labels, "exp_annotations": {"summary": summary, "description": description}}
    return {"alertname": f"Tokenpace{name}", "eval_time": minute, "exp_alerts": [alert]}


def of_calls(minute, description, model="gpt"):
    labels = {**MODEL, "gen_ai_request_model": model, "objective": "99% of calls, 2s, 80ms"}
    summary = (
        f"100% of the latest calls to {model} at openai in shop were given up, waited over 2s for a first token, "
        "or failed before one"
    )
    return described(minute, "NotServed", labels, summary, description)


USUAL = {"first_token": 1.5, "connect": 0.1, "generation": 20}
RETRIES = (
    "retries. Split tokenpace_retries_total by error_type. For 429, raise the quota. For timeouts, look for a blocked "
    "event loop too. Otherwise fail over sooner."
)
BLOCKED = "a blocked event loop. Move blocking work to a thread, and then look at any timeouts or retries that remain."
SESSION_RETRIES = "retries. Calls fail or are given up before a token: raise the quota, or fail over sooner."
PROVIDER = "the provider's first token. Move traffic, or undo a change that made prompts longer."


@pytest.mark.parametrize(
    ("grown", "cause"),
    [
        ({"retry": 1}, RETRIES),
        ({"first_token": 2.5, "generation": 30}, PROVIDER),
        ({"connect": 1.1}, "connecting. Share one client between calls, and check the network."),
        ({"overhead": 1}, "the app's overhead. Look for a full connection pool or a busy process."),
    ],
)
def test_an_alert_names_the_phase_that_grew_most_and_not_the_longest(promtool, grown, cause):
    """It still does when the incident is most of the history. Generation comes after the first token."""
    traffic = Traffic().streams(range(20), phases=USUAL).streams(range(20, 60), first=2.6, phases=USUAL | grown)
    promtool.check(traffic, *(of_calls(minute, f"The phase that grew most is {cause}") for minute in (22, 59)))


def test_with_no_healthy_history_an_alert_names_the_longest_phase_of_its_own_group(promtool):
    model = 'say "hi"\\ %s'
    traffic = Traffic().streams(range(5), first=3, model=model, phases={"first_token": 0.5, "retry": 2.5})
    traffic.streams(range(5), phases={"first_token": 9})
    promtool.check(traffic, of_calls(4, f"No phase has grown. The longest is {RETRIES}", model))


def test_an_alert_on_calls_that_fail_at_once_says_so(promtool):
    traffic = Traffic().unanswered(range(5), outcome="error", after=0.1)
    description = "Most of the misses are failures: split tokenpace_calls_total by error_type. No phase has grown."
    promtool.check(traffic, of_calls(4, description))


@pytest.mark.parametrize(
    ("grown", "blocked", "cause"),
    [
        (
            {"other": 2.1},
            0.2,
            "tools and the app's own work. Open a slow trace, and shorten its longest step between calls.",
        ),
        ({"other": 2.1}, 1.9, BLOCKED),
        ({}, 1.9, BLOCKED),
        ({"retry": 6, "other": 5.6}, 11.5, BLOCKED),
        ({"retry": 2.5}, 2.5, BLOCKED),
        ({"retry": 2.5, "other": 3.1}, 3, BLOCKED),
        ({"retry": 3, "other": 2.6}, 2.5, SESSION_RETRIES),
        ({"retry": 2.5}, 0.5, SESSION_RETRIES),
        ({"model": 10, "other": 0.6}, 3, "model time. Move traffic, or make fewer or shorter calls before the answer."),
    ],
)
def test_a_blocked_loop_is_told_from_a_slow_tool_a_slow_model_and_a_rate_limit(promtool, grown, blocked, cause):
    traffic = Traffic().sessions(range(20), text_wait=1, phases={"model": 8, "other": 0.1})
    traffic.sessions(range(20, 25), text_wait=3, phases={"model": 8} | grown, blocked=blocked)
    labels = {"job": "shop", "tokenpace_session_name": "checkout", "objective": "99% of sessions, 2s, 80ms"}
    summary = (
        "100% of the latest sessions checkout in shop were given up, waited over 2s for their first text, "
        "or failed before any"
    )
    alert = described(24, "NotServed", labels, summary, f"The phase that grew most is {cause}")
    promtool.check(traffic, alert, rules=[promtool.rules("--on", "session")])


def test_failures_burn_one_budget_and_raise_the_error_rate(promtool):
    traffic = Traffic().streams(range(60)).unanswered(range(10, 20), outcome="error", after=30)
    checks = firing(9), firing(19, FIRST_FAST, ERRORS), equals("tokenpace:first_token_missed:increase1h", 30, 100)
    promtool.check(traffic, *checks, firing(59))


@pytest.mark.parametrize(
    ("trouble", "alert"),
    [({"first": 1.5}, "FirstTokenSlowerThanUsual warning"), ({"tpot": 0.04}, "TimePerTokenSlowerThanUsual warning")],
)
def test_a_model_slower_than_its_last_day_warns_though_within_the_limits(promtool, trouble, alert):
    traffic = Traffic().streams(range(160)).streams(range(160, 190), **trouble).streams(range(190, 205))
    promtool.check(traffic, firing(165), firing(189, alert), firing(204))


def test_a_model_with_no_past_is_not_slower_than_usual(promtool):
    promtool.check(Traffic().streams(range(40)).streams(range(40, 80), first=1.5), never(79))


def test_one_stuck_process_among_healthy_ones_warns_and_resolves(promtool):
    traffic = Traffic().streams(range(30), process="2").streams(range(5)).in_flight(5, 3)
    traffic.in_flight(25, -3).calls([25], 3, outcome="cancelled")
    promtool.check(traffic, firing(12), firing(20, STUCK), firing(26))


def test_a_process_whose_first_call_hangs_is_stuck(promtool):
    promtool.check(Traffic().in_flight(1, 1), firing(12, STUCK))


def test_a_process_killed_with_calls_in_flight_is_not_stuck(promtool):
    inputs = {'tokenpace_active_calls{job="shop", instance="1"}': "3x6 stale"}
    promtool.check(inputs, never(30))


def test_a_failover_to_a_slow_model_pages_on_the_first_calls_of_thirty_processes(promtool):
    traffic = Traffic()
    for process in range(30):
        traffic.streams([10 + process % 5], 5, first=3, model="spare", process=str(process))
    seen = (equals(f"tokenpace:first_token_{part}:increase5m", 14, 150) for part in ("missed", "total"))
    promtool.check(traffic, *seen, firing(14, FIRST_FAST, OUTAGE))


def test_an_alert_says_what_happened_what_it_means_and_where_to_look(promtool):
    chat, objective = {"route": "/chat"}, "99% of calls, 2s, 80ms, by route, by service-tier"
    alert = {
        "exp_labels": {
            **MODEL,
            **chat,
            "severity": "critical",
            "objective": objective,
            "tokenpace_limit": "time_per_token",
        },
        "exp_annotations": {
            "summary": "In the last 1h, 25% of calls to gpt at openai in shop (route /chat) took over 80ms per token",
            "description": "The slow phase is generation, most likely in a crowded batch. "
            "A slow reader cannot cause this. On your own server, cap the batch size or add replicas. "
            "On a hosted one, move traffic.",
            "runbook_url": "https://wiki.example/llm#tokenpacetimepertokenbudgetburn",
        },
    }
    expected = {"alertname": "TokenpaceTimePerTokenBudgetBurn", "eval_time": 9, "exp_alerts": [alert]}
    traffic = Traffic().streams(range(10), 9, labels=chat).streams(range(10), 3, tpot=0.1, labels=chat)
    files = [promtool.rules("--runbook", "https://wiki.example/llm", "--by", "route,service-tier")]
    promtool.check(traffic, expected, rules=files)


def test_a_loose_objective_can_still_page(promtool):
    promtool.check(
        Traffic().streams(range(10), first=3),
        firing(9, FIRST_FAST, OUTAGE),
        rules=[promtool.rules("--objective", "90")],
    )


@pytest.mark.parametrize("name", ["gpt-4.1", "a|b (c)+[d]*", 'say "hi"\\', "{{ $x }}: #1\n- y", "模型 🙂"])
def test_a_model_is_matched_as_text(promtool, name):
    traffic = Traffic()
    for model in (name, "gpt-4x1", f"{name}2", "a"):
        traffic.streams(range(6), first=3, model=model)
    promtool.check(traffic, firing(5, FIRST_FAST, OUTAGE), rules=[promtool.rules("--model", name, "unused")])


def test_objectives_for_different_models_share_a_prometheus(promtool):
    files = (
        promtool.rules("--model", "a"),
        promtool.rules("--model", "b"),
        promtool.rules("--model", "a", "--ttft", "5s"),
        promtool.rules("--model", "b", "--by", "route"),
    )
    traffic = Traffic().streams(range(6), first=3, model="a").streams(range(6), model="b")
    promtool.check(traffic, firing(5, FIRST_FAST, OUTAGE), rules=files)


@pytest.mark.parametrize(
    ("flags", "trouble", "alert"),
    [
        (["--on", "session"], {"text_wait": 3}, FIRST_FAST),
        (["--on", "session"], {"text_wait": 0.1, "ended": "error"}, FIRST_FAST),
        (["--on", "session", "--duration", "10s"], {"duration": 11}, DURATION_FAST),
        (["--on", "session", "--duration", "10s", "--model", "gpt", "--by", "server"], {"duration": 11}, DURATION_FAST),
    ],
)
def test_sessions_that_miss_page_and_resolve(promtool, flags, trouble, alert):
    healthy = {"text_wait": 2, "duration": 10}
    traffic = Traffic().sessions(range(8), **healthy | trouble).sessions(range(8, 15), **healthy)
    promtool.check(traffic, firing(7, alert, OUTAGE), firing(14), rules=[promtool.rules(*flags)])


def test_sessions_saved_by_a_fallback_do_not_page(promtool):
    traffic = Traffic().sessions(range(10), text_wait=1).unanswered(range(10), outcome="error", after=0.1)
    promtool.check(traffic, firing(9, ERRORS), rules=[promtool.rules("--on", "session")])


@pytest.mark.parametrize("trouble", [{"duration": 11}, {"duration": 1, "outcome": "error"}])
def test_calls_that_do_not_stream_page_on_their_duration(promtool, trouble):
    traffic = Traffic().calls(range(4), **trouble).calls(range(4, 15), duration=10)
    promtool.check(traffic, firing(3, DURATION_FAST, OUTAGE), firing(14), rules=[promtool.rules("--duration", "10s")])


@pytest.mark.parametrize(
    ("by", "label"),
    [("route", "route"), ("server", "server_address"), ("service-tier", "tokenpace_service_tier"), ("plan", "plan")],
)
def test_a_small_slow_part_pages_alone_once_it_is_judged_apart(promtool, by, label):
    traffic = Traffic().streams(range(10), 90).streams(range(10), 90, labels={label: "quick"})
    traffic.streams(range(10), 5, first=3, labels={label: "slow"})
    promtool.check(traffic, never(9))
    named = equals(f'ALERTS{{alertstate="firing", {label}="slow"}}', 9, 2)
    promtool.check(traffic, firing(9, FIRST_FAST, OUTAGE), named, rules=[promtool.rules("--by", by)])


@pytest.mark.parametrize("gap", [1, 30])
def test_a_gap_in_scraping_neither_brings_back_an_old_incident_nor_hides_a_new_one(promtool, gap):
    """The process begins with 5,000 misses, which have left every window that pages by the time of the gap."""
    back = 70 + gap
    traffic = Traffic().streams([0], 5000, first=9, tpot=0.3).streams(range(back + 10), 1)
    traffic.streams(range(back + 10, back + 20), 100, first=9).out_of_sight(range(70, back))
    quiet = equals(f'count_over_time(ALERTS{{severity="critical"}}[{gap + 10}m])', back + 9, None)
    promtool.check(traffic, quiet, pages(back + 15, 2))


def test_a_deploy_under_the_same_address_pages_if_the_new_version_is_slow(promtool):
    """A scraped app keeps its `instance` when it restarts, and its series begin again."""
    healthy = Traffic().streams(range(30)).restart(20)
    promtool.check(healthy, never(29))
    slow = Traffic().streams(range(20)).streams(range(20, 30), first=3).restart(20)
    promtool.check(slow, firing(19), firing(29, FIRST_FAST, OUTAGE))


def test_the_kubernetes_resource_holds_rules_that_prometheus_accepts(promtool):
    rules = yaml.safe_dump(yaml.safe_load(promtool.rules("--format", "kubernetes"))["spec"])
    promtool.check(Traffic().streams(range(6), first=3), firing(5, FIRST_FAST, OUTAGE), rules=[rules])
