"""A Zarr group as a file of rows."""

import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import zarr
from xarray.backends.zarr import FillValueCoder
from zarr.storage import StorePath

from blr_dask.errors import BlrError, listing
from blr_dask.locations import filesystem, is_http, redact
from blr_dask.migration.ingested import rows_before_killed_append
from blr_dask.sources.grid.layout import ROW
from blr_dask.sources.grid.stored import ArrayGroup, GroupMember, declared_coordinates
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.storage import concurrently, content, first_line, reading, retried
from blr_dask.sources.zarr.chunks import ZarrChunks, store_at
from blr_dask.sources.zarr.manifest import verify_metadata

_DOCUMENTS = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")


def group_members(location: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The group's attributes and members. In a store of ours, they are as the last finished append left them."""
    current = verify_metadata(location)
    attributes, members = _stored_members(location)
    arrays = {
        name: each
        for name, each in members.items()
        if isinstance(each, zarr.Array) and [*_named_dims(each)] == [ROW]
    }
    if rows := rows_before_killed_append(attributes, [each.shape[0] for each in arrays.values()]):
        current = {name: {**each.metadata.to_dict(), "shape": [rows]} for name, each in arrays.items()}
    for name, metadata in current.items():
        members[name] = zarr.Array.from_dict(StorePath(store_at(location), name), metadata)
    return attributes, members


def _stored_members(location: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The group's attributes and members, with the reason in place of a member that zarr cannot open.

    Consolidated metadata is not trusted: it may predate an append.
    """
    with _naming_damage(location):
        group = zarr.open_group(store_at(location), mode="r", use_consolidated=False)

    def member(name: str) -> Any:
        try:
            with _naming_damage(f"{location}/{name}"):
                return group[name]
        except (ValueError, TypeError) as error:  # an unknown type or codec matters only if the array is used
            return f"cannot be opened by Zarr: {first_line(error)}. Write it with a standard type and codec."
        except KeyError:  # another file or folder
            return None

    names = _names_on_the_web(location) if is_http(location) else _children(location)
    names = [name for name in names if name not in _DOCUMENTS]
    members = zip(names, concurrently(location, member, names), strict=True)
    return dict(group.attrs), {name: node for name, node in members if node is not None}


@contextmanager
def _naming_damage(location: str) -> Iterator[None]:
    """zarr does not say which of a node's documents is damaged."""
    try:
        yield
    except (json.JSONDecodeError, UnicodeDecodeError):
        for document in _DOCUMENTS:
            with reading(f"{location}/{document}", "JSON"):
                json.loads(content(f"{location}/{document}") or "{}")
        raise


def _children(location: str) -> list[str]:
    fs, path = filesystem(location)
    return sorted({posixpath.basename(each.rstrip("/")) for each in fs.ls(path, detail=False)})


def _names_on_the_web(location: str) -> list[str]:
    """The members' names, from the consolidated metadata or else from the server's index page."""
    try:
        return sorted(zarr.open_consolidated(store_at(location), mode="r"))
    except ValueError:
        pass
    try:
        return _children(location)
    except (FileNotFoundError, PermissionError):
        raise BlrError(
            f"The arrays of {redact(location)} cannot be listed over HTTP. "
            "Run `zarr.consolidate_metadata` on the store, or copy it to a disk."
        ) from None


def _named_dims(array: zarr.Array[Any]) -> Sequence[Any]:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return names if names and len(names) == array.ndim else [None] * array.ndim


def _sizes(arrays: Mapping[str, zarr.Array[Any]]) -> dict[str, dict[str, int]]:
    """Each array's dimensions. A first axis without a name is the rows."""
    named = {
        array.shape[0]: _named_dims(array)[0] for array in arrays.values() if any(_named_dims(array)[:1])
    }
    found = {}
    for name, array in arrays.items():
        sizes: dict[str, int] = {}
        for axis, (dim, size) in enumerate(zip(_named_dims(array), array.shape, strict=True)):
            if not dim or dim in sizes:
                dim = f"axis_{axis}_of_{size}" if axis else named.get(size, next(iter(named.values()), ROW))
            sizes[dim] = size
        found[name] = sizes
    return found


def _attributes(array: zarr.Array[Any], options: ReadOptions) -> dict[str, Any]:
    """The array's attributes, with its `_FillValue` as a plain value."""
    attributes: dict[str, Any] = dict(array.attrs)
    fill = attributes.get("_FillValue")
    if array.dtype.kind == "f" and isinstance(fill, str) and fill.endswith("="):
        fill = FillValueCoder.decode(fill, array.dtype)
    # Format 2 cannot tell a fill value of 0 that was meant from the one that zarr gives by default.
    is_meant = (
        options.zero_is_missing or array.dtype.kind not in "iufTUO" or array.fill_value not in (0, "0", "")
    )
    if fill is None and array.metadata.zarr_format == 2 and is_meant:
        fill = array.fill_value
    return attributes | {"_FillValue": fill.item() if isinstance(fill, np.number | np.str_) else fill}


def zarr_group(store: str, options: ReadOptions) -> ArrayGroup:
    """The arrays of the store's root, or of `read.group`."""
    location = f"{store}/{options.group.strip('/')}" if options.group else store
    with reading(location, "a Zarr group"):
        attributes, nodes = retried(location, group_members, location)
        arrays = {key: node for key, node in nodes.items() if isinstance(node, zarr.Array)}
        sizes = _sizes(arrays)
        refuses_absent = options.absent_chunks == "error"

        def chunks_of(key: str) -> ZarrChunks:
            return ZarrChunks.of(arrays[key], f"{location}/{key}", refuses_absent=refuses_absent)

        chunks = dict(zip(arrays, concurrently(location, chunks_of, list(arrays)), strict=True))
        members = {
            key: GroupMember(chunks[key], sizes[key], _attributes(arrays[key], options)) for key in arrays
        }
    refused = {key: node for key, node in nodes.items() if isinstance(node, str)}
    if nodes and not (arrays or refused):
        raise BlrError(f"{redact(location)} holds only groups: {listing(nodes)}. Name one in `read.group`.")
    size = tuple(each.seen and each.seen[0] for each in chunks.values())
    return ArrayGroup(
        redact(location),
        declared_coordinates(attributes, members),
        members,
        grows_in_place=True,
        size=size,
        refused=refused,
    )
