"""Writes deploy/ and collector-config.yaml anew from the files of `tokenpace stack`: python deploy/update.py"""

import argparse
from pathlib import Path

from tokenpace._cli.monitoring import stack
from tokenpace._cli.monitoring.alerts.command import rules_from

DEPLOY = Path(__file__).parent


def contents() -> dict[Path, str]:
    """The default stack, but for the Collector's config, which stands at the top of the checkout."""
    parser = argparse.ArgumentParser()
    stack.configure(parser)
    files = stack.contents(rules_from(parser.parse_args([str(DEPLOY)])))
    files["../collector-config.yaml"] = files.pop("collector-config.yaml")
    files["compose.yaml"] = files["compose.yaml"].replace("./collector-config.yaml", "../collector-config.yaml")
    return {DEPLOY / name: text for name, text in files.items()}


if __name__ == "__main__":
    for path, text in contents().items():
        path.write_bytes(text.encode())
