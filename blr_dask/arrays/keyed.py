"""Rows of numbers that add up by key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Flags, Floats, Integers


@dataclass(frozen=True)
class KeyedSums:
    """A row of `values`, dense or sparse, for each row of the distinct and sorted `keys`. The group comes first."""

    keys: Integers
    values: Any

    @staticmethod
    def of(keys: Integers, values: Any, weights: Floats | None = None) -> "KeyedSums":
        """The weighted sum of the rows that have each key. `keys` is (rows,) or (rows, parts)."""
        distinct, adder = grouped(keys[:, None] if keys.ndim == 1 else keys, weights)
        return KeyedSums(distinct, adder @ values)

    @staticmethod
    def empty(width: int) -> "KeyedSums":
        """Dense sums of no rows, by group."""
        return KeyedSums(np.empty((0, 1), np.int64), np.empty((0, width)))

    @staticmethod
    def joined(parts: Sequence["KeyedSums"]) -> "KeyedSums":
        """The sum of several."""
        values = [part.values for part in parts]
        stacked = sparse.vstack(values, format="csr") if sparse.issparse(values[0]) else np.vstack(values)
        return KeyedSums.of(np.vstack([part.keys for part in parts]), stacked)

    def __add__(self, other: "KeyedSums") -> "KeyedSums":
        return KeyedSums.joined([self, other])

    @property
    def groups(self) -> Integers:
        """The group of each row."""
        return self.keys[:, 0]

    def by_group(self, groups: Integers, values: Floats) -> Floats:
        """For each of these rising groups, the sum of some values, of which each row has one."""
        return np.bincount(np.searchsorted(groups, self.groups), values, len(groups)).astype(float)

    def columns(self, groups: Integers) -> Floats:
        """Its own dense values, summed for each of these rising groups: (columns, groups)."""
        return np.array([self.by_group(groups, each) for each in self.values.T])


def grouped(keys: Integers, weights: Floats | None = None) -> tuple[Integers, sparse.csr_array]:
    """The distinct rows of `keys` in order, and the matrix that sums the rows of each, with their weights."""
    order = np.lexsort(keys.T[::-1]).astype(np.int32)  # which keeps the indices of sparse products small
    starts = np.flatnonzero(is_first(keys[order]))
    entries = np.ones(len(order)) if weights is None else weights[order]
    pointers = np.append(starts, len(order)).astype(np.int32)
    return keys[order[starts]], sparse.csr_array((entries, order, pointers), (len(starts), len(order)))


def is_first(keys: Integers) -> Flags:
    """Which rows of sorted keys differ from the row before."""
    flags = np.ones(len(keys), bool)
    flags[1:] = (keys[1:] != keys[:-1]).any(axis=1)
    return flags


def added_by_key(ours: Mapping[Any, Any], theirs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Two mappings as one, with the sum of their values where both have a key."""
    return {**ours} | {key: ours[key] + each if key in ours else each for key, each in theirs.items()}
