"""The one checksum of stored files and metadata, and the error for what fails it."""

import hashlib
import json
from typing import IO, Any

from blr_dask.errors import BlrError
from blr_dask.locations import redact

_HEX_DIGITS = 16


class DamagedError(BlrError):
    """A file of ours is not as we wrote it. `fault` says so without a remedy, for callers that know a better."""

    def __init__(self, location: str, how: str = "fails its checksum") -> None:
        super().__init__(location, how)
        self.fault = f"{redact(location)} {how}"

    def __str__(self) -> str:
        return f"{self.fault}, so it is damaged. Restore it from a copy."


def checksum(data: bytes) -> str:
    """The first 64 bits of the SHA-256, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()[:_HEX_DIGITS]


def checksum_of_file(file: IO[bytes]) -> str:
    """The checksum of an open file's whole content."""
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()[:_HEX_DIGITS]  # type: ignore[call-overload]


def checksum_of_json(value: Any) -> str:
    """The checksum of a value, which is the same once it has been written as JSON and read again."""
    return checksum(json.dumps(value).encode())
