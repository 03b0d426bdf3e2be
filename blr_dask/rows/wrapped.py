"""The base of files that add columns to the rows of another file."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

from blr_dask.arrays.block import Integers
from blr_dask.sources import File, Request


@dataclass(frozen=True)
class WrappedFile(ABC):
    """A `File` that passes every question on to `file`, without the columns that it supplies itself."""

    file: File

    def __getattr__(self, name: str) -> Any:
        """Its name, location, rows and the like are those of the file beneath."""
        return getattr(self.file, name)

    @abstractmethod
    def beneath(self, request: Request) -> Request:
        """What must be read from `file` to serve the request."""

    def cuts(self, request: Request) -> Integers:
        return self.file.cuts(self.beneath(request))

    def read_bytes(self, request: Request) -> int:
        return self.file.read_bytes(self.beneath(request))

    def snapshot(self, request: Request) -> Self:
        """See `Table.snapshot`."""
        copy = getattr(self.file, "snapshot", None)
        return replace(self, file=copy(self.beneath(request))) if copy else self
