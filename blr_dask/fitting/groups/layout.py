"""How a source's rows fall into groups and into shards."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from blr_dask.arrays.axis import Axis
from blr_dask.arrays.block import Block, Integers
from blr_dask.arrays.hashing import hashed
from blr_dask.errors import BlrError, listing
from blr_dask.fitting.training_rows import OpenedSource
from blr_dask.model_spec import ModelSpec
from blr_dask.noise import Ar1Noise
from blr_dask.noise.base import Shape

_SHARD_CELLS = 2**17
_ROWS_A_CELL = 64
_SHARDED_ROWS = 2**21
_MOST_ROWS = 2**25


@dataclass(frozen=True)
class GroupLayout:
    """How rows fall into the groups of `per`.

    If `per` names dimensions of a grid, `cells` has their lengths, in the grid's order, and keys count cells.
    Otherwise keys are hashes. AR(1) noise on a grid runs `along` an axis.
    """

    per: tuple[str, ...]
    sizes: Mapping[str, int]
    cells: Mapping[str, int]
    along: Axis | None

    @staticmethod
    def of(spec: ModelSpec, shape: Shape) -> "GroupLayout":
        """Refuses AR(1) noise whose series would not each lie in one group."""
        sizes = shape.sizes
        noise = spec.noise
        along = None
        is_grid = len(sizes) > 1 and set(spec.per) <= set(sizes)
        if isinstance(noise, Ar1Noise):
            along = noise.axis(shape)
            others = [name for name in sizes if name not in spec.per]
            if is_grid and len(others) == 1 and not (noise.along or noise.series):
                along = Axis.of(sizes, others[0])
            if along and (not is_grid or along.name in spec.per):
                raise BlrError(
                    f"The `ar1` noise runs along {along.name!r}, so `per` can name only the grid's other "
                    f"dimensions: {listing(name for name in sizes if name != along.name)}."
                )
            if not (along or noise.series) and sum(size > 1 for size in sizes.values()) > 1:
                raise BlrError(
                    f"Name the dimension of the series in `noise.along`: one of {listing(others)}."
                )
        cells = {name: size for name, size in sizes.items() if name in spec.per} if is_grid else {}
        return GroupLayout(spec.per, dict(sizes), cells, along)

    @property
    def cell_count(self) -> int:
        """How many cells a grid has; 1 for a table."""
        return math.prod(self.cells.values())

    @property
    def shards(self) -> int:
        """Into how many runs of cells the statistic is cut, each of which is merged and solved apart."""
        return -(-self.cell_count // _SHARD_CELLS)

    @property
    def _cells_come_first(self) -> bool:
        """Whether the first dimension is among the cells, so that a partition meets few of them."""
        return next(iter(self.sizes)) in self.cells

    def largest_shard(self, groups: int) -> int:
        """How many of so many groups one shard may hold. A table has only one."""
        return min(groups, _SHARD_CELLS) if self.cells else groups

    def sweeps(self, most: int) -> list[range]:
        """The shards, in runs of which a worker holds at most so many at once."""
        if self._cells_come_first:
            return [range(self.shards)]
        return [range(self.shards)[start : start + most] for start in range(0, self.shards, most)]

    def shards_held(self, sweeps: Sequence[range]) -> int:
        """How many shards a worker holds at once in these sweeps."""
        return 1 if self._cells_come_first else len(sweeps[0])

    @property
    def least_rows(self) -> int:
        """The fewest rows that make a partition worth the statistics that it sends on."""
        if self._cells_come_first:
            return _SHARDED_ROWS if self.shards > 1 else 0
        return min(_ROWS_A_CELL * self.cell_count, _MOST_ROWS)

    @property
    def follows_offsets(self) -> bool:
        """Whether keys change with the rows that come before, as they do if they count the first dimension."""
        return self._cells_come_first or bool(self.along and self.along.length)

    def shard_of(self, keys: Integers) -> Integers:
        """The shard of each cell."""
        return keys // _SHARD_CELLS

    def keys(self, block: Block) -> Integers:
        """The key of each row's group."""
        return (
            self._cells(block.positions) if self.cells else hashed([block.levels[name] for name in self.per])
        )

    def _cells(self, positions: Integers) -> Integers:
        if len(others := [name for name in self.sizes if name not in self.cells]) == 1:
            return Axis.of(self.sizes, others[0]).lines(positions)
        steps = [Axis.of(self.sizes, name).steps(positions) for name in self.cells]
        return np.ravel_multi_index(steps, tuple(self.cells.values()))


def least_group_rows(source: OpenedSource) -> int:
    """The fewest rows of a partition that `per` calls for; 0 without it."""
    return GroupLayout.of(source.spec, source.shape).least_rows if source.spec.per else 0
