"""A table of plain text, and its forms for a terminal, for Markdown and for a spreadsheet. `page` has the HTML one."""

import re
import sys
from collections.abc import Collection, Sequence
from typing import NamedTuple

import rich.table
from rich.console import Console
from rich.text import Text

from .._export.rows import printable


class Table(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """The columns after these are aligned to the right."""
    caption: str = ""
    alarms: Collection[int] = ()
    """The rows that tell of a failure, by index. A page marks them; a cell of theirs should say so too."""

    def aligned(self) -> list[str]:
        """The headers and then each row. Nothing is cut or wrapped to fit: half a number is a wrong number."""
        grid = rich.table.Table.grid(padding=(0, 2))
        for index in range(len(self.headers)):
            grid.add_column(justify="left" if index < self.text_columns else "right", no_wrap=True)
        # With each column as one cell of many lines, rich is several times quicker on a long table.
        columns = zip(self.headers, *self.rows, strict=True)
        grid.add_row(*(Text("\n".join(map(printable, column))) for column in columns))
        lines = Console(width=sys.maxsize).render_lines(grid, pad=False)
        return ["".join(segment.text for segment in line).rstrip() for line in lines]

    def terminal(self) -> str:
        """With the title and the caption."""
        above = printable(". ".join(filter(None, (self.title, self.caption))))
        return "\n".join([above, *(f"  {line}" for line in self.aligned())])

    def markdown(self, level: int = 2) -> str:
        """With the title as a heading of that level, and the caption."""
        rule = [":--" if index < self.text_columns else "--:" for index in range(len(self.headers))]
        header, *rows = ([markdown_text(cell) for cell in row] for row in (self.headers, *self.rows))
        lines = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        title = f"{'#' * level} {markdown_text(self.title)}"
        return "\n\n".join(filter(None, [title, markdown_text(self.caption), lines]))


# Besides Markdown's own marks, what GitHub makes into mathematics, an emoji or a link.
_MARKS = re.compile(r"[\\`*_\[\]<>|~&$]|:(?=\S)|(?<=www)\.", re.IGNORECASE)


def markdown_text(text: str) -> str:
    escaped = _MARKS.sub(r"\\\g<0>", printable(text))
    # A backslash does not stop a mention or a reference to an issue. An invisible joiner does.
    return re.sub(r"[@#](?=\w)", r"\g<0>&#8288;", escaped)


# Where a comma is the decimal mark, a spreadsheet also starts a cell after each semicolon.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def csv_cell(value: object) -> object:
    """An apostrophe makes a spreadsheet take as text what it would run as a formula."""
    return _FORMULA.sub(r"\1'", printable(value)) if isinstance(value, str) else value
