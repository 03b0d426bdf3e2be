"""Records: JSON objects that carry their own checksum."""

import json
from collections.abc import Mapping
from typing import Any

from blr_dask.checksums import DamagedError, checksum_of_json
from blr_dask.migration import predates_checksums
from blr_dask.sources.storage import content
from blr_dask.storage import files

_CHECKSUM = "checksum"


def encode_record(record: Mapping[str, Any]) -> bytes:
    """The record's keys, and `checksum` after them."""
    assert _CHECKSUM not in record
    return json.dumps({**record, _CHECKSUM: checksum_of_json(dict(record))}).encode()


def write_record(location: str, record: Mapping[str, Any], durable: bool = True) -> None:
    """Replace a record in one step."""
    files.write(location, encode_record(record), durable)


def read_record(location: str) -> dict[str, Any] | None:
    """The record, or None if there is no such file. Raises DamagedError."""
    try:
        data = content(location)
    except IsADirectoryError:
        raise DamagedError(location, "is a folder") from None
    return None if data is None else decode_record(data, location)


def decode_record(data: bytes, location: str) -> dict[str, Any]:
    """The record in bytes that came from `location`. Raises DamagedError."""
    try:
        record = json.loads(data)
    except ValueError:
        raise DamagedError(location, "is not JSON") from None
    if not isinstance(record, dict):
        raise DamagedError(location)
    if predates_checksums(record) or record.pop(_CHECKSUM, None) == checksum_of_json(record):
        return record
    raise DamagedError(location)


def read_cached_record(location: str) -> dict[str, Any] | None:
    """A record that can be made again: None if it is absent or damaged."""
    try:
        return read_record(location)
    except DamagedError:
        return None
