"""A NetCDF file as a file of rows: format 4 through h5netcdf, and the classic formats through SciPy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from blr_dask.errors import BlrError
from blr_dask.locations import is_url, redact
from blr_dask.sources.extras import import_extra
from blr_dask.sources.grid.boxes import Box, shape_of, slices
from blr_dask.sources.grid.stored import ArrayGroup, GroupMember, declared_coordinates
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.storage import RemoteFile, Version, read_range, reading, unchanged, version

_RENAMED = "_nc4_non_coord_"  # how HDF5 holds a variable that shares a dimension's name, and is not its index
_FILTER_NAMES = {307: "bzip2", 32001: "blosc", 32004: "lz4", 32015: "zstd"}
# What the library leaves in a cell that was never written, unless the variable names a `_FillValue`.
_DEFAULT_FILLS = {
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
    "i2": -(2**15) + 1,
    "i4": -(2**31) + 1,
    "i8": -(2**63) + 2,
    "u2": 2**16 - 1,
    "u4": 2**32 - 1,
    "u8": 2**64 - 2,
}


@dataclass(frozen=True)
class NetcdfGroup:
    """A group of a NetCDF file, in the version `seen`."""

    location: str
    group: str | None
    is_classic: bool
    seen: Version

    @contextmanager
    def _open(self) -> Iterator[Any]:
        """The file as SciPy or HDF5 takes it. Given a file object, HDF5 takes no lock that stops a writer."""
        with unchanged(self.location, self.seen), reading(self.location, "NetCDF"):
            if self.is_classic:
                with xr.backends.ScipyDataStore(self.location, mmap=True) as store:
                    yield store
            elif is_url(self.location):
                with RemoteFile(self.location, "blockcache") as remote:
                    yield remote
            else:
                with Path(self.location).open("rb") as local:
                    yield local

    @contextmanager
    def store(self) -> Iterator[Any]:
        """xarray's store for the group, which decodes nothing."""
        with self._open() as file:
            if self.is_classic:
                yield file
            else:
                with xr.backends.H5NetCDFStore.open(file, group=self.group, phony_dims="access") as store:
                    yield store

    def read(self, name: str, box: Box) -> NDArray[Any]:
        """A variable's stored values. HDF5 is asked directly, since finding dimensions costs more than reading."""
        with self._open() as file:
            if self.is_classic:
                return np.array(file.ds.variables[name].data[slices(box)])
            with import_extra("h5py", "netcdf", self.location).File(file) as root:
                group = root[self.group or "/"]
                array = group[f"{_RENAMED}{name}" if f"{_RENAMED}{name}" in group else name]
                try:
                    values = np.asarray(array[slices(box)])
                except OSError:
                    self._refuse_absent_filter(name, array)
                    raise
                fill = array.fillvalue
        if values.shape[: len(box)] == shape_of(box):
            return values
        # Along an unlimited dimension a variable is stored only as far as it was written.
        whole = np.full((*shape_of(box), *values.shape[len(box) :]), fill, values.dtype)
        whole[tuple(map(slice, values.shape))] = values
        return whole

    def _refuse_absent_filter(self, name: str, array: Any) -> None:
        filters = import_extra("h5py", "netcdf", self.location).h5z
        settings = array.id.get_create_plist()
        for number, *_ in map(settings.get_filter, range(settings.get_nfilters())):
            if not filters.filter_avail(number):
                raise BlrError(
                    f"The variable {name!r} of {redact(self.location)} is compressed with "
                    f"{_FILTER_NAMES.get(number, f'the filter {number}')}, for which HDF5 needs a plugin. Run `pip "
                    "install hdf5plugin` and set HDF5_PLUGIN_PATH to `hdf5plugin.PLUGIN_PATH` wherever the file is "
                    "read, or compress the file with zlib."
                )


@dataclass(frozen=True)
class NetcdfVariable:
    """The `ArrayStorage` of one variable. If it `is_spelt`, its last axis holds the letters of a text."""

    container: NetcdfGroup
    name: str
    dtype: np.dtype[Any]
    chunk: tuple[int, ...]
    is_spelt: bool
    chunks_at_once: int = 1

    @property
    def location(self) -> str:
        return self.container.location

    def read(self, box: Box, notes: list[str]) -> NDArray[Any]:
        values = self.container.read(self.name, box)
        if self.is_spelt:
            return np.ascontiguousarray(values).view(self.dtype).reshape(shape_of(box))
        return values.astype(self.dtype, copy=False)

    def version(self, boxes: Sequence[Box]) -> Any:
        """That of the whole file."""
        with reading(self.location, "NetCDF"):
            return version(self.location), self.container.group

    def check_unchanged(self) -> None:
        """Every read has checked."""


def netcdf_group(location: str, options: ReadOptions) -> ArrayGroup:
    """The variables of the file's root, or of `read.group`."""
    with reading(location, "NetCDF"):
        seen = version(location)
        signature = read_range(location, 0, 4)
    if signature == b"CDF\x05":
        raise BlrError(
            f"{redact(location)} is in NetCDF's CDF-5 format, which is not supported. Convert it with "
            "`nccopy -k nc4`, or open it with xarray and the netCDF4 package, and pass the dataset."
        )
    is_classic = signature.startswith(b"CDF")
    if not is_classic:
        import_extra("h5netcdf", "netcdf", location)
        import_extra("h5py", "netcdf", location)
    elif is_url(location):
        raise BlrError(
            f"{redact(location)} is classic NetCDF, which can be read only from a disk. "
            "Copy it there, or convert it to NetCDF 4 or Zarr."
        )
    container = NetcdfGroup(location, options.group, is_classic, seen)
    with container.store() as store:
        attributes = dict(store.get_attrs())
        members = {name: _member(container, name, each) for name, each in store.get_variables().items()}
    if not members:
        raise BlrError(
            f"{redact(location)} has no variables. If they are in a group, name it in `read.group`."
        )
    return ArrayGroup(
        redact(location),
        declared_coordinates(attributes, members),
        members,
        grows_in_place=False,
        size=seen and seen[0],
    )


def _member(container: NetcdfGroup, name: str, variable: xr.Variable) -> GroupMember:
    sizes = {str(dim): size for dim, size in variable.sizes.items()}
    dtype = variable.dtype.newbyteorder("=")
    attributes = dict(variable.attrs)
    is_spelt = dtype == "S1" and variable.ndim > 1 and variable.shape[-1] > 0
    if is_spelt:
        dtype = np.dtype(f"S{sizes.popitem()[1]}")
    is_index = list(sizes) == [name]
    if not is_index and "_Unsigned" not in attributes and (fill := _DEFAULT_FILLS.get(dtype.str[1:])):
        attributes.setdefault("_FillValue", fill)
    chunks = variable.encoding.get("chunksizes")
    chunk = tuple(chunks[: len(sizes)]) if chunks else (1,) * len(sizes)
    return GroupMember(
        NetcdfVariable(container, name, dtype, chunk, is_spelt), sizes, attributes, bool(chunks)
    )
