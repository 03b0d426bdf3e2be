"""A Zarr store of rows, written a chunk at a time. Readers see nothing new until its manifest is written."""

import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blr_dask.checksums import DamagedError, checksum
from blr_dask.errors import BlrError, warn
from blr_dask.locations import is_url, redact
from blr_dask.sources.storage import content, first_line
from blr_dask.sources.zarr.manifest import METADATA, ArrayMetadata, ZarrManifest, differing_metadata
from blr_dask.storage import files
from blr_dask.storage.columns import Columns, in_runs_of, take_rows
from blr_dask.storage.zarr import arrays
from blr_dask.storage.zarr.chunk_grid import ChunkGrid


@dataclass(frozen=True)
class ZarrGroup:
    """The arrays at `location`, whose rows lie in the chunks of `grid`.

    An array of rows may have axes before those of the grid, along which its chunks are 1 long.
    """

    location: str
    arrays: Mapping[str, ArrayMetadata]
    grid: ChunkGrid

    def create(self) -> None:
        """Give each array of a new store its folder."""
        self._write_array_metadata()
        if folded := self.arrays.keys() - set(files.entries(self.location)):
            raise BlrError(
                f"This file system cannot tell the array {min(folded)!r} from another of the store. Rename that column."
            )

    def _write_array_metadata(self) -> None:
        for name, metadata in self.arrays.items():
            files.write(f"{self.location}/{name}/{METADATA}", json.dumps(metadata).encode())

    def chunk_paths(self) -> list[str]:
        """The files of every chunk of every array."""
        counts = {name: arrays.chunk_counts(metadata) for name, metadata in self.arrays.items()}
        return [path for name in counts for path in arrays.chunk_paths(name, counts[name])]

    def _leading_shape(self, name: str) -> list[int]:
        shape = self.arrays[name]["shape"]
        return shape[: len(shape) - len(self.grid.sizes)]

    def paths_of(self, name: str, number: int) -> list[str]:
        """The files of an array that hold one chunk of the rows: one for each place along its leading axes."""
        index = self.grid.index(number)
        return [arrays.chunk_path(name, [*place, *index]) for place in np.ndindex(*self._leading_shape(name))]

    def write_rows(self, rows: range, parts: Iterable[Columns]) -> None:
        """Write whole chunks of rows, which come in parts of any length."""
        numbers = self.grid.numbers(rows)
        runs = in_runs_of((len(self.grid.rows(number)) for number in numbers), parts)
        for number, columns in zip(numbers, runs, strict=True):
            for name, values in columns.items():
                self._write_chunk(name, number, values)

    def _write_chunk(self, name: str, number: int, values: NDArray[Any]) -> None:
        paths = self.paths_of(name, number)
        shape = [1] * len(self._leading_shape(name)) + self.grid.extent(number)
        for path, cells in zip(paths, values.reshape(len(paths), *shape), strict=True):
            (data,) = arrays.encode(self.arrays[name], np.asarray(cells, values.dtype)).values()
            files.write(f"{self.location}/{path}", data)

    def write_whole(self, name: str, values: NDArray[Any]) -> None:
        """Write all of a small array, but for the chunks that are there already."""
        for key, data in arrays.encode(self.arrays[name], values).items():
            if content(location := f"{self.location}/{name}/{key}") != data:
                files.write(location, data)

    def read_chunk(self, path: str) -> NDArray[Any]:
        """The values in one file. Raises DamagedError."""
        location = f"{self.location}/{path}"
        data = files.required_content(location)
        try:
            return arrays.decode(self.arrays[path.partition("/")[0]], data)
        except (ValueError, RuntimeError):
            raise DamagedError(location) from None

    def read_rows(self, rows: range, names: Collection[str]) -> Iterator[Columns]:
        """Some rows of some arrays, a chunk at a time. Raises DamagedError."""
        for number in self.grid.numbers(rows):
            within: Any = (..., *map(slice, self.grid.extent(number)))
            columns = {}
            for name in names:
                chunks = [self.read_chunk(path)[within] for path in self.paths_of(name, number)]
                columns[name] = np.stack(chunks).reshape(*self._leading_shape(name), -1)
            start = self.grid.rows(number).start
            yield take_rows(columns, max(rows.start - start, 0), rows.stop - start)

    def commit(self, attributes: Mapping[str, Any], record: dict[str, Any]) -> None:
        """Write the manifest, which reveals the rows, and then bring the arrays' own metadata up to date."""
        if not is_url(self.location):
            files.flush(*(folder for folder, _, _ in os.walk(self.location)))
        outdated = differing_metadata(self.location, self.arrays)
        superseded = {name: checksum(data) for name, data in outdated.items() if data is not None}
        files.write(
            f"{self.location}/{METADATA}", ZarrManifest(attributes, self.arrays, record, superseded).encode()
        )
        if outdated:
            try:
                self._write_array_metadata()
            except OSError as error:  # an error would invite the user to add the same rows again
                warn(
                    f"The new rows are in {redact(self.location)}, but until the next run that writes there, only "
                    f"readers of its consolidated metadata see them: {first_line(error)}."
                )
