"""What can be checked of deploy/ with no server."""

import re
import runpy
import sys

import pytest
import yaml
from support import grafana
from support.commands import finish

DEPLOY = grafana.ROOT / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


def test_the_checkout_has_the_default_stack():
    expected = runpy.run_path(str(DEPLOY / "update.py"))["contents"]()
    stale = [path.name for path, text in expected.items() if path.read_text() != text]
    assert not stale, "change src/tokenpace/_cli/monitoring/stack/files, then run: python deploy/update.py"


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
def test_compose_sets_only_variables_that_are_read_and_each_address_defaults_to_loopback(name, config):
    defaults = dict(re.findall(r"\$\{env:(\w+):-(.*)\}", (DEPLOY / config).read_text()))
    # Nothing scrapes the Collector under the compose file.
    assert set(SERVICES[name]["environment"]) == set(defaults) - {"COLLECTOR_METRICS_ADDRESS"}
    assert all("127.0.0.1:" in default for variable, default in defaults.items() if not variable.endswith("EXPORTER"))


def test_services_call_each_other_on_ports_that_they_listen_on():
    files = "compose.yaml", "prometheus.yml", "grafana/datasources.yaml"
    text = "".join((DEPLOY / name).read_text() for name in files)
    calls = re.findall(r'(?:http://|\[")(?!localhost)(\w+):(\d+)', text)
    assert {name for name, _ in calls} == set(SERVICES) - {"grafana", "collector"}
    for name, port in calls:
        addresses = [*SERVICES[name]["ports"], *SERVICES[name].get("environment", {}).values()]
        assert any(address.endswith(f":{port}") for address in addresses)


def test_the_collector_that_is_tested_is_the_version_that_is_shipped():
    version = SERVICES["collector"]["image"].split(":")[1]
    assert f"otelcol v{version}\n" in (grafana.ROOT / "tests/stack/collector/go.mod").read_text()


def test_the_prometheus_that_is_tested_is_the_version_that_is_shipped():
    major, minor, patch = SERVICES["prometheus"]["image"].split(":v")[1].split(".")
    assert f"v0.{major}{minor}.{patch}\n" in (grafana.ROOT / "tests/stack/prometheus/go.mod").read_text()


def test_an_admins_edits_can_be_saved_and_outlast_the_container():
    assert yaml.safe_load((DEPLOY / "grafana/dashboards.yaml").read_text())["providers"][0]["allowUiUpdates"]
    assert "grafana:/var/lib/grafana" in SERVICES["grafana"]["volumes"]


def test_an_anonymous_visitor_cannot_edit():
    assert SERVICES["grafana"]["environment"]["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"
