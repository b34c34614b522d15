"""What all pages share: one HTML file that works offline, banners and tables. Functions take text and give HTML."""

import base64
import hashlib
import html
import json
from collections.abc import Sequence
from importlib import resources

from plotly.offline import get_plotlyjs

from ..._export.rows import printable
from ..table import Table

COLOURS = ("#2f7fd0", "#e69f00", "#009e73", "#cc79a7", "#8668dd", "#56b4e9", "#d55e00", "#858c97")
"""Mostly Okabe and Ito's, which colour-blind readers can tell apart."""
TONES = {True: "good", False: "bad", None: "plain"}
"""The class of a verdict that passed, that failed, or that could not be reached."""
_MOST_ROWS = 200


def text(value: object) -> str:
    return html.escape(printable(value))


def data(encoded: str, kind: str) -> str:
    """JSON for a script to find by its class, `kind`. With no "<" in it, no value can end the element."""
    escaped = encoded.replace("<", "\\u003c")
    return f'<script type="application/json" class="{kind}">{escaped}</script>'


def paragraph(sentence: str) -> str:
    return f"<p>{text(sentence)}</p>"


def verdict(sentence: str, passed: bool | None) -> str:
    """A banner: green, red, or plain for None."""
    return f'<p class="verdict {TONES[passed]}">{text(sentence)}</p>'


def section(shown: Table) -> str:
    """The table as a card, under its title and caption. A very long one is cut, but keeps its alarms and last row."""

    def line(tag: str, cells: Sequence[str]) -> str:
        opening = (f"<{tag}>" if index < shown.text_columns else f'<{tag} class="n">' for index in range(len(cells)))
        return "".join(f"{start}{text(cell)}</{tag}>" for start, cell in zip(opening, cells, strict=True))

    alarms, total = set(shown.alarms), len(shown.rows)
    kept = [index for index in range(total) if index < _MOST_ROWS or index in alarms or index == total - 1]
    caption = shown.caption
    if len(kept) < total:
        caption += f" {total - len(kept):,} rows with no failure are left out; the other formats have them all."
    rows = (('<tr class="bad">' if at in alarms else "<tr>") + f"{line('td', shown.rows[at])}</tr>" for at in kept)
    return (
        f'<section class="card" aria-label="{text(shown.title)}">'
        f"<header><h3>{text(shown.title)}</h3>{paragraph(caption)}</header>"
        f'<div class="table" tabindex="0"><table><thead><tr>{line("th", shown.headers)}</tr></thead>'
        f"<tbody>{''.join(rows)}</tbody></table></div></section>"
    )


def render(title: str, body: str, name: str, *, live: bool = False) -> str:
    """`body` is HTML. The page runs `name`.js, and is styled by page.css and `name`.css. Save it as UTF-8.

    Only a `live` page may use the network, and only to reach the server that it came from.
    """
    folder = resources.files(__package__)
    style = "".join((folder / file).read_text("utf-8") for file in ("page.css", f"{name}.css"))
    # An import map lets modules import each other inside one file, with no bundler.
    modules = {
        f"tokenpace/{file.name}": f"data:text/javascript;base64,{base64.b64encode(file.read_bytes()).decode()}"
        for file in folder.iterdir()
        if file.name.endswith(".js")
    }
    # The policy forbids all scripts but ours. No text in the body can hold the body's own hash.
    nonce = hashlib.sha256(body.encode()).hexdigest()
    policy = f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data: blob:"
    policy += "; base-uri 'none'; form-action 'none'" + "; connect-src 'self'" * live
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{text(title)}</title>
<style>{style}</style>
<script type="importmap" nonce="{nonce}">{json.dumps({"imports": modules})}</script>
</head>
<body data-colours="{" ".join(COLOURS)}">
{body}
<script type="text/plain" id="plotly" nonce="{nonce}">{get_plotlyjs()}</script>
<script type="module" nonce="{nonce}">import "tokenpace/{name}.js";</script>
</body>
</html>
"""
