"""Any source as a Table."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import xarray as xr
from dask.base import is_dask_collection

from blr_dask.errors import BlrError
from blr_dask.sources.discovery import discover
from blr_dask.sources.duplicates import without_copies
from blr_dask.sources.formats import DataFile
from blr_dask.sources.grid.stored import open_group
from blr_dask.sources.memory.arrow import open_arrow
from blr_dask.sources.memory.dataset import open_dataset
from blr_dask.sources.memory.frame import open_dask_frame, open_frame
from blr_dask.sources.memory.records import is_records, open_records, with_dates
from blr_dask.sources.netcdf.file import netcdf_group
from blr_dask.sources.opened import OpenedFile, joined
from blr_dask.sources.options import DEFAULTS, ReadOptions
from blr_dask.sources.parquet.hive import text_keys
from blr_dask.sources.schema import NameMatcher
from blr_dask.sources.storage import concurrently
from blr_dask.sources.table import Request, Table
from blr_dask.sources.traits import Traits
from blr_dask.sources.zarr.store import zarr_group


def open_table(
    source: Any,
    request: Request,
    options: ReadOptions = DEFAULTS,
    anchor: Sequence[str] = (),
    known: Mapping[str, Traits] | None = None,
    *,
    every_row: bool = True,
) -> Table:
    """Open a path, glob, folder or URL, a list of those, or a table or dataset that a program holds.

    The dimensions of the `anchor` columns are the grid of rows. If the source has none of them, the
    requested columns decide. Requested columns are read as their `known` traits say, or are refused.
    Predicting needs `every_row`; fitting and evaluating leave out a file that is a copy of another.
    """
    known = known or {}
    opener = _Opener(request, options, anchor, known)
    entries = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(entry, str | os.PathLike) for entry in entries):
        return joined([opener.object(source)], request, anchor, known)
    found = discover(source)
    parts = opener.files(found)
    if not every_row and options.copies == "once":
        parts = without_copies(found, parts)
    return joined(parts, request, anchor, known)


class _Opener:
    """The opener of each kind of source, which gives columns the names in `read.rename`."""

    def __init__(
        self, request: Request, options: ReadOptions, anchor: Sequence[str], known: Mapping[str, Traits]
    ) -> None:
        self.request = request
        self.options = options
        self.anchor = anchor
        self.rename = options.rename or {}
        self.known = {old: known[new] for old, new in self.rename.items() if new in known} | dict(known)

    def object(self, source: Any) -> OpenedFile:
        if isinstance(source, xr.Dataset):
            names = NameMatcher(map(str, {*source.variables, *source.dims}), "the dataset")
            return open_dataset(source.rename(names.renamed(self.rename)), self.request, self.anchor)
        if is_records(source):
            return self._renamed(open_records(source, self.known))
        if isinstance(source, pd.DataFrame):
            return self._renamed(open_frame(with_dates(source, self.known)))
        if is_dask_collection(source) and hasattr(source, "columns"):
            return self._renamed(open_dask_frame(source))
        if opened := open_arrow(source, [*self.request.names, *self.anchor, *self.rename]):
            return self._renamed(opened)
        raise BlrError(
            f"A source cannot be a {type(source).__name__}. Give a path or URL, a list of them, a dict of "
            "columns, a list of dicts, an xarray.Dataset, a pandas, Dask or polars frame, or a pyarrow table "
            "or dataset of files."
        )

    def files(self, found: Sequence[DataFile]) -> list[OpenedFile]:
        as_text = text_keys(file.location for file in found)
        as_text |= {name for name, traits in self.known.items() if traits.kind == "text"}
        opened: dict[str, OpenedFile] = {}
        if csv := [file for file in found if file.format == "csv"]:
            from blr_dask.sources.csv.file import open_csv_files  # so that only CSV loads DuckDB

            parts = map(self._renamed, open_csv_files(csv, self.options, self.known, as_text))
            opened |= {file.location: part for file, part in zip(csv, parts, strict=True)}
        if parquet := [file for file in found if file.format == "parquet"]:
            from blr_dask.sources.parquet.file import open_parquet_files  # so that only Parquet loads it

            parts = map(self._renamed, open_parquet_files(parquet, as_text))
            opened |= {file.location: part for file, part in zip(parquet, parts, strict=True)}
        if grids := [file for file in found if file.location not in opened]:
            rest = concurrently(grids[0].location, self._grid, grids)
            opened |= {file.location: part for file, part in zip(grids, rest, strict=True)}
        return [opened[file.location] for file in found]

    def _grid(self, file: DataFile) -> OpenedFile:
        group = (netcdf_group if file.format == "netcdf" else zarr_group)(file.location, self.options)
        return open_group(group.renamed(self.rename), file.name, self.request, self.anchor)

    def _renamed(self, part: OpenedFile) -> OpenedFile:
        """A flat table, whose schema keeps the stored names for its readers."""
        if not self.rename:
            return part
        schema = part.file.schema
        new_names = schema.names.renamed(self.rename)
        return replace(
            part,
            file=replace(
                part.file, schema=replace(schema, stored_names={new: old for old, new in new_names.items()})
            ),
            sizes={new_names.get(dim, dim): size for dim, size in part.sizes.items()},
            row_coordinates=tuple(new_names.get(name, name) for name in part.row_coordinates),
        )
