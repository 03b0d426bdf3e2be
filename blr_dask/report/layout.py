"""The form in which results are shown. The terminal, the HTML page and Prefect's markdown each render it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from blr_dask.report.canvas import Plot


@dataclass(frozen=True)
class TextTable:
    """Rows of text, each named by its first cell.

    Cells are aligned as numbers, but for those of the `prose_columns`. The page draws `bars` behind the second.
    """

    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    note: str = ""
    bars: Sequence[float] = ()
    prose_columns: Sequence[int] = ()


@dataclass(frozen=True, kw_only=True)
class Section:
    """A part of a result, shown in the order of these fields. On the page, `tables` fold and `lead` does not."""

    title: str = ""
    text: str = ""
    location: str = ""  # a path or URL that the text introduces
    warnings: Sequence[str] = ()
    lead: TextTable | None = None
    notes: Sequence[str] = ()
    plots: Sequence["Plot"] = ()
    tables: Sequence[TextTable] = ()
