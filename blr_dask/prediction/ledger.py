"""Which rows of the source an output holds, and so which of them need no predicting tonight."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blr_dask.arrays.block import Block
from blr_dask.errors import BlrError
from blr_dask.execution import graph, plan
from blr_dask.prediction.prediction import Prediction
from blr_dask.rows.partition import PartitionInput, Span
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request, Table
from blr_dask.sources.storage import each

HASH_RANGE = 2**64


@dataclass(frozen=True)
class Entry:
    """Rows start:stop of one file, as `version` predicted them.

    `fingerprint` names them as they were stored. `values` is a hash of what was read, which tells rows that
    were only written again, as the last chunk of a store is by an append, from rows that changed.
    """

    name: str
    location: str
    start: int
    stop: int
    version: str
    fingerprint: str | None
    values: int | None


@dataclass(frozen=True)
class Ledger:
    """An output's rows in order.

    `settings` is a digest of its variables, and `types` has each one's type. `code` has the digests of the
    model's functions, where they decide whether the output is current.
    """

    settings: str
    types: dict[str, str]
    code: list[str | None]
    request: Request
    entries: Sequence[Entry]

    def as_json(self) -> dict[str, Any]:
        """Plain values, equal to what comes back from a file."""
        request = {form: list(names) for form, names in vars(self.request).items()}
        return vars(self) | {
            "request": request,
            "entries": [[*vars(entry).values()] for entry in self.entries],
        }

    @staticmethod
    def from_json(plain: Mapping[str, Any]) -> "Ledger":
        """The inverse of `as_json`."""
        request = Request(**{form: tuple(names) for form, names in plain["request"].items()})
        return Ledger(**{**plain, "request": request, "entries": [Entry(*row) for row in plain["entries"]]})


@dataclass(frozen=True)
class Piece:
    """A span of the source and its entry. If the published output has its rows, they start at `earlier_start`."""

    span: Span
    entry: Entry
    earlier_start: int | None = None


def hash_values(block: Block, start: int) -> int:
    """A hash of rows that begin at row `start` of their file. The hashes of adjacent rows add up."""
    state = pd.util.hash_array(np.arange(start, start + block.rows))
    columns = [pd.util.hash_array(values) for _, values in sorted(block.numbers.items())]
    columns += [_hash_column(values) for _, values in sorted(block.raw.items())]
    for _, levels in sorted(block.levels.items()):
        columns.append(_hash_column(np.array([*levels.labels, ""], object))[levels.codes])
    for column in columns:
        state = pd.util.hash_array(state ^ column)
    return int(state.sum())


def _hash_column(values: NDArray[Any]) -> NDArray[np.uint64]:
    """A whole number hashes alike in any type, since a new file may widen a column's."""
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            whole = values.astype(np.int64)
        return pd.util.hash_array(np.where(whole == values, whole, values.astype(float).view(np.int64)))
    types: dict[str, Any] = {"T": object, "b": np.int64, "i": np.int64, "u": np.int64}
    return pd.util.hash_array(values.astype(types.get(values.dtype.kind, values.dtype), copy=False))


def _hash_partition(part: PartitionInput) -> list[int]:
    total = 0
    start = part.spans[0].start
    for block in RowPipeline(Request()).numbered(part):
        total += hash_values(block, start)
        start += block.rows
    return [total % HASH_RANGE]


def _hashes(table: Table, request: Request, spans: Sequence[Span]) -> list[int]:
    if not spans:
        return []
    return graph.reduced(
        "Comparing", _hash_partition, operator.add, table, request, [(span,) for span in spans]
    )


def _fingerprints(table: Table, request: Request, spans: Sequence[Span]) -> list[str | None]:
    def fingerprint(span: Span) -> str | None:
        reader: Any = table.files[span.file].reader(request, span.start, span.stop)
        return reader.fingerprint()

    return list(each(table.files[0].location, fingerprint, spans))


def new_pieces(prediction: Prediction, version: str, stops: Mapping[int, Sequence[int]]) -> list[Piece]:
    """The source in pieces for `version` to predict. A file, by its number, is cut at `stops` first."""
    table = prediction.table
    spans = []
    planned = (span for (span,) in plan.plan(table, prediction.request, prediction.fitted.spec.chunk_rows))
    for number, group in groupby(planned, lambda span: span.file):
        own = list(group)
        cuts = [0, *stops.get(number, ())]
        cuts += [span.stop for span in own if span.stop > cuts[-1]]
        spans += [replace(own[0], start=a, stop=b, offset=own[0].offset + a) for a, b in pairwise(cuts)]
    return [
        Piece(span, Entry(span.name, span.location, span.start, span.stop, version, fingerprint, None))
        for span, fingerprint in zip(spans, _fingerprints(table, prediction.request, spans), strict=True)
    ]


def continued_pieces(prediction: Prediction, version: str, ledger: Ledger) -> list[Piece]:
    """The source in pieces, of which those that the ledger has, unchanged, keep their predictions."""
    earlier = _earlier_entries(prediction.table, ledger)
    stops = {number: [entry.stop for entry, _ in own] for number, own in earlier.items()}
    pieces = new_pieces(prediction, version, stops)
    known = {(number, entry.start): (entry, start) for number, own in earlier.items() for entry, start in own}
    pairs = [
        (piece, known[key][0]) for piece in pieces if (key := (piece.span.file, piece.span.start)) in known
    ]
    if ledger.request == prediction.request:
        prints = [piece.entry.fingerprint for piece, _ in pairs]
        same = _unchanged(prediction.table, ledger.request, pairs, prints)
        hashes: Iterable[int | None] = [entry.values for _, entry in same]
    else:
        same = _unchanged_as_read_before(prediction, ledger.request, pairs)
        hashes = _hashes(prediction.table, prediction.request, [piece.span for piece, _ in same])
    kept = {}
    for (piece, entry), values in zip(same, hashes, strict=True):
        own = replace(piece.entry, version=entry.version, values=values)
        start = known[piece.span.file, entry.start][1]
        kept[piece.span.offset] = Piece(piece.span, own, start)
    return [kept.get(piece.span.offset, piece) for piece in pieces]


def _earlier_entries(table: Table, ledger: Ledger) -> dict[int, list[tuple[Entry, int]]]:
    """By a file's number, its entries that it is still long enough for, each with its row in the output.

    A file is known by its location, or if the source has moved, by its name.
    """
    starts = accumulate((entry.stop - entry.start for entry in ledger.entries), initial=0)
    by_location: dict[str, list[tuple[Entry, int]]] = {}
    for entry, start in zip(ledger.entries, starts, strict=False):
        by_location.setdefault(entry.location, []).append((entry, start))
    present = {file.location for file in table.files}
    by_name = {own[0][0].name: own for location, own in by_location.items() if location not in present}
    found = {}
    for number, file in enumerate(table.files):
        own = by_location.pop(file.location, None) or by_name.pop(file.name, [])
        found[number] = [(entry, start) for entry, start in own if entry.stop <= file.rows]
    return found


Pairs = list[tuple[Piece, Entry]]


def _unchanged(table: Table, request: Request, pairs: Pairs, fingerprints: Sequence[str | None]) -> Pairs:
    """The pairs whose rows are those of their entry. Only rows that were written since then are read."""
    same = []
    doubtful = []
    for (piece, entry), fingerprint in zip(pairs, fingerprints, strict=True):
        if fingerprint and fingerprint == entry.fingerprint:
            same.append((piece, entry))
        elif entry.values is not None:
            doubtful.append((piece, entry))
    hashes = _hashes(table, request, [piece.span for piece, _ in doubtful])
    return same + [pair for pair, found in zip(doubtful, hashes, strict=True) if found == pair[1].values]


def _unchanged_as_read_before(prediction: Prediction, request: Request, pairs: Pairs) -> Pairs:
    """The same, when the model that wrote the ledger had other inputs than this one."""
    try:
        table = prediction.fitted.opened(prediction.source, request)
    except BlrError:  # the source has lost one of those columns
        return []
    if [file.rows for file in table.files] != [file.rows for file in prediction.table.files]:
        return []
    return _unchanged(
        table, request, pairs, _fingerprints(table, request, [piece.span for piece, _ in pairs])
    )
