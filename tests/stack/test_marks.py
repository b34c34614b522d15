"""The rules and the dashboard give the marks and verdicts that `report` and the page give, on one table of cases."""

import itertools
import random
from collections import Counter

import pytest
from support import cases
from support.promtool import Traffic, equals

from tokenpace._cli.analysis.objective import Mark

pytestmark = [pytest.mark.stack, pytest.mark.parametrize("on", ["call", "session"])]

GROUPED_BY = {"call": "gen_ai_request_model", "session": "tokenpace_session_name"}


def counted(part, on, group, truth):
    return equals(f'tokenpace:first_token_{part}:increase5m{{{GROUPED_BY[on]}="{group}"}} or on () vector(0)', 2, truth)


def test_each_case_and_each_mix_of_cases_gets_its_marks(promtool, on):
    chance, table = random.Random(1), [case for case in cases.CASES if case.on == on]
    mixes = [*([case] for case in table), *(chance.choices(table, k=size) for size in range(2, 30, 2))]
    traffic, checks = Traffic(), []
    for group, mix in enumerate(mixes):
        for case in mix:
            traffic.logged([1], case.record, str(group))
        marks = Counter(case.in_rules for case in mix)
        checks += [
            counted("missed", on, group, marks[Mark.MISSED]),
            counted("given_up", on, group, marks[Mark.GIVEN_UP]),
            counted("judged", on, group, marks[Mark.MET] + marks[Mark.MISSED]),
        ]
    marks = Counter(case.in_rules for case in itertools.chain(*mixes))
    title = {"call": "First token within", "session": "First text within"}[on]
    tile = equals(promtool.board("--on", on).query(title), 2, marks[Mark.MET] / (marks[Mark.MET] + marks[Mark.MISSED]))
    promtool.check(traffic, *checks, tile, rules=[promtool.rules("--on", on, "--ttft", cases.LIMIT)])


def test_a_mix_fires_an_alert_exactly_where_report_fails(promtool, on):
    traffic, checks = Traffic(), []
    for mix in (mix for mix in cases.MIXES if mix.on == on):
        for record in mix.records:
            traffic.logged([1], record, mix.name)
        alerts = f'count(ALERTS{{alertstate="firing", tokenpace_limit!="", {GROUPED_BY[on]}="{mix.name}"}}) > bool 0'
        checks.append(equals(alerts, 20, None if mix.passes else 1))
    promtool.check(traffic, *checks, rules=[promtool.rules("--on", on, "--ttft", cases.LIMIT)])
