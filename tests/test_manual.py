"""Holds the manual to the code: its links, its lists of names and its limits."""

import re
from pathlib import Path

import pytest

from tokenpace import _options
from tokenpace._core import catalog, names
from tokenpace._export import dimensions, outlets

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def text(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def prose(path):
    return re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def first_column(table):
    return [name for cell in re.findall(r"^\| (.*?) \|", table, re.MULTILINE) for name in re.findall("`(.*?)`", cell)]


def between(page, start, end):
    return text(page).partition(start)[2].partition(end)[0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    pages = [page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f"({page}" not in readme] == []


def test_every_option_is_listed():
    listed = first_column(between("reference/options.md", "| Option", "\n\n"))
    assert set(listed) == {name for name in _options.Options._fields if not name.startswith("run_")}
    assert f"{outlets.MOST_WAITING:,} lines" in text("reference/options.md")


def test_the_histograms_are_listed_as_default_or_not():
    default = first_column(between("reference/telemetry.md", "kept by default", "The option"))
    further = first_column(between("reference/telemetry.md", "can add these", "###"))
    assert (set(default), {*default, *further}) == (catalog.DEFAULT_HISTOGRAMS, set(catalog.HISTOGRAMS))


def test_the_limits_on_series():
    stated = re.findall(r"\d[\d,]*\d", between("reference/telemetry.md", "| What | Limit |", "\n\n"))
    assert [int(each.replace(",", "")) for each in stated] == [
        dimensions._MOST_VALUES,
        dimensions._MOST_PER_LABEL,
        dimensions._MOST_ROUTES,
        2 * dimensions._MOST_ROUTES,
        dimensions._MOST_LABELS,
        dimensions._MOST_COMBINATIONS,
        dimensions._MOST_COMBINATIONS + dimensions._MOST_FOLDED,
        dimensions._MOST_COMBINATIONS_WITH_ROUTE,
    ]


def test_the_reasons_for_a_dash_are_listed_in_their_order():
    assert first_column(text("guides/troubleshooting.md").partition("| Reason")[2]) == list(names.WITHHELD_REASONS)


def test_every_figure_is_explained():
    explained = text("reference/figures.md") + text("reference/api.md") + text("reference/telemetry.md")
    assert [key for key in catalog.FIGURES if f"{key.rpartition('.')[2]}`" not in explained] == []
