"""From a slow call to the alert that a team receives."""

import json
import time

import pytest
from support import drill
from support.commands import eventually

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("servers")]

FIRST_TOKEN, TIME_PER_TOKEN = "TokenpaceFirstTokenBudgetBurn", "TokenpaceTimePerTokenBudgetBurn"
PHASES = {
    "/slow-provider": "model time",
    "/throttled": "retries",
    "/failover": "retries",
    "/deadline": "retries",
    "/slow-tool": "tools and the app's own work",
    "/blocked-loop": "a blocked event loop",
    "/rewrite": "model time",
    "/guardrail": "tools and the app's own work",
}


def delivered(webhook, **labels):
    alerts = (alert for *_, body in list(webhook.posts) for alert in json.loads(body)["alerts"])
    return [alert for alert in alerts if labels.items() <= alert["labels"].items()]


def awaited(webhook, **labels):
    """The first such alert that the team got."""
    deadline = time.monotonic() + 240
    while not (found := delivered(webhook, **labels)):
        assert time.monotonic() < deadline, [alert["labels"] for alert in delivered(webhook)]
        time.sleep(0.5)
    return found[0]


@pytest.mark.parametrize("service", ["through-collector", "shop"])
def test_the_alert_names_the_slow_route_alone(webhook, incidents, service):
    alert = awaited(webhook, job=service, alertname=FIRST_TOKEN)
    assert {each["labels"]["route"] for each in delivered(webhook, job=service)} == {"/search/{room}"}
    assert alert["annotations"]["summary"] == (
        f"In the last 1h, 50% of calls to m at {alert['labels']['gen_ai_provider_name']} in {service} "
        "(route /search/{room}) waited over 2s for a first token, or failed before one"
    )
    assert " is the provider's first token. " in alert["annotations"]["description"]
    quick = f'{{job="{service}", route="/chat/{{room}}"}}[1h]'
    assert incidents[service].total(f"last_over_time(tokenpace:first_token_total:increase1h{quick})") == 40
    assert incidents[service].total(f"count_over_time(ALERTS{quick})") is None


def test_a_slow_provider_reaches_the_webhook_and_a_slow_reader_does_not(native, webhook, incidents):
    for name in (FIRST_TOKEN, TIME_PER_TOKEN):
        awaited(webhook, job="slow-provider", alertname=name)
    assert not delivered(webhook, job="slow-reader")
    total = native.prometheus.total
    assert total('last_over_time(tokenpace:first_token_total:increase1h{job="slow-reader"}[1h])') == 31
    assert total('count_over_time(ALERTS{job="slow-reader"}[1h])') is None


@pytest.mark.parametrize("route", [route for route, cause in drill.CAUSES.items() if cause])
def test_each_incident_of_the_drill_pages_with_its_cause(webhook, drilled, route):
    for run in drilled.runs:
        run.result()
    alert = awaited(webhook, route=route, alertname="TokenpaceNotServed", tokenpace_limit="first_token")
    assert alert["labels"]["severity"] == "critical"
    assert alert["annotations"]["description"].startswith(f"The phase that grew most is {PHASES[route]}. ")


def test_the_drills_healthy_route_stays_green_and_its_blocked_loop_shows_on_the_dashboard(drilled):
    for run in drilled.runs:
        run.result()
    total = drilled.stack.prometheus.total
    eventually(lambda: total('tokenpace:first_token_judged:increase1h{route="/healthy"}') == 40)
    assert total('count_over_time(ALERTS{route="/healthy", alertstate="firing"}[1h])') is None
    eventually(lambda: drilled.stack.panel("blocked", "Sessions, worst first", "Sessions") == 31)
    assert drilled.stack.panel("blocked", "Time per session, by phase", "blocked") > 0.9 * 11 * drill.DELAY / 31
