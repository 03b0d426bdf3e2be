"""The statistic as one dense matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from blr_dask.arrays.block import Floats, Integers
from blr_dask.features.map import FeatureMap
from blr_dask.fitting.structures.base import PooledStructure
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.priors import Prior
from blr_dask.solvers.problem import Problem, problems
from blr_dask.statistics.kernels import GramKernel, Kernel, QrKernel
from blr_dask.statistics.statistic import Statistic
from blr_dask.statistics.tile import Tile


@dataclass(frozen=True, kw_only=True)
class Dense(PooledStructure[Problem]):
    """ZᵀZ, or if it `uses_qr` the triangular R of Z = QR."""

    uses_qr: bool = False

    def kernel(self, like: Tile) -> Kernel:
        return QrKernel(like) if self.uses_qr else GramKernel(like)

    def saved(self, statistic: Statistic, features: FeatureMap) -> Any:
        used, tree = dense_block_tree(statistic)
        return tree | {"columns": columns_tree(features, used)}

    def restored(self, tree: Any, features: FeatureMap, targets: int) -> Statistic | None:
        if (places := column_places(features, tree["columns"])) is None:
            return None
        return dense_block(tree, self.uses_qr).moved(places, features.size + targets)

    def problems(
        self, statistic: Statistic, intercept: bool, variance: float | None, target_shifts: Floats
    ) -> list[Problem]:
        return problems(statistic, intercept, variance, target_shifts)

    def solve(
        self,
        problem: Problem,
        prior: Prior,
        features: FeatureMap,
        folds: Sequence[tuple[Problem, Problem]],
        start: Posterior | None,
    ) -> Posterior:
        return prior.solve(problem, features.structure, folds, start)

    def in_qr_form(self, features: FeatureMap, targets: int) -> "Dense":
        return replace(self, uses_qr=True)


def dense_block_tree(statistic: Statistic) -> tuple[Integers, dict[str, Any]]:
    """The columns in use, and the dense block among them as plain values. A day's file may use few levels."""
    matrix = statistic.matrix
    used = np.flatnonzero(matrix.any(axis=0))
    return used, {
        **_entries(matrix if len(used) == len(matrix) else matrix[np.ix_(used, used)]),
        "rows": statistic.rows,
        "log_det": statistic.log_det,
    }


def dense_block(tree: dict[str, Any], uses_qr: bool) -> Statistic:
    """The inverse of `dense_block_tree`, among the columns that were in use."""
    return Statistic(_matrix(tree), uses_qr, tree["rows"], tree["log_det"])


def _entries(matrix: Floats) -> dict[str, Any]:
    """A square matrix whole or, if it is mostly zeros, its other entries. Every bit is kept, even that of −0."""
    bits = matrix.view(np.uint64)
    is_set = bits != 0
    if 2 * np.count_nonzero(is_set) >= bits.size:
        return {"matrix": matrix}
    rows, columns = np.divmod(np.flatnonzero(is_set), len(matrix))
    is_symmetric = np.array_equal(bits[rows, columns], bits[columns, rows])
    places = np.array([rows, columns], np.min_scalar_type(len(matrix)))
    if is_symmetric:
        places = places[:, rows <= columns]
    return {"size": len(matrix), "places": places, "values": matrix[*places], "is_symmetric": is_symmetric}


def _matrix(tree: dict[str, Any]) -> Floats:
    """The inverse of `_entries`."""
    if "matrix" in tree:
        return tree["matrix"]
    matrix = np.zeros((tree["size"], tree["size"]))
    rows, columns = tree["places"]
    matrix[rows, columns] = tree["values"]
    if tree["is_symmetric"]:
        matrix[columns, rows] = tree["values"]
    return matrix


def columns_tree(features: FeatureMap, columns: Integers) -> Any:
    """Some rising columns of [Φ | t], named so that a map with other levels can place them."""
    is_target = columns >= features.size
    return [features.labels(columns[~is_target]), columns[is_target] - features.size]


def column_places(features: FeatureMap, tree: Any) -> Integers | None:
    """Where the columns of `columns_tree` lie in this map's [Φ | t]; None if it lacks one."""
    labels, targets = tree
    places = features.places_of(labels)
    return None if (places < 0).any() else np.concatenate([places, targets + features.size]).astype(int)
