"""Runs of rows of any length, written as whole chunks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from blr_dask.errors import BlrError
from blr_dask.sources.values import TEXT, as_raw


class Writer:
    """Fills arrays from row `start` to their end.

    `arrays` and `types` are keyed by the source's names. `check_lock` raises if the store is no longer ours.
    """

    def __init__(
        self,
        arrays: Mapping[str, zarr.Array[Any]],
        types: Mapping[str, np.dtype[Any]],
        start: int,
        check_lock: Callable[[], None],
    ) -> None:
        self.arrays = arrays
        self.start = start
        self.check_lock = check_lock
        first = next(iter(arrays.values()))
        self.length = first.chunks[0]
        self.stop = first.shape[0]
        self.buffers = {name: np.empty(min(self.length, self.stop - start), types[name]) for name in arrays}
        self.held = 0

    def add(self, columns: Mapping[str, NDArray[Any]]) -> int:
        """Take the next rows, and return how many they are."""
        cast = {
            name: _cast_exactly(name, values, self.buffers[name].dtype) for name, values in columns.items()
        }
        rows = len(next(iter(cast.values())))
        taken = 0
        while taken < rows:
            end = min(self.stop, (self.start // self.length + 1) * self.length)
            count = min(rows - taken, end - self.start - self.held)
            for name, values in cast.items():
                self.buffers[name][self.held : self.held + count] = values[taken : taken + count]
            self.held = self.held + count
            taken = taken + count
            if self.start + self.held == end:
                self._write_held()
        return rows

    def _write_held(self) -> None:
        self.check_lock()
        end = self.start + self.held
        for name, array in self.arrays.items():
            chunk = self.buffers[name][: self.held]
            array[self.start : end] = chunk.view(np.int64) if chunk.dtype.kind in "mM" else chunk
        self.start = end
        self.held = 0


def _cast_exactly(name: str, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The values in the store's type, if not one of them changes."""
    if values.dtype == dtype:
        return values
    if dtype == TEXT or (dtype.kind in "mM" and values.dtype.kind == "f"):
        return as_raw(values, dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype)
        back = cast.astype(values.dtype)
    changed = (back != values) & ~((back != back) & (values != values))
    if dtype.kind in "iu" and values.dtype.kind in "iu":
        changed |= (cast < 0) != (values < 0)
    if changed.any():
        raise BlrError(
            f"The store holds the column {name!r} as {dtype}, which cannot take the value "
            f"{values[changed][0]}. Ingest all the files together into a new store."
        )
    return cast
