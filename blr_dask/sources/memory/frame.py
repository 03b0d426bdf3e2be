"""A pandas or a Dask data frame."""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed

from blr_dask.arrays.block import Block, Integers
from blr_dask.sources.arrow import column_of_array, values_of_array
from blr_dask.sources.column_types import EMPTY, REPEATED, UNREADABLE, Column, common
from blr_dask.sources.grid.layout import ROW
from blr_dask.sources.memory.graphs import TaskGraph
from blr_dask.sources.opened import OpenedFile
from blr_dask.sources.schema import BLOCK_ROWS, ColumnSelection, Schema
from blr_dask.sources.table import File, PiecedFile, Request, memory_location
from blr_dask.sources.values import TEXT, Values

_PLACE = "the data frame"


def _plain(array: Any) -> Any:
    """A NumPy array where that holds the values as they are, and else an Arrow one."""
    if isinstance(array.dtype, pd.SparseDtype):
        array = array.to_dense()
    elif isinstance(array.dtype, pd.CategoricalDtype) and array.categories.inferred_type == "interval":
        array = array.rename_categories(str)
    if isinstance(array.dtype, np.dtype) or type(array) is pd.arrays.NumpyExtensionArray:
        array = np.asarray(array)
        if array.dtype.kind != "O":
            return array
    try:
        converted = pa.array(array, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):  # odd objects, which count as text
        return np.asarray(array, object)
    return converted.combine_chunks() if isinstance(converted, pa.ChunkedArray) else converted


def column_of(array: Any) -> Column | None:
    """The column for a NumPy or pandas array."""
    plain = _plain(array)
    if isinstance(plain, np.ndarray) and plain.dtype != np.int64:
        return Column.of(plain.dtype)
    return column_of_array(pa.array(plain) if isinstance(plain, np.ndarray) else plain)


def values_of(array: Any) -> Values:
    """The values of a NumPy or pandas array."""
    plain = _plain(array)
    return plain if isinstance(plain, np.ndarray) else values_of_array(plain)


def _index_names(frame: pd.DataFrame) -> dict[str, int]:
    """The index's levels by the names they take as columns. A level that a column repeats is left out."""
    index = frame.index
    unnamed = [ROW] if index.nlevels == 1 else [f"level_{level}" for level in range(index.nlevels)]
    names = [
        default if name is None else str(name) for name, default in zip(index.names, unnamed, strict=True)
    ]
    taken = set(map(str, frame.columns))
    if index.names == [None] and ROW in taken:
        names = ["index"]
    return {name: level for level, name in enumerate(names) if name not in taken}


def _arrays(frame: pd.DataFrame, only: Collection[str] | None = None) -> dict[str, Any]:
    arrays = {
        str(name): frame.iloc[:, position].array
        for position, name in enumerate(frame.columns)
        if only is None or str(name) in only
    }
    for name, level in _index_names(frame).items():
        if only is None or name in only:
            arrays[name] = frame.index.get_level_values(level).array
    return arrays


@dataclass(frozen=True)
class FrameProfile:
    """What is known of a frame or a partition. `counts_from` is set if its index merely numbers the rows."""

    rows: int
    columns: Mapping[str, Column | None]
    counts_from: int | None

    @staticmethod
    def of(frame: pd.DataFrame) -> "FrameProfile":
        """The profile of a pandas frame."""
        index = frame.index
        columns = {name: column_of(array) for name, array in _arrays(frame).items()}
        first = int(index[0]) if len(index) and index.dtype.kind == "i" else 0
        counts = not len(index) or index.equals(pd.RangeIndex(first, first + len(index)))
        return FrameProfile(len(frame), columns, first if counts else None)


def _schema(example: pd.DataFrame, profiles: Sequence[FrameProfile]) -> tuple[Schema, tuple[str, ...]]:
    """The columns, and the names of those among them that come from the index."""
    filled = [profile for profile in profiles if profile.rows] or profiles
    index = tuple(_index_names(example))
    starts = itertools.accumulate((profile.rows for profile in filled), initial=0)
    counts = all(profile.counts_from in (0, start) for profile, start in zip(filled, starts, strict=False))
    has_index = not counts or example.index.names != [None]
    schema = _schema_of_parts([*map(str, example.columns), *(index if has_index else ())], filled)
    return schema, tuple(name for name in index if name in schema.columns)


def _schema_of_parts(names: Sequence[str], profiles: Sequence[FrameProfile]) -> Schema:
    columns = {}
    refused = {}
    for name, count in Counter(names).items():
        parts = [profile.columns.get(name, EMPTY) for profile in profiles]
        if count > 1:
            refused[name] = REPEATED
        elif None in parts:
            refused[name] = UNREADABLE
        else:
            columns[name] = common([part for part in parts if part]) or Column("text", TEXT)
    return Schema(_PLACE, columns, refused)


@dataclass(frozen=True)
class FrameReader:
    """A `Reader` of runs of rows. Each of `parts` has its length, and pandas arrays by stored name."""

    selection: ColumnSelection
    start: int
    parts: Sequence[tuple[int, Mapping[str, Any]]]

    def blocks(self) -> Iterator[Block]:
        start = self.start
        for rows, arrays in self.parts:
            for first in range(0, rows, BLOCK_ROWS):
                values = {
                    name: values_of(array[first : first + BLOCK_ROWS]) for name, array in arrays.items()
                }
                yield self.selection.block(values, start + first, min(BLOCK_ROWS, rows - first))
            start += rows

    def fingerprint(self) -> None:
        return


def _reader(
    selection: ColumnSelection, start: int, spans: Sequence[slice], frames: list[pd.DataFrame]
) -> FrameReader:
    parts = [frame.iloc[span] for frame, span in zip(frames, spans, strict=True)]
    return FrameReader(selection, start, [(len(part), _arrays(part, selection.columns)) for part in parts])


@dataclass(frozen=True)
class ArraysFile:
    """A `File` of NumPy or pandas `arrays` in memory, by their names."""

    location: str
    schema: Schema
    rows: int
    arrays: Mapping[str, Any]
    name: str = ""
    seekable: bool = True

    def cuts(self, request: Request) -> Integers:
        return np.empty(0, np.int64)

    def read_bytes(self, request: Request) -> int:
        return self.schema.select(request).row_bytes * min(self.rows, BLOCK_ROWS)

    def snapshot(self, request: Request) -> "ArraysFile":
        """The file with its own copy of the requested columns."""
        columns = self.schema.select(request).columns
        return replace(self, arrays={name: self.arrays[name].copy() for name in columns})

    def reader(self, request: Request, start: int, stop: int) -> FrameReader:
        selection = self.schema.select(request)
        arrays = {name: self.arrays[name][start:stop] for name in selection.columns}
        return FrameReader(selection, start, [(stop - start, arrays)])


@dataclass(frozen=True)
class DaskFrameFile(PiecedFile):
    """A `File` of a Dask frame, whose partitions have these `keys` in the `graph`."""

    location: str
    schema: Schema
    keys: Sequence[Any]
    graph: TaskGraph
    partition_bytes: int
    name: str = ""
    seekable: bool = True

    def read_bytes(self, request: Request) -> int:
        return self.partition_bytes + self.schema.select(request).row_bytes * min(self.rows, BLOCK_ROWS)

    def reader(self, request: Request, start: int, stop: int) -> Delayed:
        met = self.pieces_met(start, stop)
        origins = self.edges[met.start : met.stop].tolist()
        spans = [slice(max(0, start - origin), stop - origin) for origin in origins]
        keys = [self.keys[part] for part in met]
        return self.graph.apply(functools.partial(_reader, self.schema.select(request), start, spans), keys)


def _opened(file: File, example: pd.DataFrame, coordinates: tuple[str, ...]) -> OpenedFile:
    named_by_index = example.index.nlevels == 1 and coordinates and example.index.name is not None
    return OpenedFile(file, {coordinates[0] if named_by_index else ROW: file.rows}, coordinates)


def open_frame(frame: pd.DataFrame) -> OpenedFile:
    """A pandas frame, which is not copied."""
    schema, coordinates = _schema(frame, [FrameProfile.of(frame)])
    file = ArraysFile(memory_location(), schema, len(frame), _arrays(frame, schema.columns))
    return _opened(file, frame, coordinates)


def open_arrays(arrays: Mapping[str, Any], names: Sequence[str]) -> OpenedFile:
    """Arrays of one length. `names` are those that they came with, which may repeat."""
    rows = max(map(len, arrays.values()), default=0)
    profile = FrameProfile(rows, {name: column_of(array) for name, array in arrays.items()}, 0)
    schema = _schema_of_parts(names, [profile])
    return OpenedFile(ArraysFile(memory_location(), schema, rows, arrays), {ROW: rows})


def _profile_and_size(frame: pd.DataFrame) -> tuple[FrameProfile, int]:
    return FrameProfile.of(frame), int(frame.memory_usage(deep=True).sum())


def open_dask_frame(frame: Any) -> OpenedFile:
    """A Dask frame. Its partitions are computed once, on the workers, since it does not know its length."""
    partitions = frame.to_delayed()
    profiles, sizes = zip(*dask.compute(*map(dask.delayed(_profile_and_size), partitions)), strict=True)
    schema, coordinates = _schema(frame._meta, profiles)
    edges = np.cumsum([0, *(profile.rows for profile in profiles)])
    keys = [partition.key for partition in partitions]
    file = DaskFrameFile(edges, memory_location(), schema, keys, TaskGraph(partitions[:1]), max(sizes))
    return _opened(file, frame._meta, coordinates)
