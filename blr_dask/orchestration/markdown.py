"""Sections as the markdown of an artifact. Whatever comes from the user's data is shown as text."""

import base64
import re
from collections.abc import Iterator, Sequence

from blr_dask.locations import redact
from blr_dask.report.layout import Section, TextTable
from blr_dask.report.text import UNDEFINED

_PHONE_WIDTH = 46  # characters, where the padding of a cell counts as four
_DATE = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d")


def text(value: str) -> str:
    """The value with its ASCII punctuation behind backslashes, which both of Prefect's UIs render."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(value.split()))


def _prose(message: str) -> str:
    """A message as text, free of credentials. A long path in it may wrap, or it would overprint the side panel."""
    return text(
        re.sub(r"\S{60,}", lambda word: word[0].replace("/", "/\N{ZERO WIDTH SPACE}"), redact(message))
    )


def _cell(value: str) -> str:
    """A time is kept on one line."""
    if _DATE.fullmatch(value):
        return value.replace("-", "\N{NON-BREAKING HYPHEN}").replace(" ", "\N{NO-BREAK SPACE}")
    return text(value)


def _fits(cells: Sequence[Sequence[str]]) -> bool:
    return sum(max(map(len, column)) + 4 for column in zip(*cells, strict=True)) <= _PHONE_WIDTH


def _items(table: TextTable) -> Iterator[str]:
    """An item for each row, with the name of each figure that it has."""
    for key, *cells in table.rows:
        named = [
            f"{name} {cell}" for name, cell in zip(table.head[1:], cells, strict=True) if cell != UNDEFINED
        ]
        yield f"- **{_cell(key) or UNDEFINED}**: {text(', '.join(cells) if table.prose_columns else '; '.join(named))}"


def _table(table: TextTable) -> str:
    """Prefect cuts off a table that is too wide for the screen. So that is turned on its side, or made a list."""
    cells: Sequence[Sequence[str]] = [table.head, *table.rows]
    if not _fits(cells) and len(table.rows) == 1:
        cells = list(zip(*cells, strict=True))
    if _fits(cells):
        head, *rows = cells
        lines = [map(_cell, head), ["---"] * len(head), *(map(_cell, row) for row in rows)]
        body = [f"| {' | '.join(line)} |" for line in lines]
    else:
        body = [f"#### {text(table.head[0])}", *_items(table)]
    return "\n".join([*body, "", text(table.note)])


def _blocks(section: Section, heading: str) -> Iterator[str]:
    if section.title:
        yield f"{heading} {text(section.title)}"
    yield _prose(section.text)
    if section.location:  # in a block of its own, which scrolls if it is long and can be copied as it is
        yield f"    {' '.join(redact(section.location).splitlines())}"
    for warning in section.warnings:
        yield f"> **Warning:** {_prose(warning)}"
    if section.lead:
        yield _table(section.lead)
    yield from map(_prose, section.notes)
    for plot in section.plots:
        yield f"### {text(plot.title)}"
        yield f"![plot](data:image/png;base64,{base64.b64encode(plot.png()).decode()})"
        yield text(plot.caption)
    yield from map(_table, section.tables)


def rendered(sections: Sequence[Section]) -> str:
    """The sections as one page, whose title is that of the first."""
    blocks = (block for at, each in enumerate(sections) for block in _blocks(each, "###" if at else "##"))
    return "\n\n".join(filter(None, map(str.rstrip, blocks)))
