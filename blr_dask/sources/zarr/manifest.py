"""The manifest of a Zarr store that blr-dask wrote, which is an ingested table or an output.

The manifest is the root's zarr.json. It holds every array's metadata, consolidated, and a checksum of itself. So
one write of it reveals new rows in all the arrays. Each chunk has its own checksum, from Zarr's `crc32c` codec.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from blr_dask.checksums import DamagedError, checksum, checksum_of_json
from blr_dask.errors import BlrError
from blr_dask.migration import FORMAT
from blr_dask.migration.ingested import passes_own_check, self_checked_metadata
from blr_dask.sources.storage import concurrently, content

METADATA = "zarr.json"
FORMAT_ATTRIBUTE = "blr_dask_format"
_RECORD = "blr_dask_record"
_CHECKSUM = "blr_dask_checksum"

ArrayMetadata = dict[str, Any]  # the content of an array's zarr.json


@dataclass(frozen=True)
class ZarrManifest:
    """The root of a store. `record` holds whatever its writer wants to remember.

    After an append, each array's own zarr.json is updated a moment later than the manifest. `superseded` has the
    checksums of those files as they were before, so that a reader can tell one that lags from one that is damaged.
    """

    attributes: Mapping[str, Any]
    arrays: Mapping[str, ArrayMetadata]
    record: dict[str, Any]
    superseded: Mapping[str, str] = field(default_factory=dict)

    def encode(self) -> bytes:
        """The content of the root's zarr.json."""
        record = {"format": FORMAT, **self.record, "superseded": self.superseded}
        # The record is text, since an attribute that is a mapping would stop `to_netcdf`.
        attributes = {**self.attributes, FORMAT_ATTRIBUTE: FORMAT, _RECORD: json.dumps(record)}
        attributes.pop(_CHECKSUM, None)  # an append carries the earlier attributes over
        root = {
            "zarr_format": 3,
            "node_type": "group",
            "attributes": attributes,
            "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": self.arrays},
        }
        attributes[_CHECKSUM] = checksum_of_json(root)
        return json.dumps(root).encode()

    @staticmethod
    def decode(data: bytes, location: str) -> "ZarrManifest | None":
        """The manifest in the root of the store at `location`, or None if that has none. Raises DamagedError."""
        if _RECORD.encode() not in data and _CHECKSUM.encode() not in data:  # one fault cannot hide both
            return None
        try:
            root = json.loads(data)
            attributes = root["attributes"]
            is_sound = attributes.pop(_CHECKSUM) == checksum_of_json(root)
        except (ValueError, KeyError, TypeError, AttributeError):
            is_sound = False
        if not is_sound:
            raise DamagedError(f"{location}/{METADATA}")
        del attributes[FORMAT_ATTRIBUTE]
        record = json.loads(attributes.pop(_RECORD))
        superseded = record.pop("superseded", {})
        return ZarrManifest(attributes, root["consolidated_metadata"]["metadata"], record, superseded)


def differing_metadata(location: str, arrays: Mapping[str, ArrayMetadata]) -> dict[str, bytes | None]:
    """The content of each array's own zarr.json where it is not the given one. None stands for a missing file."""
    stored = concurrently(location, content, [f"{location}/{name}/{METADATA}" for name in arrays])
    return {
        name: data
        for name, data in zip(arrays, stored, strict=True)
        if data != json.dumps(arrays[name]).encode()
    }


def verify_metadata(location: str) -> dict[str, ArrayMetadata]:
    """Refuse a store of ours whose metadata is damaged or partly lost. Any other store passes.

    Returns the manifest's metadata for the arrays whose own lags behind it.
    """
    try:
        return _lagging_arrays(location)
    except DamagedError as error:
        raise BlrError(f"{error.fault}, so it is damaged. Restore it, or write the store again.") from None


def _lagging_arrays(location: str) -> dict[str, ArrayMetadata]:
    root = content(f"{location}/{METADATA}") or b""
    if _is_rewritten(root):
        return {}
    if (manifest := ZarrManifest.decode(root, location)) is None:
        _verify_without_manifest(location, root)
        return {}
    lagging = {}
    for name, data in differing_metadata(location, manifest.arrays).items():
        if data is None:
            raise DamagedError(f"{location}/{name}/{METADATA}", "is missing")
        if checksum(data) == manifest.superseded.get(name):
            lagging[name] = manifest.arrays[name]
        elif not _is_rewritten(data):
            raise DamagedError(f"{location}/{name}/{METADATA}")
    return lagging


def _verify_without_manifest(location: str, root: bytes) -> None:
    for path in self_checked_metadata(root):
        if (data := content(f"{location}/{path}")) is None:
            raise DamagedError(f"{location}/{path}", "is missing")
        if not (_is_rewritten(data) or passes_own_check(data)):
            raise DamagedError(f"{location}/{path}")


def _is_rewritten(data: bytes) -> bool:
    """Whether Zarr, which indents, wrote the file. A copy made by xarray has our attributes too."""
    return data.startswith(b"{\n  ")
