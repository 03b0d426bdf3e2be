"""Which columns name the series of a table: those whose levels wander apart over time."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.stats import entropy

from blr_dask.arrays.block import Block, Floats, Integers, Levels
from blr_dask.arrays.hashing import hashed
from blr_dask.arrays.keyed import grouped, is_first
from blr_dask.solvers.drift.chains import Chains, Smoother
from blr_dask.solvers.drift.process import Process

_MOST_COLUMNS = 3
_MOST_PARTNERS = 8  # the best single columns, which alone are tried together
_FEWEST_CELLS = 2.5  # of a series, on average
_EVENNESS = 0.7  # the perplexity of a column of numbers, over the number of its values
_FULLNESS = 0.8
_LEAST_GAIN = 10.0  # in log evidence
_LEAST_GAIN_A_ROW = 1e-3


def series_candidates(
    sample: Block, time: str, periods: Integers, names: tuple[str, ...]
) -> dict[str, Levels]:
    """The columns that could name a series: codes and whole numbers that are not read off the clock."""
    found = {}
    for name in names:
        if name in sample.levels:
            levels = sample.levels[name]
        else:
            values, codes, counts = np.unique(sample.numbers[name], return_inverse=True, return_counts=True)
            # A panel's units have about as many rows each, and a quantity's values do not.
            is_even = np.exp(entropy(counts)) >= _EVENNESS * len(values)
            if name == time or not (is_even and np.isfinite(values).all()) or (values % 1).any():
                continue
            levels = Levels(codes, tuple(f"{each:.0f}" for each in values))
        by_time = len(grouped(np.column_stack([sample.numbers[time].view(np.int64), levels.codes]))[0])
        cells = len(grouped(np.column_stack([periods, levels.codes]))[0])
        is_apart = by_time > 1.2 * len(np.unique(sample.numbers[time])) or (
            name in sample.levels and cells > 1.2 * len(np.unique(periods))
        )
        if is_apart and cells >= _FEWEST_CELLS * len(levels.present()):
            found[name] = levels
    return found


def best_series(
    candidates: Mapping[str, Levels], periods: Integers, residuals: Floats, weights: Floats, most_levels: int
) -> tuple[str, ...]:
    """The columns whose series best explain the residuals, added one at a time; none if none does well.

    A factor could give up to `most_levels` series their constant differences. So only more series than that get
    credit for those.
    """

    def gain(names: tuple[str, ...]) -> float:
        return _gain(hashed([candidates[name] for name in names]), periods, residuals, weights, most_levels)

    price = max(_LEAST_GAIN, _LEAST_GAIN_A_ROW * len(residuals))
    chosen: tuple[str, ...] = ()
    partners = list(candidates)
    best = 0.0
    while partners and len(chosen) < _MOST_COLUMNS:
        gains = {name: gain((*chosen, name)) for name in partners}
        first, *partners = sorted(gains, key=gains.__getitem__, reverse=True)[:_MOST_PARTNERS]
        if gains[first] < 1.1 * best + price:
            break
        chosen += (first,)
        best = gains[first]
    return chosen


def panel_series(candidates: Mapping[str, Levels], periods: Integers, rows: int) -> tuple[str, ...]:
    """The column with the most series that each have rows in most periods, in a table of so many rows; or none."""
    found: list[tuple[int, tuple[str, ...]]] = [(0, ())]
    for name, levels in candidates.items():
        possible = len(levels.present()) * len(np.unique(periods))
        cells = len(grouped(np.column_stack([periods, levels.codes]))[0])
        # The cells that this sample would have, were the rows spread evenly.
        expected = -np.expm1(-len(periods) / possible) * possible
        if possible <= 2 * rows and cells >= _FULLNESS * expected:
            found.append((possible, (name,)))
    return max(found)[1]


def _gain(series: Integers, periods: Integers, residuals: Floats, weights: Floats, most_levels: int) -> float:
    """The log evidence that a level in each series adds, at the best of a few variances."""
    cells, adder = grouped(np.column_stack([series, periods]), weights)
    starts = np.append(np.flatnonzero(is_first(cells[:, :1])), len(cells))
    if len(cells) < _FEWEST_CELLS * (len(starts) - 1):
        return 0.0
    ages = cells[:, 1] - np.repeat(cells[starts[:-1], 1], np.diff(starts))
    chains = Chains(starts, ages, adder.sum(axis=1))
    means = (adder @ residuals / chains.weights)[:, None]
    total = float(weights @ residuals**2)
    within = max(total - float(chains.weights @ means[:, 0] ** 2), 1e-12 * total)

    def evidence(process: Process) -> float:
        smoother = Smoother(chains, process)
        misfit = within + float(np.sum(smoother.innovations(means) ** 2))
        return -(smoother.log_det + len(residuals) * np.log(misfit / total)) / 2

    still = Process(level=0.0, slope=0.0, damping=0.5, fading=0.0, persistence=0.7, shock=0.0, start=0.0)
    constant = max((replace(still, start=10.0**power) for power in range(-3, 7)), key=evidence)
    walks = (replace(constant, level=10.0**power) for power in range(-6, 3))
    walk = max(walks, key=evidence)
    spells = (replace(each, fading=10.0**power) for each in (constant, walk) for power in (-2, -1, 0))
    best = max(map(evidence, [constant, walk, *spells]))
    return best - (evidence(constant) if len(starts) - 1 <= most_levels else 0.0)
