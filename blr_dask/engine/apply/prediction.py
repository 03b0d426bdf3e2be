"""Predictions on the source's own grid: written to a store by the workers, or as a lazy dataset."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from blr_dask.core.block import Block
from blr_dask.engine.apply.forecast import Columns, Forecaster, Outcome
from blr_dask.engine.apply.settings import PredictSettings
from blr_dask.engine.dask import graph, plan
from blr_dask.engine.dask.memory import Limits, projected
from blr_dask.engine.fitted import Fitted
from blr_dask.errors import BlrError, BlrWarning
from blr_dask.rows.partition import Partition, PartitionInput, rows_of
from blr_dask.rows.pipeline import RowPipeline, regrouped
from blr_dask.sources import Request
from blr_dask.store import outputs
from blr_dask.store.packing import digest
from blr_dask.store.predictions import PredictionStore

_LARGEST_CHUNK = 2**20


def _chunks(sizes: Sequence[int], partitions: Sequence[Partition]) -> tuple[int, ...]:
    """A chunk shape whose chunks are equal runs in C order, and if possible divide the partitions."""
    longest = max(map(rows_of, partitions))
    rows = math.gcd(*(partition[0].offset for partition in partitions)) or longest
    if rows < min(longest, 2**15):
        rows = min(longest, 2**16)
    elif rows > _LARGEST_CHUNK:
        parts = -(-rows // _LARGEST_CHUNK)
        rows = next((rows // n for n in range(parts, 16 * parts) if rows % n == 0), 2**18)
    axis = next(axis for axis in range(len(sizes)) if math.prod(sizes[axis + 1 :]) <= 2 * _LARGEST_CHUNK)
    length = min(max(rows // math.prod(sizes[axis + 1 :]), 1), sizes[axis])
    while axis and sizes[axis] % length:
        length -= 1
    return (*[1] * axis, length, *sizes[axis + 1 :])


class Prediction:
    """Opens and checks the source at once, and reads no rows until asked."""

    def __init__(self, fitted: Fitted, source: Any, settings: PredictSettings) -> None:
        spec, keep = fitted.spec, settings.keep
        self.inputs = spec.inputs()
        self.table = fitted.opened(source, self.inputs | Request(raw=tuple(keep)))
        self.coordinates = self.table.row_coordinates
        kept = [name for name in keep if name not in self.table.grid_coordinates]
        self.raw = Request() | Request(raw=(*self.coordinates, *kept))
        self.forecaster = Forecaster(fitted, settings)
        names = self.forecaster.names
        if clash := next((name for name in names if [*names, *self.raw.raw].count(name) > 1), None):
            raise BlrError(
                f"Two outputs would be named {clash!r}. Rename a target, or take it out of `keep`."
            )
        request = self.inputs | self.raw
        read_bytes = max(file.read_bytes(request) for file in self.table.files)
        projected(read_bytes, spec, None, 1).refuse_beyond(Limits.here())
        pieces = plan.plan(self.table, request, spec.chunk_rows)
        self.chunks = _chunks(list(self.table.sizes.values()), pieces)
        self.partitions = plan.aligned(pieces, math.prod(self.chunks))
        self.attributes = self.forecaster.attributes

    def dataset(self) -> xr.Dataset:
        """Copied columns have tasks of their own, so that loading an index predicts nothing."""
        types: dict[str, Any] = dict.fromkeys(self.forecaster.names, np.dtype(float))
        variables = self._lazy("predict", partial(_predicted, self.forecaster), self.inputs, types)
        if self.raw.raw:
            variables |= self._lazy(
                "copy", _copied, self.raw, {name: self.table.raw_types[name] for name in self.raw.raw}
            )
        coordinates = {
            **self.table.grid_coordinates,
            **{name: variables.pop(name) for name in self.coordinates},
        }
        return xr.Dataset(variables, coordinates, self.attributes).drop_encoding()

    def _lazy(self, label: str, work: Any, request: Request, types: Mapping[str, Any]) -> dict[str, Any]:
        import dask.array as da

        results: list[Any] = graph.tasks(label, work, self.table, request, self.partitions)
        sizes = self.table.sizes
        lengths, variables = list(map(rows_of, self.partitions)), {}
        for name, dtype in types.items():
            meta = np.empty(0, dtype)
            parts = [
                da.from_delayed(each[name], (n,), meta=meta) for each, n in zip(results, lengths, strict=True)
            ]
            variables[name] = (tuple(sizes), da.concatenate(parts).reshape(tuple(sizes.values())))
        return variables

    def write(self, output: str, version: str) -> Outcome:
        types = dict.fromkeys(self.forecaster.names, np.dtype(float))
        types |= {name: self.table.raw_types[name] for name in self.raw.raw}
        if name := next((name for name in types if "/" in name or name.startswith(".")), None):
            raise BlrError(f"Zarr cannot hold an array named {name!r}. Rename the column.")
        attributes = {**self.attributes, "model_version": version}
        layout = [
            list(self.table.sizes.items()),
            self.chunks,
            {name: str(each) for name, each in types.items()},
        ]
        key = digest([attributes, layout, [partition[0].offset for partition in self.partitions]])
        listed = " ".join(
            name for name in (*self.coordinates, *self.table.grid_coordinates) if name not in self.table.sizes
        )
        with outputs.staged(output, key) as places:
            store = PredictionStore(places.building, self.table.sizes, self.chunks, types)
            store.create({name: {"coordinates": listed} for name in self.forecaster.names if listed})
            work = partial(_written, self.forecaster, store)
            outcome = graph.reduced(
                "Predicting", work, Outcome.__add__, self.table, self.inputs | self.raw, self.partitions
            )
            store.finish(self.table.grid_coordinates, attributes)
        return replace(outcome, location=places.final)


def _joined(parts: Sequence[Mapping[str, NDArray[Any]]]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _copied(part: PartitionInput) -> Columns:
    return _joined([block.raw for block in RowPipeline(Request()).numbered(part)])


def _predicted(forecaster: Forecaster, part: PartitionInput) -> Columns:
    from distributed import warn  # it reaches the client from a worker too

    columns, outcomes = zip(*(forecaster(block) for block in forecaster.blocks(part)), strict=True)
    for message in sum(outcomes, Outcome()).warnings():
        warn(message, BlrWarning)
    return _joined(columns)


def _whole_chunks(blocks: Iterator[Block], rows: int) -> Iterator[Block]:
    for block in regrouped(blocks, rows):
        for start in range(0, block.rows, rows):
            yield replace(block[start : start + rows], notes=block.notes)


def _written(forecaster: Forecaster, store: PredictionStore, part: PartitionInput) -> Outcome:
    """Safe to repeat, since the same rows give the same chunks."""
    key, done = part.key(), store.done(part.number)
    if key and done and done["key"] == key:
        part.tick(part.rows, reused=True)
        return replace(Outcome(*done["counts"]), reused=part.rows, notes=done["notes"])
    if done:
        store.mark(part.number, None)
    outcome = Outcome()
    for block in _whole_chunks(forecaster.blocks(part), math.prod(store.chunks)):
        columns, counted = forecaster(block)
        store.write(part.spans[0].offset + outcome.rows, {**columns, **block.raw})
        outcome += counted
    store.mark(part.number, {"key": key, "counts": outcome.counts(), "notes": outcome.notes})
    return outcome
