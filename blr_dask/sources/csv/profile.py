"""One pass over a CSV file that counts its rows and settles each column's type from all of its cells."""

import functools
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from blr_dask.errors import BlrError
from blr_dask.locations import redact
from blr_dask.sources.arrow import EXACT_INTEGERS
from blr_dask.sources.csv.scan import USUAL_MISSING, Dialect, connected, literal, literals, sniff
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.schema import EMPTY, FLOAT, Column
from blr_dask.sources.values import TEXT

_DATE = Column("date", np.dtype("M8[us]"))


@dataclass(frozen=True)
class Cells:
    """SQL for one column: its `text`, the same with every missing marker as NULL, and its `value`.

    In a text column, `value` is the reading that fits the most cells, and NULL in the others.
    """

    text: str
    present: str
    value: str


@dataclass(frozen=True)
class Profile:
    dialect: Dialect
    rows: int
    has_empty_rows: bool
    cells: Mapping[str, Cells]
    columns: Mapping[str, Column]
    refused: Mapping[str, str]
    ambiguous_dates: Mapping[str, str]


def _texts(number: int, options: ReadOptions) -> tuple[str, str]:
    """A text column keeps NA and its kin, which may be names, unless the job lists them."""

    def without(markers: tuple[str, ...]) -> str:
        return f"CASE WHEN t{number} NOT IN ({literals(('', *markers))}) THEN t{number} END"

    listed = options.missing_values
    return without(listed or ()), without(USUAL_MISSING if listed is None else listed)


def trimmed(dialect: Dialect, path: str, *, filtered: bool) -> str:
    """SQL for the rows, as columns t0, t1 and so on without surrounding spaces."""
    cells = ", ".join(
        f"CASE WHEN prefix(c{n}, ' ') OR suffix(c{n}, ' ') THEN trim(c{n}) ELSE c{n} END AS t{n}"
        for n in range(dialect.width)
    )
    where = f"WHERE {dialect.filled}" if filtered else ""
    return f"(SELECT {cells}, {dialect.filled} AS filled FROM {dialect.cells(path)} {where})"


def _date_formats(sniffed: str | None, options: ReadOptions) -> list[str]:
    """The sniffer takes the first order of day and month that fits, so the other must be tried too."""
    if options.date_format or not sniffed:
        return [options.date_format] if options.date_format else []
    if sniffed.startswith("%Y"):
        return [sniffed]
    return [sniffed, re.sub("%[dm]", lambda code: "%m" if code[0] == "%d" else "%d", sniffed)]


def _readings(cell: str, numeric: bool, formats: list[str], options: ReadOptions) -> dict[str, str]:
    """SQL for each way to read a cell, which is NULL where it does not fit. The first to fit all wins."""
    digits = f"translate({cell}, ',.', '.?')" if options.decimal == "," else cell
    readings = {
        f"format {each}": f"CASE WHEN year({date}) >= 100 THEN make_timestamp(epoch_us({date})) END"
        for each in formats
        for date in [f"try_strptime({cell}, {literal(each)})"]
    }
    readings["number"] = f"CASE WHEN NOT contains({cell}, '_') THEN try_cast({digits} AS DOUBLE) END"
    if not numeric:
        readings["boolean"] = f"CASE lower({cell}) WHEN 'true' THEN true WHEN 'false' THEN false END"
        readings["iso"] = (
            f"CASE WHEN regexp_matches({cell}, '^[0-9]{{4}}[-/]') "
            f"THEN make_timestamp(epoch_us(try_cast({cell} AS TIMESTAMPTZ))) END"
        )
    return readings


def _counts(cell: str, readings: Mapping[str, str]) -> dict[str, str]:
    """SQL for what is counted: cells that are not NULL."""
    round_trip = f"try_cast({cell} AS BIGINT)::VARCHAR"  # the cast alone would round 0.5
    is_whole = f"strlen({cell}) > 15 AND regexp_full_match({cell}, '[-+]?[0-9]+')"
    return {
        **readings,
        "present": cell,
        "integer": f"CASE WHEN contains({cell}, '.') THEN NULL WHEN {round_trip} = {cell} THEN 1 END",
        "padded": f"CASE WHEN {cell} >= '00' AND {cell} < '0:' THEN 1 END",
        "wide": f"CASE WHEN {is_whole} AND abs({readings['number']}) >= {EXACT_INTEGERS} THEN 1 END",
    }


def _typed(cell: str, readings: Mapping[str, str], found: Mapping[str, int], rows: int) -> tuple[Column, str]:
    best = max(readings, key=lambda name: (found[name], bool(found[name]) or name == "number"))
    gaps = found["present"] < rows
    if not found["present"]:
        return EMPTY, readings["number"]
    if found[best] < found["present"] or (best == "number" and found["padded"]):
        return Column("text", TEXT), readings[best]
    if best == "boolean":
        return Column("boolean", FLOAT if gaps else np.dtype(bool)), readings[best]
    if best != "number":
        return _DATE, readings[best]
    if found["integer"] < found["present"]:
        return Column("number", TEXT if found["wide"] else FLOAT, bool(found["wide"])), readings[best]
    column = Column.of(np.dtype(np.int64), gaps=gaps, wide=bool(found["wide"]))
    assert column is not None
    return column, f"try_cast({cell} AS BIGINT)"


def _check_header(header: tuple[str, ...], dialect: Dialect, place: str, options: ReadOptions) -> None:
    numbers = [name for name in header if re.fullmatch(r"[-+]?[\d.,]*\d", name)]
    if options.skip_rows is None and numbers and (dialect.skipped_lines or len(numbers) == len(header)):
        raise BlrError(
            f"The header of {place} seems to be line {dialect.skipped_lines + 1}, but that has the number "
            f"{numbers[0]}. Give the file a header, or set `read.skip_rows` to the number of lines above it, "
            "and `read.separator`."
        )


@functools.lru_cache(maxsize=4096)
def profile(location: str, version: Any, options: ReadOptions) -> Profile:
    """Remembered per `version` of the file, since a job opens its source more than once."""
    with connected(location, options.encoding) as (connection, path):
        sniffed = sniff(connection, path, options)
        _check_header(sniffed.header, sniffed.dialect, redact(location), options)
        texts = [_texts(number, options) for number in range(sniffed.dialect.width)]
        formats = [_date_formats(each, options) for each in sniffed.date_formats]
        readings = [
            _readings(cell, numeric, own, options)
            for (_, cell), numeric, own in zip(texts, sniffed.numeric, formats, strict=True)
        ]
        counts = [_counts(cell, own) for (_, cell), own in zip(texts, readings, strict=True)]
        listed = ", ".join(f"count({sql})" for own in counts for sql in own.values())
        source = trimmed(sniffed.dialect, path, filtered=False)
        [(lines, rows, *figures)] = connection.execute(
            f"SELECT count(*), count(nullif(filled, false)), {listed} FROM {source}"
        ).fetchall()
    remaining, repeats = iter(figures), Counter(sniffed.header)
    cells, columns, ambiguous = {}, {}, {}
    for name, (text, cell), own, counted, tried in zip(
        sniffed.header, texts, readings, counts, formats, strict=True
    ):
        found = {key: next(remaining) for key in counted}
        columns[name], value = _typed(cell, own, found, rows)
        cells[name] = Cells(text, cell, value)
        fitting = [each for each in tried if found[f"format {each}"] == found["present"] > 0]
        if not options.date_format and (len(fitting) > 1 or any("%y" in each for each in fitting)):
            # As text it can still be a level or be kept; only its meaning as a date is in doubt.
            columns[name], ambiguous[name] = Column("text", TEXT), " or ".join(fitting)
    refused = {
        name: "appears more than once. Give each column its own name."
        for name in repeats
        if repeats[name] > 1
    }
    columns = {name: column for name, column in columns.items() if name not in refused}
    return Profile(sniffed.dialect, rows, lines > rows, cells, columns, refused, ambiguous)
