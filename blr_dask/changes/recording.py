"""Hashing rows while a fit reads them anyway, which spares its manifest a pass of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from blr_dask.arrays.block import Block
from blr_dask.changes.hashes import RowHasher
from blr_dask.rows.partition import Span
from blr_dask.sources import File, Reader, Request, Table
from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.packing import digest

_store: ContextVar[StatisticsCache | None] = ContextVar("hashes", default=None)


@contextmanager
def recording_hashes(store: StatisticsCache | None) -> Iterator[None]:
    """Within this, the tables that `recorded` returns write their rows' hashes to the store, if there is one."""
    token = _store.set(store)
    try:
        yield
    finally:
        _store.reset(token)


def recorded(table: Table, request: Request, targets: tuple[str, ...]) -> Table:
    """The table, whose readers of exactly these columns also hash them."""
    if (store := _store.get()) is None:
        return table
    files: list[Any] = [_RecordingFile(file, request, targets, store) for file in table.files]
    return replace(table, files=files)


def sorted_columns(request: Request) -> list[list[str]]:
    """A request's columns in a fixed order. Requests with the same columns give the same hashes."""
    return [sorted(names) for names in (request.numbers, request.levels, request.raw)]


def record_key(request: Request, span: Span, span_key: str | None) -> str:
    """The key under which a span's fingerprint and digests are recorded, if the span has that key."""
    return digest(["record", sorted_columns(request), span.location, span.start, span.stop, span_key])


@dataclass(frozen=True)
class _RecordingFile:
    file: File
    request: Request
    targets: tuple[str, ...]
    store: StatisticsCache

    def __getattr__(self, name: str) -> Any:
        """Its name, location, rows and the like are those of the file beneath."""
        return getattr(self.file, name)

    def reader(self, request: Request, start: int, stop: int) -> Any:
        reader: Any = self.file.reader(request, start, stop)
        if sorted_columns(request) != sorted_columns(self.request):
            return reader
        return _RecordingReader(
            reader, request, self.targets, self.store, (self.name, self.location, start, stop)
        )


@dataclass(frozen=True)
class _RecordingReader:
    reader: Reader
    request: Request
    targets: tuple[str, ...]
    store: StatisticsCache
    place: tuple[str, str, int, int]

    def fingerprint(self) -> str | None:
        return self.reader.fingerprint()

    def blocks(self) -> Iterator[Block]:
        span = Span(0, *self.place, offset=0, fingerprint=self.fingerprint())
        key = record_key(self.request, span, span.key)
        if self.store.get(key):  # an earlier pass has done it
            yield from self.reader.blocks()
            return
        hasher = RowHasher(self.targets, self.store)
        for block in self.reader.blocks():
            hasher.add(block)
            yield block
        self.store.put(key, [span.fingerprint, *hasher.finish()])
