"""Feature maps on rows in memory: local splines, ranks, cells, missing inputs and labels."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import rankdata

from blr_dask import BlrError, Categorical, Fourier, Linear, Product, Spline
from blr_dask.arrays.block import Block, Levels
from blr_dask.features.base import Survey
from blr_dask.features.map import FeatureMap, cells_of
from blr_dask.features.novelty import novelties
from blr_dask.features.tiler import Tiler
from tests.oracles import close, indicators, table

DATA = table(300)
GAPS = DATA.assign(x=DATA.x.mask(DATA.index % 7 == 0), g=DATA.g.mask(DATA.index % 11 == 0))
G = Categorical(columns="g")


def block_of(frame):
    numbers = {name: each.to_numpy(float) for name, each in frame.items() if name != "g"}
    codes, labels = pd.factorize(frame.g) if "g" in frame else (np.zeros(len(frame), int), ["a"])
    return Block(len(frame), numbers, {"g": Levels(codes, tuple(labels))})


def mapped(terms, frame, keeps_missing=False):
    return FeatureMap.learned(terms, block_of(frame), False, keeps_missing)


def matrix(features, frame):
    return Tiler(features)(features.encoded(block_of(frame))).full().T.copy()


def hats(values, knots, period=None):
    return np.column_stack([np.interp(values, knots, each, period=period) for each in np.eye(len(knots))])


def local(column, size, **keys):
    return Spline(columns=column, size=size, degree=1, **keys)


@pytest.mark.parametrize("size", [2, 5])
def test_linear_splines_interpolate_and_are_flat_beyond_the_range(size):
    features = mapped([local("x", size, range=[3, 5])], DATA)
    close(matrix(features, DATA), hats(DATA.x, np.linspace(3, 5, size)))
    assert features.slots == 2 and not features.extrapolated


def test_a_spline_of_size_one_is_a_clipped_line_through_the_mean():
    clipped = DATA.x.clip(3, 5) - DATA.x.clip(3, 5).mean()
    features = mapped([Product(of=[G, local("x", 1, range=[3, 5])], cells="seen")], DATA)
    close(
        matrix(features, DATA),
        indicators(DATA.g, list("abc")) * (clipped / clipped.abs().max()).values[:, None],
    )
    assert features.slots == 1


def test_cyclic_hats_and_steps_wrap_round():
    close(matrix(mapped([local("z", 3, period=1.5)], DATA), DATA), hats(DATA.z, [0, 0.5, 1], 1.5))
    steps = mapped([Spline(columns="z", size=3, degree=0, period=1.5)], DATA)
    close(matrix(steps, DATA), indicators(DATA.z // 0.5 % 3, [0, 1, 2]))


def test_cycles_follow_the_local_clock():
    instants = pd.date_range("2024-03-30", "2024-04-02", freq="h", tz="UTC")
    frame = pd.DataFrame({"d": (instants - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)})
    hours, keys = instants.tz_convert("Europe/London").hour, {"period": "24h", "timezone": "Europe/London"}
    for degree in (0, 1):
        features = mapped([Spline(columns="d", size=24, degree=degree, **keys)], frame)
        np.testing.assert_array_equal(matrix(features, frame), indicators(hours, range(24)))
    waves = matrix(mapped([Fourier(columns="d", order=1, **keys)], frame), frame)
    np.testing.assert_allclose(waves[:, 0], np.sin(2 * np.pi * hours / 24), atol=1e-9)


def test_quantile_knots_are_even_in_the_rank():
    frame = pd.DataFrame({"x": np.random.default_rng(0).lognormal(0, 3, 5000)})
    features = mapped([local("x", 2, knots="quantile")], frame)
    np.testing.assert_allclose(matrix(features, frame)[:, 1], (rankdata(frame.x) - 1) / 4999, atol=0.005)
    close(matrix(features, pd.DataFrame({"x": [-1e300, 1e300]})), np.eye(2))


def test_a_point_mass_wastes_no_knots_and_few_values_get_one_each():
    frame = pd.DataFrame({"x": np.append(np.zeros(9000), np.linspace(1, 2, 1000))})
    rows = np.count_nonzero(matrix(mapped([local("x", 10, knots="quantile")], frame), frame), axis=0)
    assert rows[0] >= 9000 and rows[1:].min() > 90
    frame = pd.DataFrame({"x": np.repeat([0, 1, 5, 1000], [900, 3, 90, 7])})
    features = mapped([local("x", 4, knots="quantile")], frame)
    np.testing.assert_array_equal(matrix(features, frame), indicators(frame.x, [0, 1, 5, 1000]))


def test_missing_is_one_more_level_of_each_part():
    features = mapped([Product(of=[G, local("x", 3, range=[2, 6]), Linear(columns="z")])], GAPS, True)
    levels = indicators(GAPS.g.fillna("?"), list("abc?"))
    curve = np.column_stack([np.nan_to_num(hats(GAPS.x, [2, 4, 6])), GAPS.x.isna()])
    close(matrix(features, GAPS), np.einsum("ni,nj,n->nij", levels, curve, GAPS.z).reshape(300, -1))
    assert features.names[::5] == (
        "g[a]*spline(x,3)[0]*z",
        "g[b]*spline(x,3)[1]*z",
        "g[c]*spline(x,3)[2]*z",
        "g[missing]*x[missing]*z",
    )


@pytest.mark.parametrize("size", [9, 1500])  # by a table, and by a search
def test_only_cells_with_rows_get_a_weight_and_the_others_take_the_prior(size):
    parts = [G, local("x", size), local("z", size if size > 9 else 5, period=2)]
    seen, new = GAPS[:25], pd.concat([GAPS[20:60], GAPS[:6].assign(g="new"), GAPS[:3].assign(z=np.nan)])
    features = mapped([Product(of=parts, cells="seen")], seen, True)

    def whole(frame):
        curves = [matrix(mapped([part], seen, True), frame) for part in parts[1:]]
        curves[1] = np.column_stack([curves[1] * frame[["z"]].notna().to_numpy(), frame.z.isna()])
        return [indicators(frame.g.fillna("?"), ["a", "b", "c", "?", "new"]), *curves]

    def kernel(first, second):
        return np.prod([a @ b.T for a, b in zip(whole(first), whole(second), strict=True)], axis=0)

    phi = matrix(features, seen)
    assert phi.any(axis=0).all()
    close(matrix(features, new) @ phi.T, kernel(new, seen))
    joint = matrix(features, new) @ matrix(features, new).T
    for novelty in novelties(features, features.encoded(block_of(new))):
        for members in novelty.members(block_of(new)).values():
            own = novelty.features[members]
            joint[np.ix_(novelty.rows[members], novelty.rows[members])] += (own @ own.T).toarray()
    close(joint, kernel(new, new))


def test_labels_place_features_after_levels_cells_and_gaps_have_changed():
    terms = [G, Linear(columns=["x", "z"]), Product(of=[G, local("x", 4)], cells="seen")]
    terms.append(Product(of=[Linear(columns="x"), G]))
    before = DATA[DATA.g != "a"].replace({"g": {"c": "missing"}})
    after = GAPS[GAPS.g != "b"].replace({"g": {"c": "missing"}})
    old = mapped(terms, before, True)
    found = Survey.of(block_of(after))
    survey = Survey(
        {}, found.levels, found.sample, found.missing, cells_of(terms, old.states, block_of(after))
    )
    new = old.extended(survey)
    places = new.places_of(json.loads(json.dumps(old.labels(np.arange(old.size)))))
    assert (places < 0).tolist() == ["g[b]" in name for name in old.names]
    shared = before[before.g == "missing"]
    close(matrix(new, shared)[:, places[places >= 0]], matrix(old, shared)[:, places >= 0])
    assert old.identity() == new.identity() and len(set(new.names)) == new.size
    both = old.extended(survey, keeps_all=True)
    for each in (old, new):
        assert (both.places_of(each.labels(np.arange(each.size))) >= 0).all()


def test_a_shifted_product_is_the_users_product_by_way_of_its_margins():
    terms = [Product(of=[Linear(columns="x"), G, {"kind": "polynomial", "columns": "z", "degree": 2}])]
    features = FeatureMap.learned(terms, block_of(GAPS), True, True)
    assert [basis.label for basis in features.bases[2:]] == ["g", "g*polynomial(z)", "x*g"]
    shift, unshift = features.structure.shift, features.structure.unshift
    close((shift @ unshift).toarray(), sparse.eye_array(features.size).toarray())
    close((matrix(features, GAPS) @ shift)[:, features.places[1]], matrix(mapped(terms, GAPS, True), GAPS))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"size": 3}, "needs 4 or more"),
        ({"knots": "quantile", "range": [0, 1]}, "no `range` or `period`"),
        ({"timezone": "UTC"}, "Give a `period`"),
        ({"period": 1, "timezone": "London"}, "not a time zone"),
        ({"period": "1M"}, "Months and years vary"),
        ({"range": ["03/04/2024", "2025-01-01"]}, "a date like 2024-03-01"),
    ],
)
def test_a_spline_that_cannot_be_placed_is_refused(keys, message):
    with pytest.raises(BlrError, match=message):
        Spline(columns="x", **keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"of": [G]}, "at least 2"),
        ({"of": [G, "auto"]}, "cannot be a part"),
        ({"of": [G, Spline(columns="x")], "cells": "seen"}, "degree 0 or 1"),
    ],
)
def test_a_product_of_unsuitable_parts_is_refused(keys, message):
    with pytest.raises(BlrError, match=message):
        Product(**keys)


def test_a_level_owns_its_indicator_and_its_products_in_any_order():
    terms = [Product(of=[local("x", 2), G]), Linear(columns="x"), G]
    features = mapped(terms, DATA)
    owned = np.array(features.names)[features.level_columns("g")]
    assert owned[1].tolist() == ["spline(x,2)[0]*g[b]", "spline(x,2)[1]*g[b]", "g[b]"]
    assert not features.crossed("g") and features.extrapolated == ("x",)
    assert mapped([*terms, Product(of=[G, local("z", 2)], cells="seen")], DATA).crossed("g")
