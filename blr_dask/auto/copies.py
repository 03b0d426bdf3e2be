"""Rows that repeat other rows, and columns that copy another column or the target."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.auto.columns import as_numbers

_COPYING = 0.99  # the share of a column's variance that another explains
_FEWEST_ROWS_TO_ACCUSE = 30
_ROWS_TO_COMPARE = 4096
_FEWEST_REPEATS = 0.2  # of the rows; a smaller share hardly misleads the search
_FEWEST_COPIES = 20  # in a sample
_BEYOND_CHANCE = 5  # times as many repeats as independent columns would give


def first_occurrences(columns: Sequence[Floats]) -> Integers | None:
    """The rows that repeat no earlier one, if there are far more repeats than chance explains. Otherwise None."""
    frame = pd.DataFrame(dict(enumerate(columns)))
    repeats = frame.duplicated().to_numpy()
    if repeats.mean() < _FEWEST_REPEATS:
        return None
    shuffled = pd.DataFrame(np.random.default_rng(0).permuted(frame.to_numpy(), axis=0))
    return (
        np.flatnonzero(~repeats) if repeats.mean() > _BEYOND_CHANCE * shuffled.duplicated().mean() else None
    )


def table_has_copies(inputs: Sequence[Floats], targets: Iterable[Floats], growth: float) -> bool:
    """Whether many rows were delivered twice in a table of `growth` times these rows, where few copies meet.

    Rows with the same inputs then have the same targets far more often than chance would give.
    """
    own = np.array([*targets])
    repeats, by_chance = (
        pd.DataFrame(dict(enumerate([*inputs, *each]))).duplicated().sum()
        for each in (own, np.random.default_rng(0).permutation(own, axis=1))
    )
    return bool(
        repeats > max(_FEWEST_REPEATS * own.shape[1] / growth, _FEWEST_COPIES, _BEYOND_CHANCE * by_chance)
    )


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
