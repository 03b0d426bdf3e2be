"""Rows that repeat other rows, and columns that copy another column or the target."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array
from scipy.stats import rankdata

from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.auto.columns import as_numbers

_COPYING = 0.99  # the share of a column's variance that another explains
_FEWEST_ROWS_TO_ACCUSE = 30
_ROWS_TO_COMPARE = 4096
_FEWEST_REPEATS = 0.2  # of the rows; a smaller share hardly misleads the search
_FEWEST_COPIES = 10  # in a sample, beyond those of chance
_BEYOND_CHANCE = 5  # times


@dataclass(frozen=True, eq=False)
class Copies:
    """The sets of identical rows in a sample, some of whose rows were delivered several times.

    Each set has one of the `hashes` of its values in the `columns`.
    """

    columns: tuple[str, ...]
    hashes: NDArray[np.uint64]

    @staticmethod
    def of(sample: Block, inputs: Sequence[str], targets: Collection[str]) -> "Copies | None":
        """None if chance explains the repeats, as it does where the inputs and the targets have few values.

        Rows with the same inputs are copies if their targets agree far more often than shuffled targets do, or
        differ far less often, which is all that a yes or no can show.
        """
        patterns = _hashes(sample, inputs)
        outcomes = _hashes(sample, targets)
        shuffled = np.random.default_rng(0).permutation(outcomes)
        real, by_chance = (len(pd.unique(hash_array(patterns) + each)) for each in (outcomes, shuffled))
        agree_often = sample.rows - real > _BEYOND_CHANCE * (sample.rows - by_chance)
        fewest = len(pd.unique(patterns))
        differ_seldom = by_chance - fewest > _BEYOND_CHANCE * (real - fewest)
        if by_chance - real < _FEWEST_COPIES or not (agree_often or differ_seldom):
            return None
        columns = (*inputs, *targets)
        return Copies(columns, pd.unique(_hashes(sample, columns)))

    def places(self, block: Block) -> Integers:
        """Each row's set, counted from 1. Rows that the sample lacks are at 0."""
        return pd.Index(self.hashes).get_indexer(_hashes(block, self.columns)) + 1


def _hashes(block: Block, columns: Iterable[str]) -> NDArray[np.uint64]:
    """A hash of each row's values, which does not depend on the block's other rows."""
    hashes = np.zeros(block.rows, np.uint64)
    for name in columns:
        if name in block.numbers:
            own = hash_array(block.numbers[name])
        else:
            levels = block.levels[name]
            own = hash_array(np.array([*levels.labels, None], object))[levels.codes]
        hashes = hash_array(hashes + own + np.uint64(1))
    return hashes


def first_occurrences(sample: Block, inputs: Sequence[str], targets: Collection[str]) -> Integers | None:
    """The rows that repeat no earlier one, if many rows are copies. Otherwise None."""
    copies = Copies.of(sample, inputs, targets)
    if not copies or len(copies.hashes) > (1 - _FEWEST_REPEATS) * sample.rows:
        return None
    return np.flatnonzero(~pd.Index(copies.places(sample)).duplicated())


def _thinned(sample: Block) -> slice:
    return slice(None, None, -(-sample.rows // _ROWS_TO_COMPARE))


def originals(unused: Sequence[str], used: Sequence[str], sample: Block) -> dict[str, str]:
    """For each unused column that one of the used ones all but determines, that one."""
    rows = sample[_thinned(sample)]
    found: dict[str, str] = {}
    if not unused or rows.rows < _FEWEST_ROWS_TO_ACCUSE:
        return found
    values = np.array([as_numbers(rows, name) for name in unused])
    values = np.where(np.isnan(values), np.nanmin(values, axis=1, initial=0, keepdims=True) - 1, values)
    ranks = rankdata(values, axis=1)
    for original in used:
        is_copy = _shares_explained(original, rows, ranks, ranks) >= _COPYING
        found = dict.fromkeys(np.array(unused, object)[is_copy], original) | found
    return found


def copy_warnings(names: Collection[str], sample: Block, targets: Mapping[str, Floats]) -> Iterator[str]:
    """A warning for each of these columns that all but copies a target."""
    rows = sample[_thinned(sample)]
    values = np.array(list(targets.values()))[:, _thinned(sample)]
    ranks = rankdata(values, axis=1)
    for name in names:
        shares = _shares_explained(name, rows, values, ranks)
        if shares.max() >= _COPYING:
            yield (
                f"Column {name!r} is nearly a copy of the target {list(targets)[shares.argmax()]!r}: alone "
                f"it explains {shares.max():.1%} of it. If it will not be known when you predict, list it "
                "under `exclude` of auto."
            )


def _shares_explained(name: str, sample: Block, targets: Floats, ranks: Floats) -> Floats:
    """Of each target (targets, rows): by a line through the values or their ranks, or by the levels' means."""
    values = as_numbers(sample, name)
    known = ~np.isnan(values)
    values = values[known]
    targets = targets[:, known]
    if len(values) < _FEWEST_ROWS_TO_ACCUSE:
        return np.zeros(len(targets))
    if name in sample.numbers:
        by_rank = _unit(ranks[:, known]) @ _unit(rankdata(values))
        return np.maximum(by_rank**2, (_unit(targets) @ _unit(values)) ** 2)
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if (spare := len(values) - len(counts)) < _FEWEST_ROWS_TO_ACCUSE:
        return np.zeros(len(targets))
    between = np.array([np.sum(np.bincount(codes, each) ** 2 / counts) for each in _unit(targets)])
    return 1 - (1 - between) * (len(values) - 1) / spare


def _unit(values: Floats) -> Floats:
    """Centred and of length one along the last axis, or zero if constant."""
    centred = values - values.mean(axis=-1, keepdims=True)
    centred /= np.maximum(np.abs(centred).max(axis=-1, keepdims=True), 1e-300)
    return centred / np.maximum(np.linalg.norm(centred, axis=-1, keepdims=True), 1e-300)
