import re

import pytest
import yaml
from support.grafana import ROOT

from tokenpace._cli.analysis.objective import PRESETS
from tokenpace._cli.main import main


@pytest.fixture
def alerts(capsys):
    def run(*arguments):
        assert main(["alerts", *arguments]) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def refusal(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            raise SystemExit(main(["alerts", *arguments]))
        out, err = capsys.readouterr()
        assert (stopped.value.code, out) == (2, "")
        return err

    return run


def rules(text):
    return [rule for group in yaml.safe_load(text)["groups"] for rule in group["rules"]]


def edges(text, figure):
    return set(re.findall(figure + r'_seconds_bucket\{le=~"([0-9.]+)', text))


def test_the_defaults_are_as_documented(alerts):
    assert alerts() == alerts("--ttft", "2s", "--tpot", "80ms", "--objective", "99%", "--on", "call")


@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_selects_its_buckets(alerts, name):
    text = alerts("--preset", name)
    assert edges(text, "stream_wait") == {f"{PRESETS[name].ttft:g}"}
    assert edges(text, "time_per_output_token") == {f"{PRESETS[name].tpot:g}"}


def test_a_flag_wins_over_the_preset(alerts):
    assert alerts("--preset", "llama2-70b", "--tpot", "80ms") == alerts()


@pytest.mark.parametrize(
    ("flag", "limit", "nearest"),
    [
        ("--ttft", "2.2s", "2s and 2.5s"),
        ("--tpot", "70ms", "60ms and 80ms"),
        ("--ttft", "1ms", "25ms and 50ms"),
        ("--duration", "12s", "10s and 15s"),
        ("--ttft", "1h", "300s and 600s"),
    ],
)
def test_a_limit_between_edges_is_refused_with_the_nearest_two(refusal, flag, limit, nearest):
    message = refusal(flag, limit)
    assert flag in message
    assert nearest in message


@pytest.mark.parametrize("percent", ["0.99", "101", "49", "-99", "nan", "", "99,9"])
def test_an_objective_must_be_a_percentage(refusal, percent):
    assert "--objective" in refusal(f"--objective={percent}")


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--by=a.b", "not a label's name"),
        ("--by=route,", "cannot group by"),
        ("--by=prompt-size", "not every metric"),
        ("--by=severity", "themselves"),
        ("--by=session", "--on session"),
        ("--by=error_type", "not every metric"),
        ("--name=My_rules", "small letters"),
        ("--name=a", "needs --format kubernetes"),
        ("--model= ", "empty"),
        ("--model=\udcff", "UTF-8"),
        ("--runbook={{ .x }}", "brace"),
        ("--ttft=2", "unit"),
        ("--on=text", "session"),
    ],
)
def test_bad_text_is_refused_with_its_cause(refusal, argument, cause):
    assert cause in refusal(argument)


def test_the_objective_sets_the_burn_thresholds(alerts):
    burns = [rule for rule in rules(alerts("--objective", "99.9")) if rule.get("alert", "").endswith("BudgetBurn")]
    thresholds = [set(re.findall(r" > ([0-9.]+)", rule["expr"])) for rule in burns]
    assert thresholds == [{"0.0144"}, {"0.006"}] * 2


def test_models_filter_every_rule(alerts):
    for rule in rules(alerts("--model", "gpt-4.1", "b", "--model", "c", "b")):
        assert r'gen_ai_request_model=~"gpt-4\\.1|b|c"' in rule["expr"]


def test_commas_between_models_get_a_warning_as_such_rules_would_never_fire(capsys):
    assert main(["alerts", "--model", "a,b"]) == 0
    assert "taken as one name" in capsys.readouterr().err


def test_the_output_is_ascii_so_that_no_console_can_garble_a_name(alerts):
    assert alerts("--model", "模型\u2028", "--runbook", "https://wiki.example/模型").isascii()


def test_every_alert_links_to_a_section_of_the_runbook(alerts):
    sections = re.findall(r"^## (Tokenpace\w+)$", (ROOT / "deploy/runbook.md").read_text(), re.MULTILINE)
    every = rules(alerts("--runbook=r")) + rules(alerts("--runbook=r", "--on=session", "--duration=10s"))
    links = {rule["annotations"]["runbook_url"] for rule in every if "alert" in rule}
    assert links == {f"r#{section.lower()}" for section in sections}


def test_with_no_runbook_an_alert_has_advice_and_no_link(alerts):
    annotations = [set(rule["annotations"]) for rule in rules(alerts()) if "alert" in rule]
    assert annotations == [{"summary", "description"}] * 11


@pytest.mark.parametrize("on", ["call", "session"])
@pytest.mark.parametrize(("form", "longest"), [([], 1800), (["--native"], 900)])
def test_no_query_is_too_long_to_read(alerts, form, longest, on):
    queries = [rule["expr"] for rule in rules(alerts(*form, "--by=route", "--duration=10s", f"--on={on}"))]
    assert max(len(" ".join(query.split())) for query in queries) <= longest


def test_objectives_that_differ_only_in_what_may_be_given_up_are_kept_apart(alerts):
    labels = [{rule["labels"]["objective"] for rule in rules(alerts(*flags))} for flags in ([], ["--given-up=20"])]
    assert labels == [{"99% of calls, 2s, 80ms"}, {"99% of calls, 2s, 80ms, 20% given up"}]


def test_the_reference_gives_each_alerts_hold_and_severity(alerts):
    page = (ROOT / "docs/reference/monitoring.md").read_text()
    for rule in (rule for rule in rules(alerts("--duration=10s")) if "alert" in rule):
        hold, severity = rule["for"].replace("m", " min"), rule["labels"]["severity"]
        assert re.search(rf"`{rule['alert']}`.* \| {hold} \| {severity} \|", page), rule["alert"]


def test_labels_may_be_repeated_listed_or_named_as_in_telemetry(alerts):
    assert alerts("--by", "route, server") == alerts("--by=route", "--by=server.address", "--by=route,model,provider")


def test_the_kubernetes_resource_holds_the_same_rules(alerts):
    resource = yaml.safe_load(alerts("--format=kubernetes", "--name=llm-chat", "--by=route"))
    assert (resource["apiVersion"], resource["kind"]) == ("monitoring.coreos.com/v1", "PrometheusRule")
    assert resource["metadata"]["name"] == "llm-chat"
    assert resource["spec"] == yaml.safe_load(alerts("--by=route"))


def test_a_label_of_the_users_may_have_the_name_of_a_dimension(alerts):
    assert "gen_ai_request_model, tier)" in alerts("--by=label:tier")
    assert alerts("--by=tier,host") == alerts("--by=service_tier,server")
