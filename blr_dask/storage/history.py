"""What happened to a model, run by run."""

import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from blr_dask.checksums import DamagedError
from blr_dask.errors import warn
from blr_dask.sources.storage import concurrently
from blr_dask.storage import files
from blr_dask.storage.records import read_record, write_record

_ROW = re.compile(r"([0-9]+)-[0-9a-f]{4}\.json")


@dataclass(frozen=True)
class History:
    """The history in a model's folder. Each row is a numbered file that is never rewritten."""

    model: str

    def _location(self, name: str = "") -> str:
        return f"{self.model}/history/{name}".rstrip("/")

    def _numbered(self) -> list[tuple[int, str]]:
        matches = filter(None, map(_ROW.fullmatch, files.entries(self._location())))
        return sorted((int(match[1]), match[0]) for match in matches)

    def last_number(self) -> int:
        """The number of the newest row, or 0 before the first."""
        return max((number for number, _ in self._numbered()), default=0)

    def add(self, row: Mapping[str, Any]) -> None:
        """Append a row. The random part of its name keeps two writers from replacing each other's."""
        write_record(self._location(f"{self.last_number() + 1:06d}-{uuid.uuid4().hex[:4]}.json"), row)

    def rows(self, most: int | None = None) -> list[dict[str, Any]]:
        """The newest `most` rows, or all, oldest first. A damaged one is left out with a warning."""
        names = [name for _, name in self._numbered()][-most if most else 0 :]
        rows = []
        for row in concurrently(self.model, self._read, names):
            if isinstance(row, DamagedError):
                warn(f"{row.fault}, so the history lacks that run. Restore the file, or delete it.")
            elif row:
                rows.append(row)
        return rows

    def _read(self, name: str) -> dict[str, Any] | DamagedError | None:
        try:
            return read_record(self._location(name))
        except DamagedError as error:
            return error
