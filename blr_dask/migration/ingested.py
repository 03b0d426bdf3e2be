"""Ingested stores of formats 1 and 2, which have no manifest until their next append.

In format 2 each zarr.json holds a CRC-32 of itself, and the root's lists the arrays. Format 1 has neither.
"""

import json
import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

_CHECKSUM = "blr_checksum"
_COLUMNS = "blr_columns"


def self_checked_metadata(root: bytes) -> Iterator[str]:
    """The paths of the files that hold their own checksum. The root comes first, and must pass before the rest."""
    if _CHECKSUM.encode() in root or _COLUMNS.encode() in root:  # one fault cannot hide both
        yield "zarr.json"
        for name in json.loads(root)["attributes"].get(_COLUMNS, ()):
            yield f"{name}/zarr.json"


def passes_own_check(data: bytes) -> bool:
    """Whether the content of such a file matches the checksum in it."""
    try:
        metadata = json.loads(data)
        stated = metadata["attributes"].pop(_CHECKSUM)
    except (ValueError, KeyError, TypeError, AttributeError):
        return False
    return stated == f"{zlib.crc32(json.dumps(metadata).encode()):08x}"


def upgrade_ingested_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes of the root or of an array, without those that the manifest replaces."""
    return {key: value for key, value in attributes.items() if key not in (_CHECKSUM, _COLUMNS)}


def rows_before_killed_append(attributes: Mapping[str, Any], lengths: Collection[int]) -> int | None:
    """The number of rows that count, if an append was killed after it had lengthened only some of the arrays."""
    is_uneven = len(set(lengths)) > 1
    return min(lengths) if is_uneven and attributes.get("blr_whole_rows") == min(lengths) else None
