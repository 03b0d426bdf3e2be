"""Whitening of AR(1) noise, which pairs each kept row with its predecessor in its series."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import qr

from blr_dask.arrays.axis import Axis
from blr_dask.arrays.block import Block
from blr_dask.features.tiler import tile_rows
from blr_dask.noise.base import Whitened, Whitener
from blr_dask.noise.boundary import Pairs
from blr_dask.noise.packed_tiles import TileBoundary, TilePairs, unpacked
from blr_dask.statistics.statistic import Statistic
from blr_dask.statistics.tile import Tile

if TYPE_CHECKING:
    from blr_dask.noise.series import SeriesTracker

LONGEST_GAP = 16  # while rho is estimated, and only then, rows further apart count as independent


class _PairWhitener(Whitener):
    """Finds each row's predecessor, across tiles, partitions and files. A subclass says what to accumulate."""

    def __init__(self, columns: tuple[str, ...], axis: Axis | None) -> None:
        self._columns = columns
        self._axis = axis
        self._like: Tile | None = None

    def identity(self) -> Any:
        return ["series", self._axis and [self._axis.stride, self._axis.length]]

    def of_pairs(self, pairs: TilePairs) -> Iterator[Whitened]:
        """What to accumulate of some rows and their predecessors."""
        raise NotImplementedError

    @cached_property
    def _tracker(self) -> "SeriesTracker":
        from blr_dask.noise.series import SeriesTracker  # which loads the compiler

        return SeriesTracker(self._columns, self._axis)

    def marked(self, block: Block) -> Block:
        return self._tracker.marked(block)

    def whitened(self, tile: Tile, block: Block) -> Iterator[Whitened]:
        self._like = self._like or tile[np.empty(0, int)]
        pairs = self._tracker.pair_tile(block, tile)
        if len(pairs.gaps):
            yield from self.of_pairs(pairs)

    def _in_tiles(self, pairs: Pairs, like: Tile | None) -> Iterator[Whitened]:
        if like is None:
            return
        step = tile_rows(like.size)
        for start in range(0, len(pairs.gaps), step):
            some = slice(start, start + step)
            rows, folds = unpacked(pairs.rows[some], like)
            before, _ = unpacked(pairs.before[some], like)
            yield from self.of_pairs(TilePairs(rows, before, pairs.gaps[some], folds))

    def boundary(self) -> TileBoundary:
        return TileBoundary(self._tracker.boundary(), self._like)

    def joined(self, left: TileBoundary, right: TileBoundary) -> tuple[TileBoundary, Iterator[Whitened]]:
        rows, _, pairs = left.rows.then(right.rows)
        like = left.like or right.like
        return TileBoundary(rows, like), self._in_tiles(pairs, like)

    def closed(self, whole: TileBoundary) -> Iterator[Whitened]:
        return self._in_tiles(whole.rows.starts()[1], whole.like)


class PraisWinsten(_PairWhitener):
    """The Prais-Winsten transform for GLS: (z − a·z′)/√(1 − a²), where z′ precedes z and a = rho^gap."""

    def __init__(self, columns: tuple[str, ...], axis: Axis | None, rho: float) -> None:
        super().__init__(columns, axis)
        self._rho = rho

    def identity(self) -> Any:
        return [*super().identity(), self._rho]

    def of_pairs(self, pairs: TilePairs) -> Iterator[Whitened]:
        rows, before, gaps, folds = pairs
        carried = self._rho * (gaps > 0)
        np.power(self._rho, gaps, out=carried, where=gaps > 1)
        variances = (1 - carried) * (1 + carried)
        scale = 1 / np.sqrt(variances)
        yield Whitened(rows.scaled(scale) + before.scaled(-carried * scale), folds, np.log(variances))


class LagStatistics(_PairWhitener):
    """The statistics for each length of gap, from which `statistic_at` gives the whitened one at any rho.

    They are those of z, z′ and z − z′ in the Gram form, and that of [z | z′] in the square-root form.
    """

    def __init__(self, columns: tuple[str, ...], axis: Axis | None, uses_qr: bool) -> None:
        super().__init__(columns, axis)
        self._uses_qr = uses_qr

    def identity(self) -> Any:
        return [*super().identity(), "lags"]

    def of_pairs(self, pairs: TilePairs) -> Iterator[Whitened]:
        gaps = np.where(pairs.gaps > LONGEST_GAP, 0, pairs.gaps)
        for gap in np.flatnonzero(np.bincount(gaps)):
            chosen = np.flatnonzero(gaps == gap)
            now = pairs.rows[chosen]
            earlier = pairs.before[chosen]
            if gap and self._uses_qr:
                yield Whitened(Tile.of(np.vstack([now.full(), earlier.full()])), None, key=f"{gap} both")
                continue
            yield Whitened(now, None, key=f"{gap} now")
            if gap:
                yield Whitened(earlier, None, key=f"{gap} before")
                yield Whitened(now + earlier.scaled(np.array(-1.0)), None, key=f"{gap} change")


def statistic_at(rho: float, lags: Mapping[str, Statistic]) -> Statistic:
    """The whitened statistic at this rho. In the Gram form, (z − az′)² = (1 − a)z² − a(1 − a)z′² + a(z − z′)²."""
    total = lags["0 now"]
    for gap in range(1, LONGEST_GAP + 1):
        a = rho**gap
        if pairs := lags.get(f"{gap} both"):
            now, before = np.hsplit(pairs.matrix, 2)
            root = qr((now - a * before) / np.sqrt(1 - a * a), mode="r")[0]
            part = replace(pairs, matrix=root[: now.shape[1]])
        elif pairs := lags.get(f"{gap} now"):
            part = pairs.scaled(1 / (1 + a)) + lags[f"{gap} before"].scaled(-a / (1 + a))
            part += lags[f"{gap} change"].scaled(a / (1 - a * a))
        else:
            continue
        total += replace(part, rows=pairs.rows, log_det=pairs.rows * np.log1p(-a * a))
    return total
