"""One version of a model: a Zarr group that xarray opens, and the checksum of each of its files."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray

from blr_dask.checksums import DamagedError, checksum
from blr_dask.errors import BlrError
from blr_dask.locations import redact
from blr_dask.migration import FORMAT, has_checksums, is_array_of_version, upgrade_fit, upgrade_header
from blr_dask.sources.storage import concurrently, content
from blr_dask.sources.zarr.manifest import FORMAT_ATTRIBUTE, METADATA
from blr_dask.storage import files
from blr_dask.storage.packing import pack, unpack
from blr_dask.storage.records import read_cached_record, read_record, write_record
from blr_dask.storage.zarr.arrays import chunk_paths, compressors

_CHECKSUMS = "checksums.json"


def as_dataset(public: xr.Dataset, tree: Any) -> xr.Dataset:
    """What a version holds: `public` for people, and a packed tree."""
    plain, arrays = pack(tree)
    return public.assign_attrs({FORMAT_ATTRIBUTE: FORMAT, "model": plain}).assign(
        {f"array_{n}": ([f"array_{n}_{axis}" for axis in range(a.ndim)], a) for n, a in enumerate(arrays)}
    )


def members_of(dataset: xr.Dataset) -> list[str]:
    """The names that writing a dataset puts in a version's folder."""
    return [METADATA, _CHECKSUMS, *map(str, dataset.variables)]


class StoredVersion:
    """The version at a location. Whatever is wrong with its files is a DamagedError that names one."""

    def __init__(self, location: str) -> None:
        self.location = location

    def write(self, dataset: xr.Dataset) -> None:
        """Write the group, see that it is whole, and record its checksums."""
        encoding: dict[Any, Any] = {name: {"compressors": compressors()} for name in dataset.variables}
        for name in dataset.data_vars:
            encoding[name]["_FillValue"] = None
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # on consolidation in format 3
            dataset.to_zarr(
                self.location, mode="w-", zarr_format=3, encoding=encoding, write_empty_chunks=True
            )
        paths = [METADATA]
        for name, array in self._group.arrays():
            paths += [f"{name}/{METADATA}", *chunk_paths(name, array.cdata_shape if array.ndim else ())]
        found = concurrently(self.location, self._checksum, paths)
        write_record(f"{self.location}/{_CHECKSUMS}", {"files": dict(zip(paths, found, strict=True))})
        files.flush_tree(self.location)

    def exists(self) -> bool:
        """Whether there is a version here, sound or not, rather than only what a user left in its folder."""
        return not {METADATA, _CHECKSUMS}.isdisjoint(files.entries(self.location))

    def members(self) -> list[str]:
        """The names that we put in the folder."""
        if record := read_cached_record(f"{self.location}/{_CHECKSUMS}"):
            return [_CHECKSUMS, *{path.partition("/")[0] for path in record["files"]}]
        return [METADATA, *filter(is_array_of_version, files.entries(self.location))]

    def header(self) -> Any:
        """The tree's `header`. Only the files that hold it are read and verified."""

        def array(number: int) -> NDArray[Any]:
            self._verify(f"array_{number}/")
            return self._array(number)

        with self._decoding():
            header = unpack(self._attributes["model"]["header"], array)
            return upgrade_header(header, self._attributes[FORMAT_ATTRIBUTE])

    def read(self) -> dict[str, Any]:
        """The whole tree, in the present format. Every file is verified."""
        with self._decoding():
            attributes = self._attributes
            self._verify("")
            tree = unpack(attributes["model"], self._array)
        found = attributes[FORMAT_ATTRIBUTE]
        return {"header": upgrade_header(tree["header"], found), "fit": upgrade_fit(tree["fit"], found)}

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        """Damage that no checksum catches shows as a failure to decode."""
        try:
            yield
        except (FileNotFoundError, LookupError, ValueError, TypeError, RuntimeError) as error:
            raise DamagedError(self.location, f"cannot be decoded: {redact(str(error))}") from None

    def _content(self, path: str) -> bytes:
        if (data := content(f"{self.location}/{path}")) is None:
            if "/c" in path:
                raise DamagedError(self.location, f"lacks a chunk, {path}")
            raise DamagedError(f"{self.location}/{path}", "is missing")
        return data

    def _checksum(self, path: str) -> str:
        return checksum(self._content(path))

    @cached_property
    def _checksums(self) -> dict[str, str]:
        record = read_record(f"{self.location}/{_CHECKSUMS}")
        return record["files"] if record else {}

    def _verify(self, prefix: str) -> None:
        paths = [path for path in self._checksums if path.startswith(prefix)]
        for path, found in zip(paths, concurrently(self.location, self._checksum, paths), strict=True):
            if found != self._checksums[path]:
                raise DamagedError(f"{self.location}/{path}")

    @cached_property
    def _attributes(self) -> dict[str, Any]:
        root = f"{self.location}/{METADATA}"
        try:
            attributes = json.loads(self._content(METADATA))["attributes"]
            found = int(attributes[FORMAT_ATTRIBUTE])
        except (ValueError, KeyError, TypeError):
            raise DamagedError(root, "is not a version's metadata") from None
        if found > FORMAT:
            raise BlrError(
                f"{redact(root)} has format {found}, and this release reads up to {FORMAT}. Upgrade blr-dask. "
                "If no later release wrote it, it is damaged: use `blr rollback`."
            )
        if has_checksums(found) and not self._checksums:
            raise DamagedError(f"{self.location}/{_CHECKSUMS}", "is missing")
        self._verify(METADATA)
        return attributes

    @cached_property
    def _group(self) -> zarr.Group:
        return zarr.open_group(self.location, mode="r")

    def _array(self, number: int) -> NDArray[Any]:
        array: Any = self._group[name := f"array_{number}"]
        if not self._checksums and array.nchunks_initialized < array.nchunks:  # it would read as zeros
            raise DamagedError(f"{self.location}/{name}", "lacks a chunk")
        return np.asarray(array[...])
