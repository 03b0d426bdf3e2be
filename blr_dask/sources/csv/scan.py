"""DuckDB's CSV reader: the file's dialect, and its cells as text."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import fsspec

from blr_dask.errors import BlrError
from blr_dask.locations import filesystem, is_url, redact
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.storage import first_line, reading, retried

USUAL_MISSING = (
    *("NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NAN", "-nan"),
    *("NULL", "null", "Null", "None", "\\N"),
)
MEMORY_BYTES = 2**27
# Left to the sniffer, quotes that first appear late in a file are missed, and rows that start with # vanish.
_FIXED = """quote='"', escape='"', comment='', hive_partitioning=false, buffer_size=4194304"""
_REMEDY = (
    "Every row needs as many fields as the header, and one kind of line ending. "
    "If they have, set `read.separator` or `read.skip_rows`."
)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def literals(texts: Sequence[str]) -> str:
    return ", ".join(map(literal, texts))


def _copy(location: str, encoding: str, folder: str) -> str:
    """A local file that DuckDB can read: UTF-8, and plain, gzip or zstd."""
    suffix = Path(redact(location)).suffix.lower()
    if encoding == "utf-8" and suffix not in (".bz2", ".xz", ".zip"):
        fs, path = filesystem(location)
        copy = f"{folder}/table{suffix if suffix in ('.gz', '.zst') else '.csv'}"
        if is_url(location):
            fs.get_file(path, copy)
        else:  # DuckDB would take brackets or a star in the name for a pattern
            Path(copy).symlink_to(location)
        return copy
    fs, path = filesystem(location)
    packing = fsspec.utils.infer_compression(f"table{suffix}")
    copy = f"{folder}/table.csv"
    with (
        fs.open(path, "rt", compression=packing, encoding=encoding) as text,
        Path(copy).open("w", encoding="utf-8") as out,
    ):
        shutil.copyfileobj(text, out)
    return copy


def _explained(error: Exception, place: str) -> BlrError:
    text = str(error)
    line = re.search(r"CSV Error on Line: (\d+)", text)
    where = f"Line {int(line[1]):,} of {place}" if line else place
    if isinstance(error, UnicodeError) or "unicode" in text.lower() or "utf-8 encoded" in text.lower():
        return BlrError(
            f"{where} is not in the encoding expected. Set `read.encoding`, as to cp1252 or utf-16."
        )
    if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text):
        return BlrError(f"{where} has {counts[2]} fields where the header has {counts[1]}. {_REMEDY}")
    if "unterminated quote" in text:
        return BlrError(f"{where} has a quotation mark that is not closed. Close it, or double it.")
    if "for the Header options" in text:
        return BlrError(f"{place} is empty. A CSV file needs a header and rows.")
    if "format specifier" in text:
        return BlrError(f"read.date_format: {first_line(error)}. Use strptime's codes, as in %d/%m/%Y.")
    cause = "its rows have no common form" if "when sniffing" in text else first_line(error)
    return BlrError(f"Cannot read {place} as CSV: {cause}. {_REMEDY}")


@contextmanager
def connected(location: str, encoding: str) -> Iterator[tuple[duckdb.DuckDBPyConnection, str]]:
    """A single-threaded connection of bounded memory, and the local path at which it finds the file."""
    with reading(location, "CSV"), tempfile.TemporaryDirectory(prefix="blr-csv-") as folder:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "threads": 1,
            "memory_limit": f"{8 * MEMORY_BYTES}B",
            "temp_directory": folder,
        }
        try:
            path = retried(location, _copy, location, encoding, folder)
            with duckdb.connect(config=settings) as connection:
                connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                yield connection, path
        except (duckdb.Error, UnicodeError) as error:
            raise _explained(error, redact(location)) from None


@dataclass(frozen=True)
class Dialect:
    separator: str
    skipped_lines: int
    width: int

    def cells(self, path: str, *, header: bool = True) -> str:
        """SQL for the rows, as text columns c0, c1 and so on. Only an unquoted empty cell is NULL."""
        columns = ", ".join(f"'c{number}': 'VARCHAR'" for number in range(self.width))
        return (
            f"read_csv({literal(path)}, auto_detect=false, header={header}, delim={literal(self.separator)}, "
            f"skip={self.skipped_lines}, columns={{{columns}}}, allow_quoted_nulls=false, {_FIXED})"
        )

    @property
    def filled(self) -> str:
        """SQL that is false for an empty row, such as a spreadsheet leaves."""
        return f"coalesce({', '.join(f'c{number}' for number in range(self.width))}) IS NOT NULL"


@dataclass(frozen=True)
class Sniffed:
    """What DuckDB makes of the first rows. `date_formats` has one entry a column, None but for dates."""

    dialect: Dialect
    header: tuple[str, ...]
    numeric: tuple[bool, ...]
    date_formats: tuple[str | None, ...]


def sniff(connection: duckdb.DuckDBPyConnection, path: str, options: ReadOptions) -> Sniffed:
    missing = dict.fromkeys(("", *(options.missing_values or USUAL_MISSING)))
    given = f", nullstr=[{literals(list(missing))}]"
    if options.separator:
        given += f", delim={literal(options.separator)}"
    if options.skip_rows is not None:
        # With the header's place known, a ragged row can wait for the full read, which names its line.
        given += f", skip={options.skip_rows}, ignore_errors=true"
    [(separator, skipped, columns, dates, times)] = connection.execute(
        "SELECT Delimiter, SkipRows, Columns, DateFormat, TimestampFormat "
        f"FROM sniff_csv({literal(path)}, header=true, {_FIXED}{given})"
    ).fetchall()
    dialect = Dialect(separator, skipped, len(columns))
    # Read as a row, because DuckDB would rename a repeated name.
    [header] = connection.execute(f"FROM {dialect.cells(path, header=False)} LIMIT 1").fetchall()
    types = [column["type"] for column in columns]
    return Sniffed(
        dialect,
        tuple((name or "").strip() or f"column{number}" for number, name in enumerate(header)),
        tuple(kind in ("BIGINT", "DOUBLE") for kind in types),
        tuple(dates if kind == "DATE" else times if kind.startswith("TIMESTAMP") else None for kind in types),
    )
