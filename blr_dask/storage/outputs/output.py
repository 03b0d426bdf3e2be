"""An output path: what is published there, and the writing of what follows it."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa
import xarray as xr

from blr_dask.checksums import DamagedError
from blr_dask.errors import BlrError, listing
from blr_dask.locations import is_url, redact
from blr_dask.storage import files
from blr_dask.storage.locks import locked
from blr_dask.storage.outputs.base import OutputSegment, OutputWriter, PublishedOutput
from blr_dask.storage.outputs.layout import OutputLayout, RowVariable, plain_values
from blr_dask.storage.outputs.parquet import ParquetWriter, PublishedParquet
from blr_dask.storage.outputs.staging import CLAIMS, LOCK, POINTER, ROW_HASHES, DiskStaging, ObjectStaging
from blr_dask.storage.outputs.zarr import PublishedZarr, ZarrWriter
from blr_dask.storage.packing import digest
from blr_dask.storage.zarr.arrays import refuse_names


def _is_parquet(output: str) -> bool:
    return output.lower().endswith(".parquet")


def _members(location: str) -> list[str]:
    return PublishedZarr.members(location) or PublishedParquet.members(location)


def _staging(output: str) -> DiskStaging | ObjectStaging:
    if is_url(output):
        return ObjectStaging(output, _members, ".parquet" if _is_parquet(output) else ".zarr")
    return DiskStaging(output, _members)


def _published(output: str) -> PublishedOutput | None:
    location = _staging(output).current()
    kind: type[PublishedOutput] = PublishedParquet if _is_parquet(output) else PublishedZarr
    if found := kind.at(location) if location else None:
        found.verify()
    return found


def overlaps(first: str, second: str) -> bool:
    """Whether one location is, or holds, the other."""
    one, other = (
        f"{each if is_url(each) else os.path.realpath(each)}".rstrip("/") + "/" for each in (first, second)
    )
    return one.startswith(other) or other.startswith(one)


def refuse_output(output: str, others: Iterable[tuple[str, str]], key: str = "predict.output") -> None:
    """Refuse a path that overlaps one of `others`, each with what it is, or that holds what is not ours."""
    remedy = f"Give `{key}` a path of its own."
    for what, location in others:
        if overlaps(output, location):
            raise BlrError(f"The output {redact(output)} overlaps the {what} {redact(location)}. {remedy}")
    names = files.entries(output)
    if is_url(output):  # a store that the pointer does not name may be ours all the same, and is left alone
        foreign = [
            name
            for name in names
            if name not in (POINTER, LOCK, CLAIMS, ROW_HASHES) and not name.startswith("run-")
        ]
    else:
        ours = {".DS_Store", *_members(output)}
        foreign = [name for name in names if files.intended(name) not in ours]
    if foreign:
        raise BlrError(
            f"The output {redact(output)} holds {listing(foreign)}, which blr did not write, or whose record "
            f"is damaged. {remedy}"
        )


class Output:
    """An output path whose lock is held."""

    def __init__(self, location: str, check_lock: Callable[[], None]) -> None:
        self.location = location
        self._check_lock = check_lock
        self._staging = _staging(location)

    @property
    def row_hashes(self) -> str:
        """The folder for the hashes of the rows that the output holds."""
        return self._staging.row_hashes

    def published(self) -> PublishedOutput | None:
        """What is there now, if it has a record. Raises DamagedError."""
        return _published(self.location)

    def clear(self) -> None:
        """Remove what killed runs left."""
        self._staging.clear()

    def begin(
        self, layout: OutputLayout, segments: Sequence[OutputSegment], earlier: PublishedOutput | None = None
    ) -> OutputWriter:
        """A writer of the segments' rows, which adds to `earlier` if all of that stays where it is."""
        kind: type[OutputWriter] = ParquetWriter if _is_parquet(self.location) else ZarrWriter
        if kind is ZarrWriter:
            remedy = "Rename the column, or give the output a name that ends in .parquet."
            refuse_names([*layout.variables, *layout.coordinates], self.location, remedy, reserved=r"^\.|::")
        current = self._staging.current()
        held = kind.held_by_readers(current) if current else []
        variables = [
            [name, str(each.dtype), str(each.source_type), layout.describe(name)]
            for name, each in layout.variables.items()
        ]
        places = [[each.rows.start, each.rows.stop, each.earlier_start] for each in segments]
        shape = [list(layout.sizes.items()), layout.grows, layout.digest_of_coordinates()]
        key = digest([variables, places, shape, layout.attributes, earlier and earlier.source_record, held])
        in_place = sum(len(each.rows) for each in segments if each.earlier_start == each.rows.start)
        kept = sum(len(each.rows) for each in segments if each.earlier_start is not None)
        writer = None
        if earlier and in_place == kept == earlier.rows:
            writer = kind.adding_to(earlier, layout, segments, key)
        writer = writer or kind.anew(earlier, layout, segments, key, held)
        self._check_lock()
        if writer.is_in_place:
            self.clear()
        else:
            writer = replace(writer, location=self._staging.stage(key, writer.members()))
        writer.begin()
        return writer

    def publish(self, writer: OutputWriter, receipts: Sequence[str], source_record: Mapping[str, Any]) -> str:
        """Reveal what was written, with a receipt for each run. Returns where readers find it."""
        self._check_lock()
        writer.finish(receipts, source_record)
        if writer.is_in_place:
            return writer.location
        self._check_lock()
        return self._staging.publish(writer.location)


@contextmanager
def locked_output(output: str) -> Iterator[Output]:
    """Hold an output's lock."""
    staging = _staging(output)
    with locked(staging.lock, output) as check:
        staging.recover()
        yield Output(output, check)


def published_at(output: str) -> PublishedOutput | None:
    """What is published at a path; None if it is absent or damaged."""
    try:
        return _published(output)
    except DamagedError:
        return None


def write_dataset(
    dataset: xr.Dataset, output: str, source_types: Mapping[str, pa.DataType] | None = None
) -> str:
    """Replace an output with a dataset that fits in memory, and return where readers find it.

    The rows are the dimensions that all its variables share. A variable may have one more. A coordinate takes
    its type from `source_types`.
    """
    data = {str(name): each.variable for name, each in dataset.data_vars.items()}
    sizes = {str(dim): size for dim, size in min(data.values(), key=lambda each: each.ndim).sizes.items()}
    variables = {}
    columns = {}
    for name, each in data.items():
        each = each.transpose(..., *sizes)
        values = plain_values(each.values)
        leading = each.dims[: each.ndim - len(sizes)]
        variables[name] = RowVariable(values.dtype, each.attrs, str(leading[0]) if leading else None)
        columns[name] = values.reshape(*values.shape[: len(leading)], math.prod(sizes.values()))
    coordinates = {str(name): each.variable for name, each in dataset.coords.items()}
    types = {name: kind for name, kind in (source_types or {}).items() if name in coordinates}
    layout = OutputLayout(sizes, variables, coordinates, dataset.attrs, coordinate_types=types)
    with locked_output(output) as place:
        writer = place.begin(layout, [OutputSegment(range(layout.rows))] if layout.rows else [])
        return place.publish(writer, [writer.write(run, [columns]) for run in writer.runs], {})
