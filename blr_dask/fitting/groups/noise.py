"""AR(1) noise under `per`. The pass sums each row with its predecessor, and each group's solve finds its rho."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import cached_property

from blr_dask.arrays.block import Block, Integers
from blr_dask.features.base import State
from blr_dask.features.map import FeatureMap
from blr_dask.fitting.groups.layout import GroupLayout
from blr_dask.fitting.structures.by_group import GroupRows
from blr_dask.noise import Ar1Noise, Noise
from blr_dask.noise.base import MeanModel, NoiseEstimate, Settled, Whitened, Whitener
from blr_dask.noise.boundary import Pairs
from blr_dask.noise.packed_tiles import TileBoundary
from blr_dask.noise.series import SeriesTracker
from blr_dask.statistics.tile import Tile


def noise_by_group(noise: Noise, layout: GroupLayout) -> Noise:
    """The job's noise, as the fit loop sees it when every group has its own."""
    return _Ar1ByGroup(**vars(noise), layout=layout) if isinstance(noise, Ar1Noise) else noise


class _Ar1ByGroup(Ar1Noise):
    """AR(1) noise with a rho for each group. The solves find them, so it needs no round of its own."""

    layout: GroupLayout

    @property
    def passes(self) -> int:
        return 0

    def estimate(self, mean: MeanModel, own: FeatureMap) -> NoiseEstimate:
        along = self.layout.along
        return Settled({"figures": {"along": along.name}, "axis": asdict(along)} if along else {})

    def whitener(self, state: State) -> Whitener:
        return _Pairing(self.ordering, self.layout)


class _Pairing(Whitener):
    """The whitener that leaves the rows as they are, each beside its predecessor.

    Its tiles are wholly dense, and need no packing.
    """

    def __init__(self, columns: tuple[str, ...], layout: GroupLayout) -> None:
        self._columns = columns
        self._layout = layout

    @cached_property
    def _tracker(self) -> SeriesTracker:
        return SeriesTracker(self._columns, self._layout.along, self._layout.keys)

    def marked(self, block: Block) -> Block:
        return self._tracker.marked(block)

    def whitened(self, tile: Tile, block: Block) -> Iterator[Whitened]:
        yield _piece(self._tracker.pair(block.positions, tile.dense.T))

    def boundary(self) -> TileBoundary:
        return TileBoundary(self._tracker.boundary(), None)

    def joined(self, left: TileBoundary, right: TileBoundary) -> tuple[TileBoundary, Iterator[Whitened]]:
        rows, groups, pairs = left.rows.then(right.rows)
        return TileBoundary(rows, None), _pieces(groups, pairs)

    def closed(self, whole: TileBoundary) -> Iterator[Whitened]:
        return _pieces(*whole.rows.starts())


def _piece(pairs: Pairs, groups: Integers | None = None) -> GroupRows:
    return GroupRows(Tile.of(pairs.rows.T), None, groups=groups, pairs=pairs)


def _pieces(groups: Integers, pairs: Pairs) -> Iterator[Whitened]:
    if len(groups):
        yield _piece(pairs, groups)
