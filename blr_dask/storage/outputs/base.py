"""What each format of output provides: a view of what is published, and a writer of what comes next."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from blr_dask.checksums import DamagedError
from blr_dask.errors import BlrError
from blr_dask.locations import redact
from blr_dask.sources.storage import concurrently
from blr_dask.storage import files
from blr_dask.storage.claims import is_ours
from blr_dask.storage.columns import Columns
from blr_dask.storage.outputs.layout import OutputLayout
from blr_dask.storage.records import read_cached_record, write_record

PROGRESS = ".progress"


@dataclass(frozen=True)
class OutputSegment:
    """Some rows of the coming output. If the published one has them, they start there at `earlier_start`."""

    rows: range
    earlier_start: int | None = None


@dataclass(frozen=True)
class PublishedOutput(ABC):
    """An output as readers see it.

    `coordinates` is a digest. `source_record` says which rows of the source it holds, in a form that only the
    caller knows; it is empty for totals.
    """

    location: str
    rows: int
    attributes: Mapping[str, Any]
    coordinates: str
    source_record: Mapping[str, Any]

    @classmethod
    @abstractmethod
    def at(cls, location: str) -> Self | None:
        """The output there, if there is one of this format and with a record. Raises DamagedError."""

    @staticmethod
    @abstractmethod
    def members(location: str) -> list[str]:
        """The names that an output of this format records as ours; none if there is no such record."""

    @abstractmethod
    def paths(self) -> list[str]:
        """Its files, the first being the one that records the others."""

    @abstractmethod
    def verify_file(self, path: str) -> None:
        """Raise DamagedError if one of its files of rows fails its checksum."""

    @abstractmethod
    def is_settled(self) -> bool:
        """False if an addition was cut short, and left something for the next writer to put right."""

    @abstractmethod
    def read(self, rows: range, layout: OutputLayout, names: Collection[str]) -> Iterator[Columns]:
        """Some rows of some of the layout's variables, in the types in which they are stored."""

    def verify(self) -> None:
        """Raise DamagedError if a file is missing, or has been harmed by a write since it was recorded."""
        record, *paths = self.paths()
        written = files.modified_times(self.location)
        suspects = [path for path in paths if path not in written or written[path] > written[record]]
        list(concurrently(self.location, self.verify_file, suspects))


@dataclass(frozen=True)
class OutputWriter(ABC):
    """Writes each of `runs` of a layout's rows, on any worker and in any order. The other rows are there already.

    It `is_in_place` if its `location` is the published output. Otherwise it is given a folder that nobody reads yet.
    """

    location: str
    layout: OutputLayout
    runs: Sequence[range]
    is_in_place: bool

    @staticmethod
    @abstractmethod
    def held_by_readers(location: str) -> Any:
        """What those who opened the output there, or one before it, may still ask for, as plain values."""

    @classmethod
    @abstractmethod
    def adding_to(
        cls, earlier: Any, layout: OutputLayout, segments: Sequence[OutputSegment], key: str
    ) -> Self | None:
        """A writer of the rows that follow the earlier output's, if they can be added to it in one step."""

    @classmethod
    @abstractmethod
    def anew(
        cls, earlier: Any, layout: OutputLayout, segments: Sequence[OutputSegment], key: str, held: Any
    ) -> Self:
        """A writer of a whole output, which a reader cannot take for one that is `held_by_readers`."""

    @abstractmethod
    def members(self) -> list[str]:
        """The names that it puts at the top of its folder."""

    @abstractmethod
    def begin(self) -> None:
        """Prepare for `write`."""

    @abstractmethod
    def write(self, run: range, parts: Iterable[Columns]) -> str:
        """Write one run, and return a receipt for it. Safe to repeat."""

    @abstractmethod
    def verify(self, run: range, receipt: str) -> None:
        """Raise DamagedError unless a run is as it was written."""

    @abstractmethod
    def finish(self, receipts: Sequence[str], source_record: Mapping[str, Any]) -> None:
        """See that all is there, and write the record that makes it an output."""

    def resume(self, number: int, key: str | None) -> dict[str, Any] | None:
        """The mark that a killed run left on a run of rows, if it has this key and those rows are sound."""
        if self.is_in_place:
            return None
        location = f"{self.location}/{PROGRESS}/{number}"
        if (mark := read_cached_record(location)) is None:
            return None
        try:
            if key and mark["key"] == key:
                self.verify(self.runs[number], mark["receipt"])
                return mark
        except DamagedError:
            pass
        files.remove(location)
        return None

    def mark(self, number: int, key: str | None, receipt: str, notes: Mapping[str, Any]) -> None:
        """Record that a run of rows is written, for `resume`."""
        if not self.is_in_place:
            write_record(f"{self.location}/{PROGRESS}/{number}", {**notes, "key": key, "receipt": receipt})

    def tidy(self, expected: Iterable[str]) -> None:
        """Refuse to go on if a file is not there, and remove the marks and what killed writes left."""
        found = files.walk(self.location)
        if lacking := set(expected).difference(found):
            raise BlrError(
                f"{redact(self.location)}/{min(lacking)} was written but is not there, so nothing was published. "
                "Check that every worker sees this path, and that the file system can hold that name."
            )
        members = {PROGRESS, *self.members()}
        spent = (path for path in found if path.startswith(f"{PROGRESS}/") or path != files.intended(path))
        files.remove_within(self.location, (path for path in spent if is_ours(path, members)))
        files.remove_empty_folders(f"{self.location}/{PROGRESS}", lambda path: False)
