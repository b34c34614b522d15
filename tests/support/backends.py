"""The real servers on free loopback ports, started from a stack's files with only addresses and intervals changed."""

import contextlib
import functools
import json
import os
import re
import shutil
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import NamedTuple

import yaml
from support import grafana
from support.commands import environment, eventually, finish
from support.guides import code_in

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tokenpace/stack"
HOUR = "1h"
"""A window that holds all of the tests, however slow the machine."""
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def fetch(address, path, document=None, **form):
    request = urllib.request.Request(f"http://{address}{path}", urllib.parse.urlencode(form).encode() or None)
    if document:
        request.data = json.dumps(document).encode()
        request.add_header("Content-Type", "application/json")
    try:
        with _DIRECT.open(request, timeout=60) as reply:
            return reply.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            raise OSError(f"{error.code} from {path}: {error.read().decode()}") from None


def program(name):
    found = shutil.which(name, path=f"{CACHE}/bin{os.pathsep}{os.environ['PATH']}")
    assert found, f"{name} is missing: run tests/stack/install.sh"
    return found


def service(files, name):
    return yaml.safe_load((files / "compose.yaml").read_text())["services"][name]


class Server:
    def __init__(self, folder, command, address, ready, **variables):
        self._program = program(command[0])
        self._folder, self._arguments, self._variables = folder, command[1:], variables
        self.address, self._ready, self.log = address, ready, folder / f"{command[0]}.log"

    def start(self):
        with self.log.open("ab") as log:
            command, variables = [self._program, *self._arguments], environment(**self._variables)
            self.process = subprocess.Popen(command, cwd=self._folder, env=variables, stdout=log, stderr=log)
        try:
            eventually(self._answers)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with contextlib.suppress(OSError):
            fetch(self.address, self._ready)
            return True


class Jaeger(Server):
    def __init__(self, folder, files):
        self.otlp, ui = free_address(), free_address()
        command = "jaeger", f"--config={files}/jaeger.yaml"
        super().__init__(folder, command, ui, "/api/services", JAEGER_OTLP_ADDRESS=self.otlp, JAEGER_UI_ADDRESS=ui)

    def spans(self, path):
        with contextlib.suppress(OSError):  # A trace that has not arrived yet is a 404.
            return [span for trace in json.loads(fetch(self.address, path))["data"] for span in trace["spans"]]


class Collector(Server):
    def __init__(self, folder, files, jaeger, prometheus=None):
        """With a `prometheus` it pushes to that, as under the compose file. Without, it waits to be scraped."""
        self.grpc, self.http, metrics = free_address(), free_address(), free_address()
        variables = service(files, "collector")["environment"] if prometheus else {}
        variables |= {
            "COLLECTOR_GRPC_ADDRESS": self.grpc,
            "COLLECTOR_HTTP_ADDRESS": self.http,
            "COLLECTOR_METRICS_ADDRESS": metrics,
            "COLLECTOR_JAEGER_URL": f"http://{jaeger.otlp}",
        }
        if prometheus:
            url = variables["COLLECTOR_PROMETHEUS_URL"]
            variables["COLLECTOR_PROMETHEUS_URL"] = url.replace("prometheus:9090", prometheus.address)
        command = "collector", f"--config={files}/collector-config.yaml"
        super().__init__(folder, command, metrics, None, **variables)

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        return "Everything is ready" in self.log.read_text()

    def stop(self):
        super().stop()
        self.log.write_text("")


class Alertmanager(Server):
    def __init__(self, folder, files, webhook):
        config, address = yaml.safe_load((files / "alertmanager.yml").read_text()), free_address()
        config["route"]["group_interval"] = "2s"
        config["receivers"][0]["webhook_configs"] = [{"url": webhook.url}]
        (folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
        flags = "--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address="
        where = f"--web.listen-address={address}", f"--web.external-url=http://{address}"
        super().__init__(folder, ("prometheus-alertmanager", *flags, *where), address, "/-/ready")


class Prometheus(Server):
    def __init__(self, folder, files, alertmanager=None, rules=None, scrape=None, flags=()):
        """Prometheus 3.16 as the compose file starts it, or with a `scrape` config, Debian's 2.42."""
        config, address = yaml.safe_load((files / "prometheus.yml").read_text()), free_address()
        config["global"] = {"scrape_interval": "2s", "evaluation_interval": "10s"}
        targets = [alertmanager.address] if alertmanager else []
        config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = targets
        if scrape:
            config = {"global": config["global"], "alerting": config["alerting"], **scrape}
            command = ["prometheus", "--enable-feature=exemplar-storage"]
        else:
            shipped = service(files, "prometheus")["command"]
            command = ["prometheus3", *(flag for flag in shipped if not re.search(r"\.(file|path)=", flag))]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.rules = folder / "rules.yml"
        self.rules.write_text((files / "rules.yml").read_text() if rules is None else rules)
        where = "--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"
        super().__init__(folder, (*command, *where, *flags), address, "/-/ready")

    def api(self, path, **form):
        return json.loads(fetch(self.address, f"/api/v1/{path}", **form))["data"]

    def by(self, label, query):
        return {row["metric"].get(label): float(row["value"][1]) for row in self.api("query", query=query)["result"]}

    def total(self, query):
        return self.by(None, f"sum({query})").get(None)


def scraping(job, *targets):
    """The scrape config of that job in the guide, for these addresses."""
    config = yaml.safe_load(code_in("guides/back-ends.md", f"job_name: {job}", "yaml"))
    config["scrape_configs"][0]["static_configs"][0]["targets"] = targets
    return config


class Stack(NamedTuple):
    collector: Collector
    prometheus: Prometheus
    native: bool = True
    sdk: dict | None = None
    """Further variables for its apps."""

    def variables(self, service, **more):
        where = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{self.collector.http}", "OTEL_SERVICE_NAME": service}
        return {**where, **(self.sdk or {}), **more}

    def send(self, service, command, count, **variables):
        """Runs an app, and waits until Prometheus has its calls."""
        result = finish(*command, timeout=300, **self.variables(service, **variables))
        assert result.returncode == 0, result.stderr
        eventually(lambda: self.panel(service, "Calls") == count)

    def board(self, *flags):
        return _board(*["--native"] * self.native, *flags)

    def panel(self, service, title, legend="", by=None, window=HOUR, **choices):
        values = self.prometheus.by(by, self.board().query(title, legend, window=window, service=service, **choices))
        return values if by else values.get(None)

    def render(self, board, **choices):
        """What Grafana's own packages make of a dashboard and this Prometheus."""
        command = "node", grafana.ROOT / "tests/stack/grafana/render.cjs", self.prometheus.address
        result = finish(*command, HOUR, json.dumps(choices), stdin=board.text, NODE_PATH=CACHE / "node_modules")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)


@contextlib.contextmanager
def pushing(folder, files, jaeger, alertmanager=None, flags=()):
    """The Collector and Prometheus as the compose file joins them."""
    with (
        Prometheus(folder, files, alertmanager, flags=flags) as prometheus,
        Collector(folder, files, jaeger, prometheus) as collector,
    ):
        yield Stack(collector, prometheus)


_board = functools.cache(grafana.Dashboard)
