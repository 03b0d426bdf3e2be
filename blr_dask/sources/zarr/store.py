"""A Zarr group as a file of rows."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import zarr
from xarray.backends.zarr import FillValueCoder

from blr_dask.errors import BlrError, listing
from blr_dask.locations import filesystem, is_http, redact
from blr_dask.sources.grid.layout import ROW
from blr_dask.sources.grid.stored import Group, Member
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.storage import content, each, reading, retried
from blr_dask.sources.zarr.chunks import Chunks, store_at
from blr_dask.sources.zarr.seals import verify_seals

WHOLE_ROWS = "blr_whole_rows"


def group_members(location: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The group's attributes and members. Consolidated metadata is not trusted: it may predate an append."""
    try:
        group = zarr.open_group(store_at(location), mode="r", use_consolidated=False)
        if not is_http(location):
            return dict(group.attrs), dict(sorted(group.members()))
        names = _names_on_the_web(location)
        members = zip(names, each(location, group.get, names), strict=True)
        return dict(group.attrs), {name: member for name, member in members if member is not None}
    except (json.JSONDecodeError, UnicodeDecodeError):  # zarr does not say which file is damaged
        for name in ("", *_children(location)):
            for document in ("zarr.json", ".zgroup", ".zarray", ".zattrs"):
                place = posixpath.join(location, name, document)
                with reading(place, "JSON"):
                    json.loads(content(place) or "{}")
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


def _whole(sizes: dict[str, dict[str, int]], attributes: Mapping[str, Any]) -> dict[str, dict[str, int]]:
    """An ingest killed while it lengthened the arrays left some as they were; those say what counts."""
    lengths = {own[ROW] for own in sizes.values() if ROW in own}
    if len(lengths) < 2 or attributes.get(WHOLE_ROWS) != min(lengths):
        return sizes
    return {name: own | {ROW: min(lengths)} if ROW in own else own for name, own in sizes.items()}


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


def zarr_group(store: str, options: ReadOptions) -> Group:
    """The arrays of the store's root, or of `read.group`."""
    location = f"{store}/{options.group.strip('/')}" if options.group else store
    with reading(location, "a Zarr group"):
        verify_seals(location)
        attributes, nodes = retried(location, group_members, location)
        arrays = {key: node for key, node in nodes.items() if isinstance(node, zarr.Array)}
        sizes = _whole(_sizes(arrays), attributes)

        def member(key: str) -> Member:
            chunks = Chunks.of(
                arrays[key], f"{location}/{key}", refuses_absent=options.absent_chunks == "error"
            )
            return Member(chunks, sizes[key], _attributes(arrays[key], options))

        members = dict(zip(arrays, each(location, member, list(arrays)), strict=True))
    if nodes and not arrays:
        raise BlrError(f"{redact(location)} holds only groups: {listing(nodes)}. Name one in `read.group`.")
    return Group(redact(location), attributes, members, grows_in_place=True)
