"""A CSV file's separator and the place of its header, found from its first lines.

DuckDB's `sniff_csv` will not do: it takes a title padded with separators for the header, fails on mixed line ends,
and calls a file with one ragged row a single column, where the user needs the number of that line.
"""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from blr_dask.errors import BlrError
from blr_dask.sources.options import ReadOptions

_SEPARATORS = "\t;|,"  # of two that fit as well the earlier wins, since a comma may be a decimal mark
_HEAD_LINES = 200
_LONGEST_LINE = 2**21  # as in DuckDB
_MARK = "\x1f"
_NUMBER = re.compile(r"[-+]?[\d.,]*\d")
_VALUE = re.compile(r"[-+.]*\d[\d.,/: TZ+-]*|true|false|n/?a|nan|null", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    """How a file's text divides into rows of `width` cells.

    `escape` stands before a quotation mark inside a quoted cell. An `untidy` file has mixed line ends or
    lines of spaces.
    """

    separator: str
    skipped_lines: int
    width: int
    escape: str = '"'
    untidy: bool = False


@dataclass(frozen=True)
class _Record:
    lines_above: int
    cells: Sequence[str]


def find_dialect(path: Path, options: ReadOptions, escape: str, place: str) -> Dialect:
    """The dialect of a local copy, as far as `options` leave it open."""
    skipped = options.skip_rows or 0
    with io.TextIOWrapper(pa.input_stream(path), "utf-8-sig") as text:
        every_line = iter(lambda: text.readline(_LONGEST_LINE), "")
        lines = list(itertools.islice(every_line, skipped + _HEAD_LINES))
        has_mixed_ends = isinstance(text.newlines, tuple)
    if lines and "\0ustar" in lines[0]:
        raise BlrError(f"{place} is a tar archive. Unpack it, and name the folder or the file that you mean.")
    separators = [options.separator.replace(r"\t", "\t")] if options.separator else _SEPARATORS
    splits = {separator: _split(lines, separator, escape, skipped) for separator in separators}
    separator = max(splits, key=lambda each: _regularity(splits[each], is_default=each == ","))
    records = splits[separator]
    if not records:
        raise BlrError(f"{place} is empty. A CSV file needs a header and rows.")
    header = records[0] if options.skip_rows is not None else _find_header(records, place)
    # DuckDB refuses mixed line ends among the rows, but miscounts them in the lines that it skips.
    untidy = has_mixed_ends and header.lines_above > 0
    return Dialect(separator, header.lines_above, len(header.cells), escape=escape, untidy=untidy)


def _split(lines: Sequence[str], separator: str, escape: str, skipped: int) -> list[_Record]:
    """The records that are not empty or skipped. As in DuckDB, a quoted line end starts no new line."""
    reader = csv.reader(
        (line.replace(separator, _MARK) for line in lines),  # `csv` takes a separator of one character
        delimiter=_MARK,
        skipinitialspace=True,
        escapechar=None if escape == '"' else escape,
    )
    records = []
    with suppress(csv.Error):  # a very long cell: the records before it will do
        for lines_above, record in enumerate(reader):
            cells = [cell.strip() for cell in record]
            if any(cells) and lines_above >= skipped:
                records.append(_Record(lines_above, cells))
    is_cut = len(lines) == skipped + _HEAD_LINES and len(records) > 1  # perhaps inside the last record
    return records[:-1] if is_cut else records


def _width(records: Sequence[_Record]) -> int:
    """The usual number of cells in the last records, which are the least likely to be titles."""
    counts = Counter(len(record.cells) for record in records[-5:])
    return max(counts, key=lambda width: (counts[width], width), default=1)


def _regularity(records: Sequence[_Record], *, is_default: bool) -> tuple[int, int, bool]:
    """How many records a separator splits alike: in a run up to the last, and in all."""
    width = _width(records)
    fits = [max(2, width - 1) <= len(record.cells) <= width for record in records]
    run = len(list(itertools.takewhile(bool, reversed(fits))))
    return run, sum(fits), is_default and width == 1


def _find_header(records: Sequence[_Record], place: str) -> _Record:
    """The first record as wide as the table, unless that is a title padded with separators."""
    width = _width(records)
    rows = [record for record in records[-5:] if len(record.cells) == width]
    used = {number for row in rows for number, cell in enumerate(row.cells) if cell}
    # Rows may end in a separator that the header lacks.
    narrowest = max(max(used) + 1, width - 1, min(width, 2))
    wide = [record for record in records if narrowest <= len(record.cells) <= width]
    # pandas leaves the name of its index, in the first column, empty.
    named = next((each for each in wide if all(each.cells[number] for number in used - {0})), wide[0])
    is_above_values = any(_has_value(each) for each in wide if each.lines_above > named.lines_above)
    header = named if is_above_values and not _has_value(named) else wide[0]
    numbers = [cell for cell in header.cells if _NUMBER.fullmatch(cell)]
    if numbers and (header is not records[0] or len(numbers) == len(header.cells)):
        raise BlrError(
            f"The header of {place} seems to be line {header.lines_above + 1}, but that has the number "
            f"{numbers[0]}. Give the file a header, or set `read.skip_rows` to the number of lines above it, "
            "and `read.separator`."
        )
    return header


def _has_value(record: _Record) -> bool:
    return any(_VALUE.fullmatch(cell) for cell in record.cells)
