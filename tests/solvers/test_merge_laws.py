"""The laws that make the chunking irrelevant, and the fast kernels against plain matrix products."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blr_dask.arrays import sketch
from blr_dask.fitting.structures.dense import Dense
from blr_dask.solvers.covariance import Covariance
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.predictor import Predictor
from blr_dask.statistics.statistic import Statistic
from blr_dask.statistics.tile import Tile

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)
SIZE = 60


@st.composite
def tiles(draw):
    """A mixed tile whose slots may repeat a column, and the same rows as a plain matrix."""
    rows, slots, width = draw(st.integers(1, 40)), draw(st.integers(1, 11)), draw(st.integers(0, 8))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    order = random.permutation(SIZE - 12)
    columns, dense = np.sort(order[:width]), random.normal(size=(width, rows))
    index, value = random.choice(order[width:][:20], (slots, rows)), random.normal(size=(slots, rows))
    for start in draw(st.lists(st.integers(0, slots), max_size=3)):  # adjacent columns, as splines fill
        length = len(index[start : start + 4])
        index[start : start + 4] = random.integers(SIZE - 12, SIZE - 3, rows) + np.arange(length)[:, None]
    plain = np.zeros((rows, SIZE))
    plain[:, columns] = dense.T
    np.add.at(plain, (np.arange(rows), index), value)
    return Tile(SIZE, columns, dense, index.astype(np.uint32), value), plain


def gram(statistic):
    return statistic.times(np.eye(statistic.size))


def statistic(tile, uses_qr):
    kernel = Dense(uses_qr=uses_qr).kernel(tile)
    kernel.add(tile)
    return kernel.statistic(tile.rows, 0.5 * tile.rows)


def same(first, second):
    np.testing.assert_allclose(gram(first), gram(second), atol=1e-11)
    assert (first.rows, first.log_det) == (second.rows, second.log_det)


@seeded
@given(tiles(), st.booleans())
def test_every_kernel_gives_the_plain_product(pair, uses_qr):
    tile, plain = pair
    for each in (tile, Tile.of(plain.T.copy())):
        np.testing.assert_allclose(gram(statistic(each, uses_qr)), plain.T @ plain, atol=1e-11)


@seeded
@given(tiles(), tiles(), tiles(), st.booleans())
def test_statistics_are_a_commutative_monoid(first, second, third, uses_qr):
    a, b, c = (statistic(tile, uses_qr) for tile, _ in (first, second, third))
    same(a + Statistic.empty(SIZE, uses_qr), a)
    same(a + b, b + a)
    same((a + b) + c, a + (b + c))
    same(a + b, statistic(Tile.of(np.vstack([first[1], second[1]]).T.copy()), uses_qr))


@seeded
@given(tiles(), st.booleans(), st.permutations(range(SIZE + 4)))
def test_moving_columns_commutes_with_merging(pair, uses_qr, order):
    places, wide = np.array(order[:SIZE]), np.zeros((len(pair[1]), SIZE + 4))
    wide[:, places] = pair[1]
    moved = statistic(pair[0], uses_qr).moved(places, SIZE + 4)
    np.testing.assert_allclose(gram(moved + moved), 2 * wide.T @ wide, atol=1e-10)


@seeded
@given(tiles(), st.booleans())
def test_sparse_prediction_equals_the_plain_one(pair, is_ill_conditioned):
    (tile, plain), random = pair, np.random.default_rng(0)
    mean, factor = random.normal(size=SIZE), random.normal(size=(SIZE, 45))
    predictor = Predictor(
        Posterior(mean, Covariance(factor, is_ill_conditioned), mean, 1.0, {}), is_sparse=True
    )
    np.testing.assert_allclose(predictor.mean(tile), plain @ mean, atol=1e-12)
    np.testing.assert_allclose(predictor.variance(tile), np.sum((plain @ factor) ** 2, axis=1), rtol=1e-11)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.999])
def test_the_sketch_merges_exactly_and_finds_quantiles(level):
    residuals = np.random.default_rng(0).lognormal(0, 2, 200_000) - 3
    counts = sketch.sketch(residuals)
    assert (counts == sum(map(sketch.sketch, np.array_split(residuals, 7)))).all()
    expected = np.quantile(residuals, [(1 - level) / 2, (1 + level) / 2], method="weibull")
    np.testing.assert_allclose(sketch.interval(counts, level), expected, rtol=5e-3, atol=3e-3)
