"""What a file or a folder is, by its name, its first bytes or its contents."""

import posixpath
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

from blr_dask.errors import BlrError
from blr_dask.locations import redact
from blr_dask.sources.catalog import recall
from blr_dask.sources.parquet.hive import Constants
from blr_dask.sources.storage import read_range, version

Format = Literal["zarr", "parquet", "csv", "netcdf"]

ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
DELTA = "Delta"

_PACKED = r"(\.(gz|gzip|zst|zstd|bz2|xz|lz4|zip))?$"
_BY_NAME: dict[Format, str] = {
    "parquet": r"\.(parquet|parq|pq)$",
    "csv": rf"\.(csv|tsv){_PACKED}",
    "netcdf": r"\.(nc[34]?|cdf|netcdf)$",
}
_FOREIGN = r"\.(xlsx?|ods|h5|hdf5|jsonl?|ndjson|feather|arrow|orc|avro|npy|npz|pkl|zarr\.zip)$"
_MARKER = r"(_\$folder\$|\.(crc|md5|sha\d+|lock|done|ok))$|^(success|done)$"
_DOCUMENT = (
    r"^(readme|licen[cs]e|changelog|makefile|thumbs\.db)\b"
    r"|\.(md|rst|pdf|html?|png|jpe?g|svg|ya?ml|toml|ini|cfg|log|py|ipynb|r|sh|sql)$"
)
_SPARE_COPY = r"(~|\.(bak|backup|old|orig|tmp|temp|part|partial|inprogress|_copying_|crdownload|swp))$"
_TOOL_FOLDERS = ("_temporary", "_delta_log", "_change_data", "__MACOSX", "__pycache__")


@dataclass(frozen=True)
class DataFile:
    """A data file of a source, under its `name` there.

    A file of a Delta table sorts by its `rank`, and has `constants` for the columns that it may lack.
    """

    name: str
    location: str
    format: Format
    rank: str | None = None
    constants: Constants | None = None


def _matches(pattern: str, name: str) -> bool:
    return re.search(pattern, posixpath.basename(name), re.IGNORECASE) is not None


def is_marker(name: str) -> bool:
    """Whether a file only vouches for others, as a checksum or Hadoop's `year=2024_$folder$` does."""
    return _matches(_MARKER, name)


def is_document(name: str) -> bool:
    """Whether a file is by its name prose, code or a picture."""
    return _matches(_DOCUMENT, name) and not format_by_name(name)


def is_spare_copy(name: str) -> bool:
    """Whether a file is by its name a backup or half written."""
    return _matches(_SPARE_COPY, name)


def is_hidden(part: str) -> bool:
    """Whether a file or folder is one that Spark and Hive would pass over."""
    return part.startswith((".", "_")) and "=" not in part


def may_hide_data(part: str, *, is_folder: bool) -> bool:
    """Whether a hidden entry could be the user's rows, and not the bookkeeping of a tool."""
    if is_folder:
        return part.endswith(".zarr") or (part.startswith("_") and part not in _TOOL_FOLDERS)
    return format_by_name(part) is not None and not part.startswith("._")


def format_by_name(name: str) -> Format | None:
    """The format that a file's suffix promises."""
    return next((format for format, suffix in _BY_NAME.items() if _matches(suffix, name)), None)


def format_by_content(location: str) -> Literal["parquet", "netcdf", "empty", "other"]:
    """What a file's first bytes say."""

    def look() -> Literal["parquet", "netcdf", "empty", "other"]:
        head = read_range(location, 0, 8) if seen and seen[0] != 0 else b""
        if re.match(rb"PAR[1E][^ -~\t\r\n]", head):  # a header of text may start with PAR1 too
            return "parquet"
        if re.match(rb"CDF[\x01\x02\x05]|\x89HDF", head):
            return "netcdf"
        return "empty" if seen and not head else "other"

    seen = version(location)
    return recall(location, seen, "format", look)


def format_of_named(location: str) -> Format:
    """The format of a file that the user asked for. Whatever is not known to be otherwise is CSV."""
    name = redact(location)
    if format := format_by_name(name):
        return format
    content = format_by_content(location)
    if content == "parquet":
        return "parquet"
    if _matches(_FOREIGN, name):
        raise BlrError(
            f"{name} is not Zarr, Parquet, NetCDF or CSV. "
            "Convert it, or open it with xarray, pandas or pyarrow and pass that."
        )
    return "netcdf" if content == "netcdf" else "csv"


def table_format(names: Collection[str], names_in: Callable[[str], Collection[str]]) -> str | None:
    """The format of a folder whose log or catalog says which of its files count, if it is one."""
    if "_delta_log" in names:
        return DELTA
    if "metadata" in names and any(".metadata.json" in name for name in names_in("metadata")):
        return "Iceberg"
    if {".hoodie", ".hoodie_partition_metadata"}.intersection(names):
        return "Hudi"
    if {"snapshot", "manifest", "schema"}.issubset(names):
        return "Paimon"
    if "_versions" in names and "data" in names:
        return "Lance"
    if "_spark_metadata" in names:
        return "Spark Structured Streaming"
    if any(re.fullmatch(r"(base|delta|delete_delta)_\d{7}(_\d{7}(_\d+)?)?(_v\d+)?", name) for name in names):
        return "Hive ACID"
    if any(re.fullmatch(r"ducklake-[-\da-f]{36}(-delete)?\.parquet", name) for name in names):
        return "DuckLake"
    return None
