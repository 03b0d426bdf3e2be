"""The pieces of an artifact's markdown. Whatever comes from the user's data is shown as text."""

import base64
import re
from collections.abc import Iterable, Sequence

from blr_dask.locations import redact

MOST_ROWS = 200


def text(value: object) -> str:
    """The value with its ASCII punctuation behind backslashes, which both of Prefect's UIs render."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(str(value).split()))


def prose(message: str) -> str:
    """A message as text, free of credentials. A long path in it may wrap, or it would overprint the side panel."""
    return text(
        re.sub(r"\S{60,}", lambda word: word[0].replace("/", "/\N{ZERO WIDTH SPACE}"), redact(message))
    )


def place(lead: str, location: str) -> str:
    """A location in a block of its own, which scrolls if it is long and can be copied as it is."""
    return f"{lead}\n\n    {' '.join(redact(location).splitlines())}"


def number(value: float | None) -> str:
    """A figure to five digits, or whole with separators where that needs no exponent."""
    if value is None:
        return "undefined"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"


def _cell(value: object) -> str:
    return number(value) if value is None or isinstance(value, int | float) else text(value)


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """A table of the first rows."""
    body = list(rows)
    lines = [[*map(_cell, header)], ["---"] * len(header), *([*map(_cell, row)] for row in body[:MOST_ROWS])]
    shown = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"{shown}\n\nThe first {MOST_ROWS} of {len(body):,}." if len(body) > MOST_ROWS else shown


def image(title: str, png: bytes) -> str:
    """A titled plot, held in the page itself."""
    return f"### {text(title)}\n\n![plot](data:image/png;base64,{base64.b64encode(png).decode()})"


def page(lead: str, *parts: str, warnings: Sequence[str] = ()) -> str:
    """The parts as one page, with the warnings after its lead."""
    return "\n\n".join([lead, *(f"> **Warning:** {prose(each)}" for each in warnings), *parts])
