"""The page as its reader meets it: saved or live, in a real browser."""

import contextlib
from urllib.parse import urlencode

import httpx

from .call_logs import report
from .commands import PATIENCE, eventually, saved, watching
from .exports import export_of_lines

WIDE = {"width": 1360, "height": 900}


def send(watch, lines):
    """Gives `watch` these lines of a call log, as an app's exporter would."""
    headers = {"Content-Type": "application/x-protobuf"}
    for start in range(0, len(lines), 512):
        body = export_of_lines(lines[start : start + 512])
        httpx.post(
            f"{watch.url}/v1/traces", content=body, headers=headers, trust_env=False, timeout=PATIENCE
        ).raise_for_status()
    for _ in lines:
        watch.out.next()


@contextlib.contextmanager
def address(kind, folder, log, *flags):
    """Of the "saved" or the "live" page of a log."""
    if kind == "saved":
        file = folder / "report.html"
        file.write_text(report(log, *flags, "--format", "html").out, "utf-8")
        yield file.as_uri()
    else:
        with watching(*flags) as watch:
            send(watch, saved(log))
            yield f"{watch.url}/"


class Reader:
    def __init__(self, page, trouble):
        self.page, self.trouble = page, trouble
        self.details = page.get_by_role("dialog")

    def go(self, **view):
        """Follows a link to that view."""
        with self.redrawn():
            # The same address twice would not be drawn again.
            self.page.evaluate("view => { location.hash = `${view}&fresh=${Math.random()}` }", urlencode(view))

    @contextlib.contextmanager
    def redrawn(self):
        """Waits for what is done inside to change the address, and the page with it."""
        self.page.evaluate("() => { window.moved = false; onhashchange = () => { window.moved = true } }")
        yield
        self.until("() => window.moved")

    def until(self, condition):
        """Playwright's own wait uses `eval`, which the page's policy forbids."""
        eventually(lambda: self.page.evaluate(condition))

    def choose(self, title, option):
        with self.redrawn():
            self.page.get_by_label(title, exact=True).select_option(label=option)

    def find(self, text):
        self.page.get_by_label("Find").press_sequentially(text)

    def open(self, card, name):
        """Opens the details of the first call or session of that name in a card."""
        with self.redrawn():
            self.card(card).get_by_role("link", name=name, exact=True).first.click()

    def text(self, selector):
        return self.page.locator(selector).text_content()

    def title(self):
        return self.text("#details-title")

    def card(self, title):
        return self.page.locator(f'section[aria-label="{title}"]')

    def table(self, title):
        """Each row as a dict, by the headings. A heading that is only a percentile takes the name before it."""
        rows = self.card(title).locator("tr").evaluate_all(f"rows => rows.map(row => {_texts('row.cells')})")
        headings = rows.pop(0) if rows else []
        for at, heading in enumerate(headings):
            if heading[1:].isdigit() and " P" in headings[at - 1]:
                headings[at] = f"{headings[at - 1].rpartition(' ')[0]} {heading}"
        return [dict(zip(headings, row, strict=True)) for row in rows]

    def column(self, title, heading):
        return [row[heading] for row in self.table(title)]

    def terms(self):
        """All that the open details say, by term."""
        texts = self.details.locator("dt, dd").evaluate_all(f"cells => {_texts('cells')}")
        return dict(zip(texts[::2], texts[1::2], strict=True))

    def verdicts(self):
        """The lines of the banners."""
        return [line for banner in self.page.locator("#verdicts p").all_inner_texts() for line in banner.splitlines()]

    def traces(self, title):
        """What Plotly has drawn in that card."""
        plot = self.card(title).locator(".plot")
        plot.locator(".trace").first.wait_for(state="attached")
        return plot.evaluate("plot => plot.data.map(({name, mode, x, y}) => ({name, mode, x, y}))")


def _texts(cells):
    return f"[...{cells}].map(cell => cell.innerText.replace(/\\s+/g, ' ').trim())"


@contextlib.contextmanager
def reading(browser, url, **options):
    """Fails if the page logs an error, or asks for anything from elsewhere. `options` are the browser context's."""
    context = browser.new_context(**{"timezone_id": "Asia/Tokyo", "viewport": WIDE, **options})
    context.set_default_timeout(30_000)
    page, trouble, own = context.new_page(), [], (url.partition("#")[0], "data:")
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda request: request.url.startswith(own) or trouble.append(request.url))
    try:
        page.goto(url)
        page.locator(".card").first.wait_for()
        yield Reader(page, trouble)
        assert trouble == [], trouble
    finally:
        context.close()


def assert_says_what_report_does(reader, log, *flags):
    said, printed = reader.verdicts(), " ".join(report(log, *flags).out.split())
    assert said and [line for line in said if line not in printed] == []
