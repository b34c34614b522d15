"""What can be checked of deploy/ with no server."""

import re
import sys

import pytest
import yaml
from support import grafana
from support.commands import finish

DEPLOY = grafana.ROOT / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="grafana-foundation-sdk needs Python 3.11")
def test_the_committed_dashboard_is_current():
    generated = finish(sys.executable, DEPLOY / "grafana/generate.py")
    assert generated.stderr == ""
    current = generated.stdout == grafana.DASHBOARD.read_text()
    assert current, "run: python deploy/grafana/generate.py > deploy/grafana/tokenpace.json"


def test_the_dashboard_needs_no_particular_data_source_and_no_recording_rule():
    targets = [target for panel in grafana.PANELS for target in panel["targets"]]
    assert {part["datasource"]["uid"] for part in grafana.PANELS + targets} == {"${datasource}"}
    assert not [target for target in targets if "tokenpace:" in target["expr"]]


def test_panels_have_descriptions_and_ids_and_places_of_their_own():
    panels = grafana.BOARD["panels"]
    boxes = [panel["gridPos"] for panel in panels]
    cells = [(b["x"] + x, b["y"] + y) for b in boxes for x in range(b["w"]) for y in range(b["h"])]
    assert len(cells) == len(set(cells))
    assert max(x for x, _ in cells) == 23
    assert len({panel["id"] for panel in panels}) == len(panels)
    assert all(panel["description"] for panel in grafana.PANELS)


def test_every_variable_is_defined_and_used():
    used = set(re.findall(r"\$\{?([a-z]\w*)", str(grafana.PANELS)))
    assert used == set(grafana.VARIABLES)


def test_the_compose_file_fits_its_schema():
    pytest.importorskip("check_jsonschema")
    command = sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"
    result = finish(*command, DEPLOY / "compose.yaml")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_pinned_published_on_loopback_and_mounts_files_that_exist(name):
    service = SERVICES[name]
    assert re.search(r":v?\d+\.\d+\.\d+$", service["image"])
    assert all(port.startswith("127.0.0.1:") for port in service["ports"])
    assert all((DEPLOY / mount.split(":")[0]).is_file() for mount in service["volumes"] if mount.startswith("."))


@pytest.mark.parametrize(("name", "config"), [("collector", "../collector-config.yaml"), ("jaeger", "jaeger.yaml")])
def test_compose_sets_every_address_and_each_defaults_to_loopback(name, config):
    defaults = dict(re.findall(r"\$\{env:(\w+):-(.*)\}", (DEPLOY / config).read_text()))
    assert set(SERVICES[name]["environment"]) == set(defaults)
    assert all("127.0.0.1:" in default for default in defaults.values())


def test_services_call_each_other_on_ports_that_they_listen_on():
    files = "compose.yaml", "prometheus.yml", "grafana/datasources.yaml"
    text = "".join((DEPLOY / name).read_text() for name in files)
    calls = re.findall(r'(?:http://|\[")(?!localhost)(\w+):(\d+)', text)
    assert {name for name, _ in calls} == set(SERVICES) - {"grafana"}
    for name, port in calls:
        addresses = [*SERVICES[name]["ports"], *SERVICES[name].get("environment", {}).values()]
        assert any(address.endswith(f":{port}") for address in addresses)


def test_the_collector_that_is_tested_is_the_version_that_is_shipped():
    version = SERVICES["collector"]["image"].split(":")[1]
    assert f"otelcol v{version}\n" in (grafana.ROOT / "tests/stack/collector/go.mod").read_text()
