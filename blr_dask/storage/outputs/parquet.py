"""Outputs as a folder of Parquet files, whose names sort in the order of the rows."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from blr_dask.checksums import DamagedError, checksum, checksum_of_file
from blr_dask.locations import is_url
from blr_dask.migration import FORMAT, upgrade_output
from blr_dask.sources.storage import concurrently, content
from blr_dask.storage import files
from blr_dask.storage.columns import Columns, in_runs_of
from blr_dask.storage.outputs.base import OutputSegment, OutputWriter, PublishedOutput
from blr_dask.storage.outputs.layout import OutputLayout
from blr_dask.storage.outputs.tables import TableBuilder, as_columns, column_names
from blr_dask.storage.packing import digest, jsonable
from blr_dask.storage.records import decode_record, encode_record

# A table of no rows, with the record in its metadata: polars refuses a folder that holds any other kind of file.
_RECORD = "_blr_dask.parquet"
_RECORD_KEY = b"blr_dask_record"
_PART_KEYS = ("number", "tag", "start", "stop", "contents", "checksum")
_ROW_GROUP = 2**18
_MOST_CELLS = 2**25


@dataclass(frozen=True)
class ParquetPart:
    """One file, which holds rows start:stop. `contents` is a digest of its columns' types and its coordinates."""

    number: int
    tag: str
    start: int
    stop: int
    contents: str
    checksum: str = ""

    @property
    def name(self) -> str:
        """The file's name. No name is ever given to other rows, so a reader who listed an earlier output cannot mix."""
        return f"part-{self.number:06d}-{self.tag}.parquet"


def _verified_bytes(location: str, expected: str) -> bytes:
    if checksum(data := files.required_content(location)) != expected:
        raise DamagedError(location)
    return data


def _read_record(folder: str) -> dict[str, Any] | None:
    if (data := content(location := f"{folder}/{_RECORD}")) is None:
        return None
    try:
        return decode_record(pq.read_metadata(pa.BufferReader(data)).metadata[_RECORD_KEY], location)
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
        raise DamagedError(location, "cannot be decoded") from None


@dataclass(frozen=True)
class PublishedParquet(PublishedOutput):
    """A Parquet output as readers see it. `adding` names a file that was about to be added, and may be there."""

    parts: Sequence[ParquetPart]
    adding: Sequence[str] = ()

    @classmethod
    def at(cls, location: str) -> Self | None:
        """The folder there, if it has a record."""
        if (record := _read_record(location)) is None:
            return None
        record = upgrade_output(record)
        return cls(
            location=location,
            rows=record["rows"],
            attributes=record["attributes"],
            coordinates=record["coordinates"],
            source_record=record["ledger"],
            parts=[ParquetPart(*(part[key] for key in _PART_KEYS)) for part in record["parts"]],
            adding=record["adding"],
        )

    @staticmethod
    def members(location: str) -> list[str]:
        """The record and the files that it names."""
        try:
            found = PublishedParquet.at(location)
        except DamagedError:
            return []
        return [*found.paths(), *found.adding] if found else []

    def write_record(self, schema: pa.Schema) -> None:
        """Write the file that `at` reads."""
        record = {
            "format": FORMAT,
            "rows": self.rows,
            "attributes": jsonable(self.attributes),
            "coordinates": self.coordinates,
            "ledger": self.source_record,
            "parts": [dict(zip(_PART_KEYS, astuple(part), strict=True)) for part in self.parts],
            "adding": self.adding,
        }
        with (
            files.replacing(f"{self.location}/{_RECORD}") as file,
            pq.ParquetWriter(file, schema, write_page_checksum=True) as writer,
        ):
            writer.add_key_value_metadata({_RECORD_KEY: encode_record(record)})

    def paths(self) -> list[str]:
        """The record and the files of rows."""
        return [_RECORD, *(part.name for part in self.parts)]

    def verify_file(self, path: str) -> None:
        """Compare a whole file with its checksum."""
        _verified_bytes(
            f"{self.location}/{path}", next(part.checksum for part in self.parts if part.name == path)
        )

    def is_settled(self) -> bool:
        """Whether no file was about to be added."""
        return not self.adding

    def read(self, rows: range, layout: OutputLayout, names: Collection[str]) -> Iterator[Columns]:
        """The rows, a batch at a time. Each file is verified whole."""
        wanted = [column for name in names for column in column_names(layout, name)]
        for part in self.parts:
            if part.start >= rows.stop or part.stop <= rows.start:
                continue
            data = _verified_bytes(f"{self.location}/{part.name}", part.checksum)
            start = part.start
            for batch in pq.ParquetFile(pa.BufferReader(data)).iter_batches(columns=wanted):
                table = pa.table(batch[max(rows.start - start, 0) : max(rows.stop - start, 0)])
                start += len(batch)
                if len(table):
                    yield as_columns(table, layout, names)


@dataclass(frozen=True)
class ParquetWriter(OutputWriter):
    """The writer of a Parquet output.

    Each of `runs` is one of `parts`. `kept` has the earlier file of each other part, by the part's name.
    """

    builder: TableBuilder
    parts: Sequence[ParquetPart]
    kept: Mapping[str, str]
    earlier: PublishedParquet | None = None

    @staticmethod
    def held_by_readers(location: str) -> Any:
        """The names of the files there. They enter the `key`, from which new files take their names."""
        return PublishedParquet.members(location)

    @classmethod
    def adding_to(
        cls, earlier: PublishedParquet, layout: OutputLayout, segments: Sequence[OutputSegment], key: str
    ) -> Self | None:
        """Only one file can appear at a time, so one task writes all the new rows.

        That spares an object store the copying of the old files. On a disk they are linked into a new folder, which
        costs nothing and keeps temporary files out of the readers' way.
        """
        new = range(earlier.rows, layout.rows)
        if earlier.adding or not is_url(earlier.location) or len(new) > earlier.rows:
            return None
        old = [each for each in segments if each.earlier_start is not None]
        writer = cls.anew(earlier, layout, [*old, OutputSegment(new)] if new else old, key, [])
        if list(writer.parts[: len(earlier.parts)]) != list(earlier.parts):
            return None
        return replace(writer, location=earlier.location, is_in_place=True, kept={}, earlier=earlier)

    @classmethod
    def anew(
        cls,
        earlier: PublishedParquet | None,
        layout: OutputLayout,
        segments: Sequence[OutputSegment],
        key: str,
        held: Any,
    ) -> Self:
        """Earlier files are kept whole where they can be, and each other segment becomes a file."""
        builder = TableBuilder(layout)
        columns = [[each.name, str(each.type), str(each.metadata)] for each in builder.schema]
        types = digest([columns, builder.nullable] if builder.nullable else columns)

        def contents(rows: range) -> str:
            return digest([types, layout.digest_of_coordinates(rows)])[:16]

        whole = _parts_kept_whole(earlier.parts if earlier else [], segments)
        parts: list[ParquetPart] = []
        runs = []
        kept = {}
        for rows in (segment.rows for segment in segments):
            if parts and rows.start < parts[-1].stop:
                continue
            number = parts[-1].number + 1 if parts else 0
            old = whole.get(rows.start)
            stop = rows.start + old.stop - old.start if old else rows.stop
            if earlier and old and old.contents == contents(range(rows.start, stop)):
                renamed = old if old.number >= number else replace(old, number=number, tag=key[:8])
                parts.append(replace(renamed, start=rows.start, stop=stop))
                kept[parts[-1].name] = f"{earlier.location}/{old.name}"
            else:
                parts.append(ParquetPart(number, key[:8], rows.start, rows.stop, contents(rows)))
                runs.append(rows)
        return cls("", layout, runs, is_in_place=False, builder=builder, parts=parts, kept=kept)

    def members(self) -> list[str]:
        """The record and the files of rows."""
        return [_RECORD, *(part.name for part in self.parts)]

    def _location_of(self, run: range) -> str:
        return f"{self.location}/{next(part.name for part in self.parts if part.start == run.start)}"

    def begin(self) -> None:
        """Record the file that an addition is about to write as ours."""
        if self.earlier and self.runs:
            replace(self.earlier, adding=[self.parts[-1].name]).write_record(self.builder.schema)

    def write(self, run: range, parts: Iterable[Columns]) -> str:
        """Write a run's file. The receipt is its checksum."""
        schema = self.builder.schema
        length = max(1024, min(_ROW_GROUP, _MOST_CELLS // len(schema)))
        starts = run[::length]
        groups = in_runs_of((min(length, run.stop - start) for start in starts), parts)
        coded = [field.name for field in schema if not pa.types.is_floating(field.type)]
        with files.replacing(self._location_of(run)) as file:
            with pq.ParquetWriter(file, schema, write_page_checksum=True, use_dictionary=coded) as writer:
                for start, columns in zip(starts, groups, strict=True):
                    writer.write_table(self.builder.table(start, columns))
            return checksum_of_file(file)

    def verify(self, run: range, receipt: str) -> None:
        """Compare a run's file with its checksum."""
        _verified_bytes(self._location_of(run), receipt)

    def finish(self, receipts: Sequence[str], source_record: Mapping[str, Any]) -> None:
        """Bring in the kept files, and write the record."""

        def keep(name: str) -> None:
            files.link(self.kept[name], f"{self.location}/{name}")

        list(concurrently(self.location, keep, list(self.kept)))
        self.tidy(part.name for part in self.parts)
        written = {run.start: receipt for run, receipt in zip(self.runs, receipts, strict=True)}
        parts = [replace(part, checksum=written.get(part.start, part.checksum)) for part in self.parts]
        published = PublishedParquet(
            location=self.location,
            rows=self.layout.rows,
            attributes=self.layout.attributes,
            coordinates=self.layout.digest_of_coordinates(),
            source_record=source_record,
            parts=parts,
        )
        published.write_record(self.builder.schema)


def _parts_kept_whole(
    parts: Sequence[ParquetPart], segments: Sequence[OutputSegment]
) -> dict[int, ParquetPart]:
    """The earlier files whose rows all stay, and stay together, by the row at which they now start."""
    moved = {each.earlier_start: each.rows for each in segments}
    found = {}
    for part in parts:
        if first := moved.get(part.start):
            shift = first.start - part.start
            row = part.start
            while row < part.stop and row in moved and moved[row].start == row + shift:
                row += len(moved[row])
            if row == part.stop:
                found[first.start] = part
    return found
