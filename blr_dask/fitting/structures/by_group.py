"""A small dense statistic for each group of `per`. Import this lazily: it compiles."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.utils import format_bytes

from blr_dask.arrays.block import Integers
from blr_dask.errors import BlrError
from blr_dask.execution.memory import CLIENT_BYTES, PROCESS_BYTES, Limits, Projection
from blr_dask.features.map import FeatureMap
from blr_dask.fitting.groups.layout import GroupLayout
from blr_dask.fitting.structures.base import Structure
from blr_dask.model_spec import ModelSpec
from blr_dask.noise.base import Whitened
from blr_dask.noise.boundary import Pairs
from blr_dask.statistics.by_group import GroupAccumulator, GroupStatistic
from blr_dask.statistics.tile import Tile

MOST_FEATURES = 300
_HELD = 5  # a worker holds about this many copies of a shard, as they wait, merge and are solved
_USUAL_GAPS = 3  # lengths of gap between the rows of a series, where a few are missing


@dataclass(frozen=True)
class GroupRows(Whitened):
    """Rows with the key of each one's group and, under AR(1) noise, as `pairs` with their predecessors."""

    groups: Integers | None = None
    pairs: Pairs | None = None


class _RowsAccumulator(GroupAccumulator):
    def add(self, piece: Whitened) -> None:
        assert isinstance(piece, GroupRows)
        assert piece.groups is not None
        if piece.pairs:
            self.add_pairs(piece.groups, *piece.pairs)
        else:
            self.add_rows(piece.groups, np.ascontiguousarray(piece.tile.full().T), piece.log_variances)


@dataclass(frozen=True, kw_only=True)
class ByGroup(Structure):
    """The structure of a model with `per`.

    The rows of different groups share no weight, so ZᵀZ is block diagonal. There are `count` groups.
    """

    layout: GroupLayout
    count: int
    uses_qr: bool = False

    def accumulator(self, like: Tile) -> _RowsAccumulator:
        return _RowsAccumulator(like.size, self.uses_qr)

    def saved(self, statistic: GroupStatistic, features: FeatureMap) -> Any:
        return vars(statistic)

    def restored(self, tree: Any, features: FeatureMap, targets: int) -> GroupStatistic:
        """Its key names every feature, so the columns are those of this map."""
        return GroupStatistic(**tree)

    def in_qr_form(self, features: FeatureMap, targets: int) -> "ByGroup":
        return replace(self, uses_qr=True)

    def _shard_bytes(self, spec: ModelSpec, features: FeatureMap) -> int:
        """What a worker needs to merge and solve one shard."""
        empty = GroupAccumulator(features.size + len(spec.target), self.uses_qr)
        each = empty.group_bytes(_USUAL_GAPS if spec.noise.is_correlated else 0)
        return _HELD * each * self.layout.largest_shard(max(self.count, 1))

    def sweeps(self, spec: ModelSpec, features: FeatureMap, limits: Limits) -> list[range]:
        """The shards, in runs that a worker has room for. Each run takes a reading of the rows."""
        return self.layout.sweeps(max(int(0.7 * limits.worker) // self._shard_bytes(spec, features), 1))

    def checked_memory(
        self, read_bytes: int, spec: ModelSpec, features: FeatureMap, partitions: int, limits: Limits
    ) -> Projection:
        size = features.size
        if size > MOST_FEATURES:
            raise BlrError(
                f"The model has {size:,} features, and with `per` the limit is {MOST_FEATURES}. Use smaller "
                "terms, or `max_features` for `auto`; or take products with a `categorical` term instead."
            )
        # The client holds each posterior's triangular root twice, as it gathers the batches.
        client = CLIENT_BYTES + 8 * self.count * len(spec.target) * size * (size + 8)
        shard = self._shard_bytes(spec, features)
        groups = f"{self.count:,} groups with {size} features each"
        if client > limits.client:
            raise BlrError(
                f"The posteriors of {groups} need {format_bytes(client)} on the client, which has "
                f"{format_bytes(limits.client)}. Use fewer features, or fit some of the groups at a time."
            )
        if PROCESS_BYTES + shard > limits.worker:
            raise BlrError(
                f"The statistics of {groups} need {format_bytes(PROCESS_BYTES + shard)} on a worker, which can "
                f"use {format_bytes(limits.worker)}. Use fewer features or fewer groups, or raise `cluster.memory`."
            )
        reading = Projection.of_reading(read_bytes)
        reading.refuse_beyond(limits)
        held = shard * self.layout.shards_held(self.sweeps(spec, features, limits))
        return Projection(size, reading.reading, held // limits.threads, client)
