import contextlib
import functools
import shutil

import pytest
from support.pages import address, reading

PROGRAMS = {"chromium": ("chromium", "chromium-browser", "google-chrome"), "firefox": ("firefox-esr", "firefox")}


@pytest.fixture(scope="session")
def launch():
    """Starts a browser that is installed, once. Playwright drives an ordinary Firefox over WebDriver BiDi."""
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright, contextlib.ExitStack() as stack:

        @functools.cache
        def launch(name):
            path = next(filter(None, map(shutil.which, PROGRAMS[name])), None)
            if path is None:
                pytest.skip(f"no {name} on PATH")
            channel = "moz-firefox" if name == "firefox" else None
            browser = getattr(playwright, name).launch(executable_path=path, channel=channel)
            stack.callback(browser.close)
            try:
                browser.new_context().close()
            except api.Error as error:
                if "unknown command" not in error.message:
                    raise
                pytest.skip(f"this Playwright needs a newer {name}")
            return browser

        yield launch


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request, launch):
    return launch(request.param)


@pytest.fixture(scope="module")
def chromium(launch):
    """For what does not depend on the browser, and what only this one can be told to do."""
    return launch("chromium")


@pytest.fixture(scope="module", params=["saved", "live"])
def kind(request):
    return request.param


@pytest.fixture
def show(chromium, tmp_path):
    """Opens the page of a log. A `tab` without plots opens much sooner."""
    with contextlib.ExitStack() as stack:

        def show(kind, log, *flags, tab=None):
            url = stack.enter_context(address(kind, tmp_path, log, *flags))
            return stack.enter_context(reading(chromium, f"{url}#tab={tab}" if tab else url))

        yield show
