"""The pass that writes predictions to an output: all of them, or only those that it lacks."""

import operator
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blr_dask.errors import BlrError, warn
from blr_dask.execution import graph
from blr_dask.features.custom import source_digest
from blr_dask.locations import redact
from blr_dask.prediction.forecast import RowWork
from blr_dask.prediction.ledger import HASH_RANGE, Ledger, Piece, continued_pieces, hash_values, new_pieces
from blr_dask.prediction.outcome import Outcome
from blr_dask.prediction.prediction import Prediction, refuse_clash
from blr_dask.rows.partition import Partition, PartitionInput, Span
from blr_dask.sources.values import TEXT, as_raw
from blr_dask.storage import predictions
from blr_dask.storage.packing import digest
from blr_dask.storage.predictions import Columns, Layout, Published, Segment, Variable, Writer
from blr_dask.storage.predictions.layout import count_rows
from blr_dask.storage.records import DamagedError

VERSION = "model_version"
UNSAVED = "unsaved"


@dataclass(frozen=True)
class Written:
    """Where the output is. `outcome` counts the rows that were predicted, and `kept` those that it had already."""

    location: str
    outcome: Outcome
    kept: int


def write(prediction: Prediction, output: str, version: str, only_new: bool) -> Written:
    """Bring an output up to date with the source. With `only_new`, rows that it has keep their predictions."""
    layout = _output_layout(prediction.layout, version, only_new)
    types = {
        name: variable.dtype.str if variable.dtype != TEXT else "T"
        for name, variable in layout.variables.items()
    }
    code = [] if only_new else [source_digest(each) for each in prediction.fitted.spec.functions]
    ledger = Ledger(_settings(prediction.layout), types, code, prediction.request, [])
    with predictions.opened(output) as place:
        earlier = _published(place, only_new)
        pieces = _pieces(prediction, version, ledger, earlier, only_new)
        kept = sum(piece.span.rows for piece in pieces if piece.earlier_start is not None)
        if earlier and version != UNSAVED and _is_current(earlier, layout, _with_entries(ledger, pieces, {})):
            place.clear()
            return Written(earlier.location, Outcome(), layout.rows)
        segments = [Segment(_rows(piece.span), piece.earlier_start) for piece in pieces]
        writer = place.begin(layout, segments, earlier if kept else None)
        task = _Task(prediction.forecaster, writer, earlier if kept else None, pieces)
        done = task.run(prediction)
        location = place.publish(writer, done.receipts, _with_entries(ledger, pieces, done.hashes))
    return Written(location, done.outcome, kept)


def _rows(span: Span) -> range:
    return range(span.offset, span.offset + span.rows)


def _output_layout(layout: Layout, version: str, only_new: bool) -> Layout:
    layout = replace(layout, attributes={**layout.attributes, VERSION: version})
    if not only_new:
        return layout
    refuse_clash([VERSION, *{*layout.variables, *layout.coordinates, *layout.sizes}])
    return replace(layout, variables={**layout.variables, VERSION: Variable(TEXT)}, grows=True)


def _settings(layout: Layout) -> str:
    """Rows that were predicted under another digest cannot stand beside these."""
    first, *inner = layout.sizes.items()
    return digest(
        [{name: layout.describe(name) for name in layout.variables}, layout.attributes, first[0], inner]
    )


def _published(place: predictions.Output, only_new: bool) -> Published | None:
    try:
        found = place.published()
    except DamagedError as error:
        if only_new:
            raise BlrError(
                f"{error.fault}, so the earlier predictions cannot be kept. Restore it, or predict every row again "
                "with `--set predict.rows=all`."
            ) from None
        return None
    return found if found and found.ledger else None


def _pieces(
    prediction: Prediction, version: str, ledger: Ledger, earlier: Published | None, only_new: bool
) -> list[Piece]:
    if earlier and only_new:
        then = Ledger.from_json(earlier.ledger)
        if then.settings == ledger.settings and _can_convert(then.types, ledger.types):
            return continued_pieces(prediction, version, then)
        warn(
            f"{redact(earlier.location)} has other variables, settings or another grid than the job now asks for, "
            "so every row is predicted again."
        )
    return new_pieces(prediction, version, {})


def _can_convert(then: Mapping[str, str], now: Mapping[str, str]) -> bool:
    """A copied column's type follows all the source's files, so a new file may widen it."""
    kinds = [(np.dtype(then[name]).kind, np.dtype(now[name]).kind) for name in then.keys() & now.keys()]
    return all(old == new or new == "T" or {old, new} <= set("biuf") for old, new in kinds)


def _with_entries(ledger: Ledger, pieces: Sequence[Piece], hashes: Mapping[int, int]) -> dict[str, Any]:
    entries = [
        replace(piece.entry, values=hashes[number] % HASH_RANGE) if number in hashes else piece.entry
        for number, piece in enumerate(pieces)
    ]
    return replace(ledger, entries=entries).as_json()


def _is_current(earlier: Published, layout: Layout, ledger: Mapping[str, Any]) -> bool:
    same_coordinates = earlier.coordinates == layout.digest_of_coordinates()
    return earlier.ledger == ledger and same_coordinates and earlier.is_settled()


@dataclass
class _Done:
    """What some runs of rows came to. `hashes` are of the values that were read, by the piece's number."""

    outcome: Outcome = field(default_factory=Outcome)
    receipts: list[str] = field(default_factory=list)
    hashes: Counter[int] = field(default_factory=Counter)

    def __add__(self, other: "_Done") -> "_Done":
        return _Done(self.outcome + other.outcome, self.receipts + other.receipts, self.hashes + other.hashes)


class _Task:
    """Writes one of the writer's runs: each span of it is predicted, or copied from the earlier output."""

    def __init__(
        self, forecaster: RowWork, writer: Writer, earlier: Published | None, pieces: Sequence[Piece]
    ) -> None:
        self.forecaster = forecaster
        self.writer = writer
        self.earlier = earlier
        self.pieces = pieces
        self.starts = [piece.span.offset for piece in pieces]

    def run(self, prediction: Prediction) -> _Done:
        """The whole pass."""
        if not self.writer.runs:
            return _Done()
        partitions = list(map(self._partition, self.writer.runs))
        return graph.reduced(
            "Predicting", self, operator.add, prediction.table, prediction.request, partitions
        )

    def _piece_at(self, row: int) -> int:
        return bisect_right(self.starts, row) - 1

    def _partition(self, run: range) -> Partition:
        spans = []
        for piece in self.pieces[self._piece_at(run.start) : self._piece_at(run.stop - 1) + 1]:
            span = piece.span
            shift = piece.span.start - piece.span.offset
            start, stop = max(span.offset, run.start), min(span.offset + span.rows, run.stop)
            spans.append(replace(span, start=start + shift, stop=stop + shift, offset=start))
        return tuple(spans)

    def __call__(self, part: PartitionInput) -> _Done:
        key = None if self.writer.layout.attributes[VERSION] == UNSAVED else part.key()
        if mark := self.writer.resume(part.number, key):
            part.tick(part.rows, reused=part.rows)
            outcome = Outcome(**mark["outcome"])
            return _Done(
                replace(outcome, reused=outcome.rows), [mark["receipt"]], Counter(dict(mark["hashes"]))
            )
        done = _Done()
        receipt = self.writer.write(self.writer.runs[part.number], self._columns(part, done))
        self.writer.mark(
            part.number, key, receipt, {"outcome": asdict(done.outcome), "hashes": [*done.hashes.items()]}
        )
        return replace(done, receipts=[receipt])

    def _columns(self, part: PartitionInput, done: _Done) -> Iterator[Columns]:
        row = first = part.spans[0].offset
        for columns in self._predict_or_copy(part, done):
            rows = range(row, row + count_rows(columns))
            yield columns | {VERSION: self._versions(rows)} if self.writer.layout.grows else columns
            row = rows.stop
            part.tick(row - first, reused=row - first - done.outcome.rows)

    def _predict_or_copy(self, part: PartitionInput, done: _Done) -> Iterator[Columns]:
        """Spans that lay together in the earlier output are copied together, since they may share a chunk."""
        for shift, group in groupby(
            zip(part.spans, part.readers, strict=True), lambda pair: self._shift(pair[0])
        ):
            pairs = list(group)
            if shift is None:
                for span, reader in pairs:
                    yield from self._predict(
                        replace(part, spans=(span,), readers=(reader,), tick=_ignore), done
                    )
            else:
                yield from self._copy(range(pairs[0][0].offset + shift, _rows(pairs[-1][0]).stop + shift))

    def _shift(self, span: Span) -> int | None:
        """How much later a span's rows lie in the earlier output; None if it lacks them."""
        piece = self.pieces[self._piece_at(span.offset)]
        return None if piece.earlier_start is None else piece.earlier_start - piece.span.offset

    def _versions(self, rows: range) -> NDArray[Any]:
        pieces = self.pieces[self._piece_at(rows.start) : self._piece_at(rows.stop - 1) + 1]
        starts = [max(piece.span.offset, rows.start) for piece in pieces]
        return np.array([piece.entry.version for piece in pieces], TEXT).repeat(np.diff([*starts, rows.stop]))

    def _predict(self, part: PartitionInput, done: _Done) -> Iterator[Columns]:
        number = self._piece_at(part.spans[0].offset)
        start = part.spans[0].start
        for block in self.forecaster.blocks(part):
            if self.writer.layout.grows:
                done.hashes[number] += hash_values(block, start)
            columns, outcome = self.forecaster(block)
            done.outcome += outcome
            start += block.rows
            yield {**columns, **block.raw}

    def _copy(self, rows: range) -> Iterator[Columns]:
        assert self.earlier
        layout = self.writer.layout
        types = {name: each.dtype for name, each in layout.variables.items() if name != VERSION}
        for columns in self.earlier.read(rows, layout, types):
            yield {
                name: values if values.dtype == types[name] else as_raw(values, types[name])
                for name, values in columns.items()
            }


def _ignore(rows: int) -> None:
    """Progress is reported for a whole run, not for each of its spans."""
