"""The groups of a `per` model: what names them, which one a row is in, and their posteriors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from blr_dask.arrays.block import Block, Flags, Integers, Levels
from blr_dask.arrays.hashing import hashed
from blr_dask.arrays.index import shared_index
from blr_dask.features.spelling import KnownLevels
from blr_dask.solvers.groups.posteriors import GroupPosteriors
from blr_dask.sources import Table


@dataclass(frozen=True)
class GroupColumn:
    """A column of `per`: its distinct `labels`, the type that they spell, and its CF attributes."""

    name: str
    labels: Sequence[str]
    dtype: str
    attributes: Mapping[str, str]

    @staticmethod
    def of(table: Table, name: str, labels: Sequence[str]) -> "GroupColumn":
        """With the type that the column has in a source."""
        held = table.grid_coordinates.get(name)
        dtype = table.raw_types[name] if held is None else held.dtype
        attributes = table.attributes.get(name, {}) if held is None else held.attrs
        texts = {
            key: value for key, value in attributes.items() if isinstance(value, str) and key != "bounds"
        }
        return GroupColumn(name, labels, dtype.name if dtype.kind in "biufmM" else "object", texts)

    @cached_property
    def values(self) -> NDArray[Any]:
        """What each label spells."""
        texts = np.array(self.labels, object)
        kind = np.dtype(self.dtype).kind
        if kind == "m":
            return pd.to_timedelta(texts.astype(float), "D").round("us").to_numpy()
        return texts == "True" if kind == "b" else texts.astype(self.dtype)

    @cached_property
    def known(self) -> KnownLevels:
        """What numbers a row's label."""
        return KnownLevels(self.labels)


@dataclass(frozen=True)
class GroupModels:
    """The groups in order, and their posteriors.

    On a table `codes` (groups, columns) has each one's labels. On a grid it is None: every cell is a group.
    """

    columns: Sequence[GroupColumn]
    codes: Integers | None
    posteriors: GroupPosteriors

    @property
    def sizes(self) -> dict[str, int]:
        """The dimensions along which the groups lie."""
        if self.codes is None:
            return {column.name: len(column.labels) for column in self.columns}
        return {"group": len(self.codes)}

    @property
    def masked_share(self) -> float:
        """The share of a grid's cells that have no rows; 0 on a table."""
        return float(np.mean(self.posteriors.rows == 0)) if self.codes is None else 0.0

    @cached_property
    def _keys(self) -> pd.Index:
        assert self.codes is not None
        return shared_index(self._hashed(self.codes.T))

    def _hashed(self, codes: Iterable[Integers]) -> Integers:
        pairs = zip(codes, self.columns, strict=True)
        return hashed([Levels(own, tuple(column.labels)) for own, column in pairs])

    def places(self, block: Block) -> Integers:
        """Each row's group; −1 for one that the fit never met."""
        steps = [column.known.codes(block.levels[column.name]) for column in self.columns]
        if self.codes is not None:
            return self._keys.get_indexer(self._hashed(steps))
        cells = np.ravel_multi_index(steps, tuple(self.sizes.values()), mode="clip")
        return np.where(np.min(steps, axis=0) < 0, -1, cells)

    def fitted_places(self, block: Block) -> Integers:
        """Each row's group; −1 for one that the fit never met, or that had too few rows."""
        places = self.places(block)
        return np.where(np.isnan(self.posteriors.noise_variance[places, 0]), -1, places)

    def masks(self, block: Block) -> Flags:
        """The rows in cells that the fit found empty, such as land in a grid of the sea."""
        if self.codes is not None:
            return np.zeros(block.rows, bool)
        places = self.places(block)
        return (places >= 0) & (self.posteriors.rows[places] == 0)

    def codes_of(self, places: Integers | int) -> Any:
        """For each column, the numbers of these groups' labels."""
        return (
            np.unravel_index(places, tuple(self.sizes.values()))
            if self.codes is None
            else self.codes[places].T
        )

    def name(self, place: int) -> str:
        """A group's labels, for a message."""
        codes = self.codes_of(place)
        return ", ".join(
            f"{each.name} {each.labels[int(code)]}" for each, code in zip(self.columns, codes, strict=True)
        )

    def __len__(self) -> int:
        return math.prod(self.sizes.values())
