"""The dashboard as the command prints it, with its variables filled in as Grafana would."""

import contextlib
import io
import json
import re
from pathlib import Path

from tokenpace._cli.main import main

ROOT = Path(__file__).parents[2]
_WINDOWS = ("__range", "__interval", "__rate_interval")


def printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(list(arguments)) == 0
    return output.getvalue()


class Dashboard:
    def __init__(self, *flags):
        self.text = printed("dashboard", *flags)
        self.model = json.loads(self.text)
        self.panels = [panel for each in self.model["panels"] for panel in each.get("panels", [each])]
        self.targets = [target for panel in self.panels for target in panel["targets"]]
        self.variables = {variable["name"]: variable for variable in self.model["templating"]["list"]}

    def interpolate(self, text, window="5m", **chosen):
        def value(match):
            name = match[1] or match[2]
            if name in _WINDOWS:
                return window
            variable = self.variables[name]
            if name not in chosen:
                return variable.get("allValue") or variable["current"]["value"]
            # The values of a multiple choice are escaped for a regular expression, and again for the string round it.
            escaped = re.sub(r"[$^*{}\[\]+?.()|]", r"\\\\\g<0>", chosen[name])
            return escaped if variable.get("multi") else chosen[name]

        return re.sub(r"\$(?:\{(\w+)\}|(\w+))", value, text)

    def query(self, title, legend="", **choices):
        """Of the panel with this title, less the part that a variable decides, and the legend that begins so."""
        (panel,) = (panel for panel in self.panels if short_title(panel) == title)
        target = next(target for target in panel["targets"] if target["legendFormat"].startswith(legend))
        return self.interpolate(target["expr"], **choices)


def short_title(panel):
    return re.sub(r" \(?\$.*", "", panel["title"])
