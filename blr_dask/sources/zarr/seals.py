"""Checksums on the metadata of an ingested store, which Zarr's own codec does not cover.

Each zarr.json is one line with a checksum among its attributes, and the group's lists the arrays.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from blr_dask.errors import BlrError
from blr_dask.locations import redact
from blr_dask.sources.storage import content, each

CHECKSUM = "blr_checksum"
COLUMNS = "blr_columns"
_REMEDY = "Restore it, or ingest the rows into a new store."


def seal(document: Mapping[str, Any]) -> bytes:
    """The bytes to store for a group's or an array's metadata."""
    attributes = {key: value for key, value in document["attributes"].items() if key != CHECKSUM}
    checksum = zlib.crc32(json.dumps({**document, "attributes": attributes}).encode())
    return json.dumps({**document, "attributes": {**attributes, CHECKSUM: f"{checksum:08x}"}}).encode()


def verify_seals(location: str) -> None:
    """Refuse an ingested store whose metadata is damaged or partly lost. Any other store passes."""
    root = content(f"{location}/zarr.json") or b""
    if CHECKSUM.encode() not in root and COLUMNS.encode() not in root:  # one fault cannot hide both
        return
    _verify(root, f"{location}/zarr.json")
    files = [f"{location}/{name}/zarr.json" for name in json.loads(root)["attributes"].get(COLUMNS, ())]
    for file, data in zip(files, each(location, content, files), strict=True):
        if data is not None:
            _verify(data, file)
        elif not _is_rewritten(root):
            raise BlrError(f"{redact(file)} is lost. {_REMEDY}")


def _is_rewritten(data: bytes) -> bool:
    """Whether Zarr, which indents, wrote the file: a copy made by xarray has our attributes too."""
    return data.startswith(b"{\n  ")


def _verify(data: bytes, file: str) -> None:
    try:
        document = json.loads(data)
        is_sound = _is_rewritten(data) or seal(document) == data
    except (ValueError, KeyError, TypeError, AttributeError):
        is_sound = False
    if not is_sound:
        raise BlrError(f"{redact(file)} is damaged: it does not match its checksum. {_REMEDY}")
