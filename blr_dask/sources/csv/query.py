"""DuckDB's CSV reader: a connection, SQL for a file's cells as text, and its errors in plain words."""

import functools
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from blr_dask.errors import BlrError
from blr_dask.locations import redact
from blr_dask.sources.csv.dialect import Dialect
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.storage import first_line, reading

USUAL_MISSING = (
    *("NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NAN", "-nan"),
    *("NULL", "null", "Null", "None", "NaT", "\\N"),
    # A spreadsheet's errors.
    *("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"),
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOMBRE!", "#¡DIV/0!", "#¡VALOR!"),
)
MEMORY_BYTES = 2**27
_CONNECTING = threading.Lock()
_REMEDY = (
    "Every row needs as many fields as the header. If the rows look right, set `read.separator` or "
    "`read.skip_rows`."
)


def literal(text: str) -> str:
    """SQL for a piece of text."""
    return "'" + text.replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    """SQL for the items of a list of texts."""
    return ", ".join(map(literal, texts))


def connect() -> duckdb.DuckDBPyConnection:
    """A connection that works in the calling thread alone. Close it after use."""
    with _CONNECTING:
        return _database().cursor().execute("SET enable_progress_bar = false")


@functools.cache
def _database() -> duckdb.DuckDBPyConnection:
    """One for the process, since making it takes longer than reading a small file."""
    settings: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "threads": 1,
        "temp_directory": "",
    }
    database = duckdb.connect(config=settings)
    # Optimizing takes minutes for hundreds of columns, and these queries leave it only one thing to do.
    [(others,)] = database.execute(
        "SELECT string_agg(name) FROM duckdb_optimizers() WHERE name <> 'unused_columns'"
    ).fetchall()
    database.execute(f"SET GLOBAL disabled_optimizers = {literal(others)}; SET GLOBAL TimeZone = 'UTC'")
    return database


def cells_sql(dialect: Dialect, path: Path, *, header: bool = True) -> str:
    """The rows, as text columns c0, c1 and so on. Only an unquoted empty cell is NULL."""
    columns = ", ".join(f"'c{number}': 'VARCHAR'" for number in range(dialect.width))
    return (
        f"read_csv({literal(str(path))}, auto_detect=false, header={header}, columns={{{columns}}}, "
        f"delim={literal(dialect.separator)}, skip={dialect.skipped_lines}, escape={literal(dialect.escape)}, "
        """quote='"', comment='', allow_quoted_nulls=false, hive_partitioning=false, buffer_size=4194304)"""
    )


def filled_sql(dialect: Dialect) -> str:
    """False for a row of nothing but separators and spaces, such as a spreadsheet leaves."""
    cells = ", ".join(f"c{number}" for number in range(dialect.width))
    return (
        f"CASE WHEN c0 >= '!' THEN true WHEN coalesce({cells}) IS NULL THEN false "
        f"ELSE NOT regexp_full_match(concat({cells}), '\\s+') END"
    )


def trimmed_sql(cell: str) -> str:
    """The cell without surrounding spaces. Testing for them first is faster than trimming every cell."""
    return f"CASE WHEN prefix({cell}, ' ') OR suffix({cell}, ' ') THEN trim({cell}) ELSE {cell} END"


def present_sql(cell: str, options: ReadOptions, *, as_text: bool = False) -> str:
    """The cell, or NULL if it is missing. Text keeps NA and its kin, which may be names, unless listed."""
    markers = options.missing_values
    if markers is None:
        markers = () if as_text else USUAL_MISSING
    longest = max((len(marker.encode()) for marker in markers), default=0)
    is_kept = f"strlen({cell}) > {longest} OR {cell} NOT IN ({literals(('', *markers))})"
    return f"CASE WHEN {is_kept} THEN {cell} END"


@contextmanager
def explaining(location: str) -> Iterator[None]:
    """Turn any failure to read the file into one message."""
    with reading(location, "CSV"):
        try:
            yield
        except (duckdb.Error, UnicodeError) as error:
            raise _explain(error, redact(location)) from None


def _explain(error: Exception, place: str) -> BlrError:
    text = str(error)
    line = re.search(r"CSV Error on Line: (\d+)", text)
    where = f"Line {int(line[1]):,} of {place}" if line else place
    if isinstance(error, UnicodeError) or "Invalid unicode" in text:
        return BlrError(
            f"{where} is not in the encoding expected. Set `read.encoding`, as to cp1252 or utf-16."
        )
    if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text):
        return BlrError(f"{where} has {counts[2]} fields where the header has {counts[1]}. {_REMEDY}")
    if "unterminated quote" in text:
        return BlrError(f"{where} has a quotation mark that is not closed. Close it, or double it.")
    if "format specifier" in text:
        return BlrError(f"read.date_format: {first_line(error)}. Use strptime's codes, as in %d/%m/%Y.")
    return BlrError(f"Cannot read {place} as CSV: {first_line(error)}. {_REMEDY}")
