"""Noise that is correlated within each run of k rows, and independent between runs."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import ClassVar, Literal

import numpy as np
from pydantic import field_validator
from scipy.linalg import cholesky, solve_triangular

from blr_dask.arrays.block import Block, Floats
from blr_dask.arrays.matrices import spectrum
from blr_dask.errors import BlrError
from blr_dask.features.base import State
from blr_dask.noise.base import Noise, Variances, Whitened, Whitener
from blr_dask.spec import Array
from blr_dask.statistics.tile import Tile

MOST_BLOCK_ROWS = 4096


class _BlockWhitener(Whitener):
    def __init__(self, covariance: Floats) -> None:
        self.covariance = covariance
        self.stride = len(covariance)
        self.root = cholesky(covariance, lower=True)

    def whitened(self, tile: Tile, block: Block) -> Iterator[Whitened]:
        """A block that has lost rows has the matching part of the covariance. Like blocks go together."""
        number, place = np.divmod(block.positions, self.stride)
        _, starts, member = np.unique(number, return_index=True, return_inverse=True)
        present = np.zeros((len(starts), self.stride), bool)
        present[member, place] = True
        patterns, pattern_of = np.unique(present, axis=0, return_inverse=True)
        plain = tile.full()
        result = np.empty((tile.size, tile.rows))
        log_variances = np.empty(tile.rows)
        for at, kept in enumerate(patterns):
            root = self.root if kept.all() else cholesky(self.covariance[np.ix_(kept, kept)], lower=True)
            rows = starts[pattern_of.ravel() == at, None] + np.arange(len(root))
            solved = solve_triangular(
                root, plain[:, rows].reshape(-1, len(root)).T, lower=True, check_finite=False
            )
            result[:, rows] = solved.T.reshape(tile.size, *rows.shape)
            log_variances[rows] = 2 * np.log(np.diag(root))
        yield Whitened(Tile.of(result), block.folds, log_variances)


class BlockNoise(Noise):
    """Noise that is correlated within blocks of rows.

    `covariance` (k, k) for each run of k source rows. With k the number of rows, it is all of Σe.
    """

    kind: Literal["blocks"] = "blocks"
    covariance: Array
    is_correlated: ClassVar[bool] = True

    @field_validator("covariance")
    @classmethod
    def _is_a_covariance(cls, matrix: Floats) -> Floats:
        if matrix.ndim and len(matrix) > MOST_BLOCK_ROWS:
            raise ValueError(
                f"a block of {len(matrix):,} rows is past the limit of {MOST_BLOCK_ROWS:,}. "
                "Use smaller blocks, or `ar1` noise."
            )
        spectrum(matrix, "it", definite=True)
        return matrix

    @property
    def stride(self) -> int:
        return len(self.covariance)

    def check(self, sizes: Mapping[str, int]) -> list[str]:
        rows = prod(sizes.values())
        size = self.stride
        if rows != size and rows < 2 * size:
            raise BlrError(
                f"noise.covariance is {size}×{size}, but the table has {rows:,} rows. Give a {rows}×{rows} "
                "matrix for all of them, or the matrix of one block."
            )
        if rows % size:
            return [
                f"The table's {rows:,} rows are not a multiple of the noise block's {size}, so the last "
                f"{rows % size} are taken as the start of a block. Check that no rows are absent."
            ]
        return []

    def _of_rows(self, block: Block) -> Floats:
        return np.diag(self.covariance)[block.positions % self.stride][None]

    def whitener(self, state: State) -> Whitener:
        return _BlockWhitener(self.covariance)

    def variances(self, state: State) -> Variances:
        return self._of_rows
