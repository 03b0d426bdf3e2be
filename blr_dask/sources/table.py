"""What every kind of source looks like to the engine: files of rows, read a range at a time."""

import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import xarray as xr
from dask.delayed import Delayed

from blr_dask.arrays.block import Block, Integers
from blr_dask.sources.traits import Kind, Traits

_IN_MEMORY = re.compile(r"memory:[\da-f]+")


def folded(name: str) -> str:
    """A name without its letter case and surrounding spaces."""
    return name.strip().casefold()


def memory_location() -> str:
    """A location for a table that a program holds, unlike that of any other."""
    return f"memory:{uuid.uuid4().hex}"


@dataclass(frozen=True)
class Request:
    """The columns to read, by the form they take in a Block. A column may be asked for in several."""

    numbers: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()
    raw: tuple[str, ...] = ()

    def __or__(self, other: "Request") -> "Request":
        return Request(
            tuple(dict.fromkeys(self.numbers + other.numbers)),
            tuple(dict.fromkeys(self.levels + other.levels)),
            tuple(dict.fromkeys(self.raw + other.raw)),
        )

    @property
    def names(self) -> tuple[str, ...]:
        """Every requested column, once."""
        return tuple(dict.fromkeys(self.numbers + self.levels + self.raw))


class Reader(Protocol):
    """A range of one file's rows. It is pickled to a worker, so it holds nothing beyond its own range."""

    def blocks(self) -> Iterator[Block]:
        """The rows in order, in blocks of bounded size whose boundaries depend on the data alone."""

    def fingerprint(self) -> str | None:
        """Changes when these rows, or the way they are decoded, may have; reads no rows. None in memory."""


class File(Protocol):
    """One file, Zarr store or in-memory table."""

    @property
    def name(self) -> str:
        """Its name under the source's root, which seeds the holdout; empty when it is the whole source."""

    @property
    def location(self) -> str:
        """Where it is, free of credentials: for messages, and to recognise it later."""

    @property
    def rows(self) -> int:
        """How many rows it has."""

    @property
    def seekable(self) -> bool:
        """False when reaching a row means parsing all those before it."""

    def cuts(self, request: Request) -> Integers:
        """The rising row positions, after 0, where stored chunks end; empty when any position will do.

        The end of the file is among them only if its last chunk is full, so that an append leaves it alone.
        """

    def read_bytes(self, request: Request) -> int:
        """The most memory that a reader needs at once."""

    def reader(self, request: Request, start: int, stop: int) -> Reader | Delayed:
        """Rows start:stop. A source that is a Dask collection gives a Delayed that becomes the Reader."""


@dataclass(frozen=True)
class PiecedFile:
    """The part of a `File` that follows from the `edges`, the rows at which its pieces begin and end."""

    edges: Integers

    @property
    def rows(self) -> int:
        return int(self.edges[-1])

    def cuts(self, request: Request) -> Integers:
        """The ends of the pieces."""
        return np.unique(self.edges[self.edges > 0])

    def pieces_met(self, start: int, stop: int) -> range:
        """The numbers of the pieces that hold rows start:stop."""
        return range(self.edges.searchsorted(start, "right") - 1, self.edges.searchsorted(stop))


@dataclass(frozen=True)
class Table:
    """An opened source. Its rows are the cells of a grid of `sizes`, in C order, file after file.

    `kinds` has every readable column. `matrices` maps a (row, column) variable to the columns that it
    supplies, such as X[0] and X[1]. `raw_types` has the type that each column has when read as raw, and
    `source_types` its Arrow type in the source, to which `arrow.array_of_raw` converts raw values.
    `traits` are what a model should remember: those it passed as `known`, and else the source's own.
    `requested` names the source's columns that the table was opened for, directly or as inputs of `derive`.
    `wide` names the columns whose integers may be too long for a float.
    `aliases` has the column's own name for each requested one that is spelt otherwise.
    A one-dimensional table lists its coordinates in `row_coordinates`, to be read as raw columns;
    a grid holds them in `grid_coordinates`. So does any table for dates that stay as they were stored.
    """

    files: Sequence[File]
    sizes: Mapping[str, int]
    kinds: Mapping[str, Kind]
    matrices: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    raw_types: Mapping[str, np.dtype[Any]] = field(default_factory=dict)
    row_coordinates: tuple[str, ...] = ()
    grid_coordinates: Mapping[str, xr.Variable] = field(default_factory=dict)
    traits: Mapping[str, Traits] = field(default_factory=dict)
    source_types: Mapping[str, pa.DataType] = field(default_factory=dict)
    wide: frozenset[str] = frozenset()
    requested: tuple[str, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        """The number of rows in all the files."""
        return sum(file.rows for file in self.files)

    @property
    def attributes(self) -> dict[str, dict[str, str]]:
        """By column, the CF attributes that describe its raw values: `units` and `calendar`."""
        return {name: traits.attributes for name, traits in self.traits.items() if traits.attributes}

    def own_name(self, name: str) -> str:
        """The name of the column that a job's name means, which may differ from it in letter case."""
        if name not in self.kinds:
            name = next((own for own in self.kinds if folded(own) == folded(name)), name)
        return self.aliases.get(name, name)

    def categories(self, name: str) -> tuple[str, ...]:
        """The labels of a dictionary column in their order, as the first rows of the source declare them."""
        file = next(file for file in self.files if file.rows)
        reader = file.reader(Request(levels=(name,)), 0, 1)
        blocks = (reader.compute() if isinstance(reader, Delayed) else reader).blocks()
        return tuple(next(blocks).levels[name].labels)

    def snapshot(self, request: Request) -> "Table":
        """The table with its own copy of the requested columns, where a program could yet change them."""
        files = [file.snapshot(request) if hasattr(file, "snapshot") else file for file in self.files]
        return replace(self, files=files)

    def stamps(self, request: Request) -> dict[str, str | None]:
        """By location, text that changes when a file's requested columns may have. None in memory.

        No file is opened for this, though the chunks of a Zarr store are listed.
        """
        stamps: dict[str, str | None] = {}
        for file in self.files:
            in_memory = _IN_MEMORY.fullmatch(file.location)
            stamps[file.location] = None if in_memory else file.reader(request, 0, file.rows).fingerprint()
        return stamps
