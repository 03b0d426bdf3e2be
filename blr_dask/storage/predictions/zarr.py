"""Outputs in Zarr. The root's zarr.json holds every array's metadata, so writing it reveals new rows at once."""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, Self

import numpy as np

from blr_dask.errors import BlrError
from blr_dask.locations import is_url
from blr_dask.migration import FORMAT, upgrade_output
from blr_dask.sources.storage import content
from blr_dask.storage import files
from blr_dask.storage.packing import jsonable
from blr_dask.storage.predictions import arrays
from blr_dask.storage.predictions.arrays import Document
from blr_dask.storage.predictions.base import Published, Segment, Writer
from blr_dask.storage.predictions.layout import Columns, Layout, in_runs_of, plain_values
from blr_dask.storage.records import DamagedError, checksum_of_json

_ROOT = "zarr.json"
_MARK = "blr_dask_format"
_WRITTEN = "written"
_RECORD = "blr_dask_record"
_CHECKSUM = "blr_dask_checksum"
_USUAL_CHUNK = 2**16
_LARGEST_CHUNK = 2**20
_MOST_CELLS = 2**25  # in one chunk of every variable together, which a worker holds


def refuse_names(names: Iterable[str], output: str) -> None:
    """Refuse a name that cannot be a folder of a Zarr store."""
    marks = ["/", "\\", "\0", "::", "?versionId="] if is_url(output) else ["/", "\\", "\0", "::"]
    for name in names:
        is_reserved = not name or name.startswith(".") or name.casefold() == _ROOT
        if is_reserved or any(mark in name for mark in marks) or len(name.encode(errors="replace")) > 255:
            raise BlrError(
                f"Zarr cannot hold an array named {name[:300]!r}. Rename the column, or give the output a name "
                "that ends in .parquet."
            )


def _choose_chunks(layout: Layout, segments: Sequence[Segment]) -> tuple[int, ...]:
    """A chunk shape whose chunks are equal runs in C order, and if possible divide the segments."""
    if not (sizes := [max(size, 1) for size in layout.sizes.values()]):
        return ()
    width = sum(math.prod(layout.leading_shape(name)) for name in layout.variables)
    largest = max(1024, min(_LARGEST_CHUNK, _MOST_CELLS // width))
    longest = max((len(each.rows) for each in segments), default=1)
    rows = math.gcd(*(each.rows.start for each in segments)) or longest
    if layout.grows and rows < _USUAL_CHUNK // 2:
        rows = _USUAL_CHUNK
    elif rows < min(longest, _USUAL_CHUNK // 2):
        rows = min(longest, _USUAL_CHUNK)
    if rows > largest:
        parts = -(-rows // largest)
        rows = next((rows // n for n in range(parts, 16 * parts) if rows % n == 0), largest // 4)
    axis = next(axis for axis in range(len(sizes)) if math.prod(sizes[axis + 1 :]) <= 2 * largest)
    length = max(rows // math.prod(sizes[axis + 1 :]), 1)
    if axis or not layout.grows:
        length = min(length, sizes[axis])
    while axis and sizes[axis] % length:
        length -= 1
    return (*[1] * axis, length, *sizes[axis + 1 :])


def _describe_arrays(layout: Layout, chunks: Sequence[int]) -> dict[str, Document]:
    own = [name for name, variable in layout.variables.items() if variable.is_coordinate]
    dims = {*layout.sizes, *(variable.leading for variable in layout.variables.values())}
    listed = " ".join(name for name in (*own, *layout.coordinates) if name not in dims)
    documents = {}
    for name, variable in layout.variables.items():
        leading = {variable.leading: layout.leading_shape(name)[0]} if variable.leading else {}
        attributes = dict(variable.attributes)
        if listed and not variable.is_coordinate:
            attributes["coordinates"] = listed
        shape = [*(1 for _ in leading), *chunks]
        documents[name] = arrays.describe_array(
            leading | dict(layout.sizes), shape, variable.dtype, attributes
        )
    first = next(iter(layout.sizes), None)
    for name, coordinate in layout.coordinates.items():
        lengths = {dim: max(size, 1) for dim, size in coordinate.sizes.items()}
        if first in lengths:
            fitting = max(1, _USUAL_CHUNK // (math.prod(lengths.values()) // lengths[first]))
            lengths[first] = fitting if layout.grows else min(fitting, lengths[first])
        dtype = plain_values(coordinate.values).dtype
        documents[name] = arrays.describe_array(
            coordinate.sizes, [*lengths.values()], dtype, coordinate.attrs
        )
    return documents


def _chunk_paths(name: str, layout: Layout, chunks: Sequence[int], number: int) -> list[str]:
    """The files of a variable that hold chunk `number` of its rows: one, or one for each leading label."""
    counts = [-(-size // length) for size, length in zip(layout.sizes.values(), chunks, strict=True)]
    index = [int(each) for each in np.unravel_index(number, counts)]
    return [
        f"{name}/{arrays.chunk_key([*label, *index])}" for label in np.ndindex(layout.leading_shape(name))
    ]


def _chunk_numbers(rows: range, chunks: Sequence[int]) -> range:
    return range(rows.start // math.prod(chunks), -(-rows.stop // math.prod(chunks)))


def _read_root(location: str) -> dict[str, Any] | None:
    """The root's metadata, if it bears our mark."""
    try:
        root = json.loads(content(f"{location}/{_ROOT}") or b"null")
        return root if {_MARK, _WRITTEN} <= root["attributes"].keys() else None
    except (ValueError, TypeError, KeyError, AttributeError, IsADirectoryError):
        return None


@dataclass(frozen=True)
class PublishedZarr(Published):
    """`times` has the type of each variable of dates or durations."""

    documents: Mapping[str, Document]
    chunks: Sequence[int]
    times: Mapping[str, str]

    @classmethod
    def at(cls, location: str) -> Self | None:
        """The store there, if its root has a record."""
        root = _read_root(location)
        if root is None or not {_RECORD, _CHECKSUM} & root["attributes"].keys():
            return None
        attributes = root["attributes"]
        if attributes.pop(_CHECKSUM, None) != checksum_of_json(root):
            raise DamagedError(f"{location}/{_ROOT}")
        record = upgrade_output(json.loads(attributes.pop(_RECORD)))
        del attributes[_MARK], attributes[_WRITTEN]
        documents = root["consolidated_metadata"]["metadata"]
        return cls(location=location, attributes=attributes, documents=documents, **record)

    @staticmethod
    def members(location: str) -> list[str]:
        """The root and the arrays that it lists as `written`."""
        root = _read_root(location)
        return [_ROOT, *root["attributes"][_WRITTEN]] if root else []

    def paths(self) -> list[str]:
        """The root and every chunk."""
        return [
            _ROOT,
            *(f"{name}/{key}" for name, own in self.documents.items() for key in arrays.chunk_keys(own)),
        ]

    def verify_file(self, path: str) -> None:
        """Decode one chunk."""
        arrays.read_chunk(self.documents[path.partition("/")[0]], f"{self.location}/{path}")

    def is_settled(self) -> bool:
        """Whether each array's own metadata is that in the root."""
        found = (content(f"{self.location}/{name}/{_ROOT}") for name in self.documents)
        return list(found) == [json.dumps(own).encode() for own in self.documents.values()]

    def read(self, rows: range, layout: Layout, names: Collection[str]) -> Iterator[Columns]:
        """The rows, a chunk at a time."""
        stride = math.prod(self.chunks)
        first, *_ = layout.sizes
        length = self.rows // math.prod(size for dim, size in layout.sizes.items() if dim != first)
        then = Layout({**layout.sizes, first: length}, layout.variables, layout.coordinates, {})
        for number in _chunk_numbers(rows, self.chunks):
            wanted = slice(max(rows.start - number * stride, 0), rows.stop - number * stride)
            columns = {}
            for name in names:
                paths = _chunk_paths(name, then, self.chunks, number)
                found = [arrays.read_chunk(self.documents[name], f"{self.location}/{path}") for path in paths]
                values = np.stack(found).reshape(*layout.leading_shape(name), stride)[..., wanted]
                columns[name] = values.view(self.times[name]) if name in self.times else values
            yield columns


@dataclass(frozen=True)
class ZarrWriter(Writer):
    """Each chunk is a run of `prod(chunks)` rows in C order, and each of `runs` is of whole chunks.

    An addition writes chunks past the published shape, and the last chunk again with its old rows unchanged.
    The chunks before those are linked from the store at `linked`, unless it is done in place.
    """

    chunks: Sequence[int]
    documents: Mapping[str, Document]
    linked: str | None = None

    @classmethod
    def adding_to(
        cls, earlier: PublishedZarr, layout: Layout, segments: Sequence[Segment], key: str
    ) -> Self | None:
        """Possible if the arrays differ only in length, and the earlier rows' coordinates are the same.

        On a disk, the longer store is swapped in whole, so that the arrays' own metadata never disagree.
        """
        documents = _describe_arrays(layout, earlier.chunks)
        then, now = (
            {name: {**own, "shape": 0} for name, own in each.items()}
            for each in (earlier.documents, documents)
        )
        if then != now or layout.digest_of_coordinates(range(earlier.rows)) != earlier.coordinates:
            return None
        runs = _whole_chunks([each for each in segments if each.earlier_start is None], earlier.chunks)
        if runs and not is_url(earlier.location):
            return cls("", layout, runs, False, earlier.chunks, documents, linked=earlier.location)
        return cls(earlier.location, layout, runs, is_adding=True, chunks=earlier.chunks, documents=documents)

    @classmethod
    def anew(cls, earlier: Any, layout: Layout, segments: Sequence[Segment], key: str) -> Self:
        """Every row is written, in chunks that suit the segments."""
        chunks = _choose_chunks(layout, segments)
        runs = _whole_chunks(segments, chunks)
        documents = _describe_arrays(layout, chunks)
        return cls("", layout, runs, is_adding=False, chunks=chunks, documents=documents)

    def members(self) -> list[str]:
        """The root and the arrays."""
        return [_ROOT, *self.documents]

    def begin(self) -> None:
        """Create the arrays of a new store."""
        if self.is_adding:
            return
        self._write_documents()
        if folded := self.documents.keys() - set(files.entries(self.location)):
            raise BlrError(
                f"This file system cannot tell the array {min(folded)!r} from another of the output. Rename the "
                "column, or give the output a name that ends in .parquet."
            )

    def _write_documents(self) -> None:
        for name, document in self.documents.items():
            files.write(f"{self.location}/{name}/{_ROOT}", json.dumps(document).encode())

    def write(self, run: range, parts: Iterable[Columns]) -> str:
        """Write a run's chunks. Each has its own checksum, so the receipt is empty."""
        whole = in_runs_of(math.prod(self.chunks), parts)
        for number, columns in zip(_chunk_numbers(run, self.chunks), whole, strict=True):
            for name, variable in self.layout.variables.items():
                paths = _chunk_paths(name, self.layout, self.chunks, number)
                shape = [*([1] if variable.leading else []), *([-1, *self.chunks[1:]] if self.chunks else [])]
                for path, values in zip(paths, columns[name].reshape(len(paths), -1), strict=True):
                    (data,) = arrays.encode(self.documents[name], values.reshape(shape)).values()
                    files.write(f"{self.location}/{path}", data)
        return ""

    def verify(self, run: range, receipt: str) -> None:
        """Decode a run's chunks."""
        for number in _chunk_numbers(run, self.chunks):
            for name in self.layout.variables:
                for path in _chunk_paths(name, self.layout, self.chunks, number):
                    arrays.read_chunk(self.documents[name], f"{self.location}/{path}")

    def finish(self, receipts: Sequence[str], ledger: Mapping[str, Any]) -> None:
        """Bring in the linked chunks, write the coordinates, and then the root."""
        for number in _chunk_numbers(range(self.runs[0].start), self.chunks) if self.linked else ():
            for name in self.layout.variables:
                for path in _chunk_paths(name, self.layout, self.chunks, number):
                    files.link(f"{self.linked}/{path}", f"{self.location}/{path}")
        for name, coordinate in self.layout.coordinates.items():
            for key, data in arrays.encode(self.documents[name], plain_values(coordinate.values)).items():
                if not self.is_adding or content(f"{self.location}/{name}/{key}") != data:
                    files.write(f"{self.location}/{name}/{key}", data)
        paths = [f"{name}/{key}" for name, own in self.documents.items() for key in arrays.chunk_keys(own)]
        self.tidy(paths)
        if not is_url(self.location):
            own = {PurePosixPath(folder) for folder in {path.rpartition("/")[0] for path in paths}}
            folders = own.union(*(folder.parents for folder in own))
            files.flush(*(f"{self.location}/{folder}" for folder in folders))
        files.write(f"{self.location}/{_ROOT}", json.dumps(self._root(ledger)).encode())
        if self.is_adding:
            self._write_documents()

    def _root(self, ledger: Mapping[str, Any]) -> dict[str, Any]:
        layout = self.layout
        types = {name: arrays.stored_type(variable.dtype) for name, variable in layout.variables.items()}
        record = {
            "format": FORMAT,
            "rows": layout.rows,
            "ledger": ledger,
            "chunks": self.chunks,
            "times": {name: str(dtype) for name, dtype in types.items() if dtype.kind in "mM"},
            "coordinates": layout.digest_of_coordinates(),
        }
        # The record is text, since an attribute that is a mapping would stop `to_netcdf`.
        ours = {_MARK: FORMAT, _WRITTEN: list(self.documents), _RECORD: json.dumps(record)}
        root = {
            "zarr_format": 3,
            "node_type": "group",
            "attributes": jsonable(layout.attributes) | ours,
            "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": self.documents},
        }
        root["attributes"][_CHECKSUM] = checksum_of_json(root)
        return root


def _whole_chunks(segments: Sequence[Segment], chunks: Sequence[int]) -> list[range]:
    """Runs of whole chunks that cover adjacent segments, and are about as long as they."""
    if not segments:
        return []
    stride = math.prod(chunks)
    start = segments[0].rows.start
    stop = segments[-1].rows.stop
    cuts = {min(-(-each.rows.stop // stride) * stride, stop) for each in segments}
    return [range(*pair) for pair in pairwise([start - start % stride, *sorted(cuts)])]
