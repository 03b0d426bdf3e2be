"""Any source as a Table."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import xarray as xr
from dask.base import is_dask_collection

from blr_dask.errors import BlrError
from blr_dask.sources.catalog import recall
from blr_dask.sources.discovery import discover
from blr_dask.sources.formats import Found
from blr_dask.sources.grid.stored import open_group
from blr_dask.sources.memory.arrow import open_arrow
from blr_dask.sources.memory.dataset import open_dataset
from blr_dask.sources.memory.frame import open_dask_frame, open_frame
from blr_dask.sources.netcdf.file import netcdf_group
from blr_dask.sources.opened import Opened, joined
from blr_dask.sources.options import DEFAULTS, ReadOptions
from blr_dask.sources.storage import each, reading, version
from blr_dask.sources.table import Request, Table
from blr_dask.sources.traits import Traits
from blr_dask.sources.zarr.store import zarr_group


def open_table(
    source: Any,
    request: Request,
    options: ReadOptions = DEFAULTS,
    anchor: Sequence[str] = (),
    known: Mapping[str, Traits] | None = None,
) -> Table:
    """Open a path, glob, folder or URL, a list of those, or a table or dataset that a program holds.

    The dimensions of the `anchor` columns are the grid of rows. If the source has none of them, the
    requested columns decide. Requested columns are read as their `known` traits say, or are refused.
    """
    known = known or {}
    entries = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(entry, str | os.PathLike) for entry in entries):
        return joined([_open_object(source, request, anchor)], request, anchor, known)
    found = discover(source)
    parts = each(found[0].location, lambda file: _open_file(file, request, options, anchor, known), found)
    return joined(list(parts), request, anchor, known)


def _open_object(source: Any, request: Request, anchor: Sequence[str]) -> Opened:
    if isinstance(source, xr.Dataset):
        return open_dataset(source, request, anchor)
    if isinstance(source, pd.DataFrame):
        return open_frame(source)
    if is_dask_collection(source) and hasattr(source, "columns"):
        return open_dask_frame(source)
    if opened := open_arrow(source, [*request.names, *anchor]):
        return opened
    raise BlrError(
        f"A source cannot be a {type(source).__name__}. Give a path or URL, a list of them, an "
        "xarray.Dataset, a pandas, Dask or polars frame, or a pyarrow table or dataset of files."
    )


def _open_file(
    file: Found, request: Request, options: ReadOptions, anchor: Sequence[str], known: Mapping[str, Traits]
) -> Opened:
    # Imported here so that a worker loads DuckDB or the Parquet reader only if it needs them.
    if file.format == "parquet":
        from blr_dask.sources.parquet.file import open_parquet

        return open_parquet(file, as_text=[name for name, traits in known.items() if traits.kind == "text"])
    if file.format == "csv":
        from blr_dask.sources.csv.file import describe_csv, open_csv

        with reading(file.location, "CSV"):
            seen = version(file.location)
        scan = recall(file.location, seen, "csv", lambda: describe_csv(file.location, options), options)
        return open_csv(file.name, file.location, options, known, scan)
    group = (netcdf_group if file.format == "netcdf" else zarr_group)(file.location, options)
    return open_group(group, file.name, request, anchor)
