"""The statistic in blocks, for rows that each touch one level of a huge factor."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Floats, Integers
from blr_dask.statistics.layout import LevelLayout
from blr_dask.statistics.statistic import Statistic


@dataclass(frozen=True, kw_only=True)
class LevelStatistic(Statistic):
    """ZᵀZ in three parts, for only the rising `levels` that the rows met.

    `matrix` is the part among the layout's rest, `blocks` (levels, k, k) the part among each level's own
    columns, and `links` (levels·k, rest) the part between the two.
    """

    kind: ClassVar[str] = "by_level"
    layout: LevelLayout
    levels: Integers
    blocks: Floats
    links: sparse.csr_array

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def arrays(self) -> list[np.ndarray]:
        return [self.matrix, self.levels, self.blocks, self.links.data, self.links.indices, self.links.indptr]

    def as_tree(self) -> list[Any]:
        layout = self.layout
        placed = [layout.size, layout.count, layout.firsts, layout.strides]
        return [*super().as_tree(), [placed, self.levels, self.blocks, self.links]]

    @classmethod
    def from_tree(cls, tree: list[Any]) -> "LevelStatistic":
        *dense, ((size, count, firsts, strides), levels, blocks, links) = tree
        layout = LevelLayout(size, count, tuple(firsts), tuple(strides))
        return cls(*dense, layout=layout, levels=levels, blocks=blocks, links=links)

    def __add__(self, other: Statistic) -> "LevelStatistic":
        assert isinstance(other, LevelStatistic)
        levels = np.concatenate([self.levels, other.levels])
        levels.sort(kind="stable")  # which merges two rising runs in linear time
        levels = levels[np.diff(levels, prepend=-1) > 0]
        ours = self.on_levels(levels)
        theirs = other.on_levels(levels)
        return replace(
            ours,
            matrix=self.matrix + other.matrix,
            rows=self.rows + other.rows,
            log_det=self.log_det + other.log_det,
            blocks=ours.blocks + theirs.blocks,
            links=ours.links + theirs.links,
        )

    def scaled(self, factor: float) -> "LevelStatistic":
        return replace(
            self, matrix=factor * self.matrix, blocks=factor * self.blocks, links=factor * self.links
        )

    def on_levels(self, levels: Integers) -> "LevelStatistic":
        """With zeros for those of these rising levels that it lacks. They include its own."""
        if len(levels) == len(self.levels):
            return self
        places = np.searchsorted(levels, self.levels)
        links = self.links
        width = self.layout.width
        blocks = np.zeros((len(levels), width, width))
        starts = np.zeros(len(levels) * width + 1, links.indptr.dtype)
        blocks[places] = self.blocks
        starts[self.layout.lines(places) + 1] = np.diff(links.indptr)
        entries = (links.data, links.indices, np.cumsum(starts, out=starts))
        return replace(
            self,
            levels=levels,
            blocks=blocks,
            links=sparse.csr_array(entries, (len(starts) - 1, links.shape[1])),
        )

    def renumbered(self, layout: LevelLayout, levels: Integers, places: Integers) -> "LevelStatistic":
        """In another layout, where its levels are `levels` and the columns of its rest lie at `places`."""
        size = len(layout.rest)
        order = np.argsort(levels, kind="stable")
        matrix = np.zeros((size, size))
        matrix[np.ix_(places, places)] = self.matrix
        links = self.links[layout.lines(order)]
        entries = (links.data, places.astype(links.indices.dtype)[links.indices], links.indptr)
        links = sparse.csr_array(entries, (links.shape[0], size))
        return replace(
            self, matrix=matrix, layout=layout, levels=levels[order], blocks=self.blocks[order], links=links
        )

    def diagonal(self) -> Floats:
        """Each column's sum of squares."""
        result = np.zeros(self.size)
        result[self.layout.rest] = np.diag(self.matrix)
        result[self.layout.owned(self.levels)] = np.einsum("lii->li", self.blocks)
        return result

    def cross(self, rows: Integers, columns: Integers) -> sparse.csr_array:
        our_rest, ours = self._choosers(rows)
        their_rest, theirs = self._choosers(columns)
        part = our_rest @ sparse.csr_array(self.matrix) @ their_rest.T
        if ours.nnz and their_rest.nnz:
            part = part + ours @ (self.links @ their_rest.T)
        if theirs.nnz and our_rest.nnz:
            part = part + (theirs @ (self.links @ our_rest.T)).T
        if ours.nnz and theirs.nnz:
            part = part + ours @ block_diagonal(self.blocks) @ theirs.T
        return sparse.csr_array(part)

    def _choosers(self, columns: Integers) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Matrices that pick these columns from the rest, and from the rows of `links`."""
        lines = np.full(self.size, -1)
        lines[self.layout.owned(self.levels).ravel()] = np.arange(self.links.shape[0])
        return _chooser(self.layout.places[columns], len(self.matrix)), _chooser(
            lines[columns], self.links.shape[0]
        )

    def times(self, vectors: Floats) -> Floats:
        owned = self.layout.owned(self.levels)
        rest = self.layout.rest
        result = np.zeros(vectors.shape)
        own = vectors[owned]
        result[rest] = self.matrix @ vectors[rest] + self.links.T @ vectors[owned.ravel()]
        result[owned] = np.einsum("lij,lj...->li...", self.blocks, own) + (
            self.links @ vectors[rest]
        ).reshape(own.shape)
        return result


def _chooser(places: Integers, count: int) -> sparse.csr_array:
    """A row for each place, with a one there unless it is negative."""
    rows = np.flatnonzero(places >= 0)
    return sparse.csr_array((np.ones(len(rows)), (rows, places[rows])), (len(places), count))


def block_diagonal(blocks: Floats) -> sparse.csr_array:
    """The sparse matrix with these (count, height, width) blocks along its diagonal."""
    count, height, width = blocks.shape
    columns = np.broadcast_to(np.arange(count * width).reshape(count, 1, width), blocks.shape)
    starts = np.arange(count * height + 1) * width
    return sparse.csr_array((blocks.ravel(), columns.ravel(), starts), (count * height, count * width))
