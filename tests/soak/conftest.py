import os

import pytest


@pytest.fixture
def say(request, capsys):
    """Prints a measured result, whether or not the test goes on to pass."""

    def say(result):
        with capsys.disabled():
            print(f"\n{request.node.name}: {result} [load {os.getloadavg()[0]:.1f}]")

    return say
