"""Totals under `per`, against the dense covariance of each group's own fit."""

import numpy as np
import pytest

import blr_dask
from blr_dask import BlrWarning
from tests.fitting.test_groups import LINE, TREND, grid, panel
from tests.oracles import ar1, close


def covariance(alone, rows, series=None):
    """Of new targets at one group's rows, in order."""
    summary = alone.summary()
    size = alone.predictive_covariance(rows).shape[1]
    series = np.zeros(size) if series is None else series.to_numpy()
    noise = ar1(float(summary["noise"].get("rho", 0)), summary["targets"]["t"]["noise_variance"], series)
    return alone.predictive_covariance(rows)[0].values + noise


@pytest.mark.parametrize("noise", ["constant", "ar1", {"kind": "ar1", "series": "s"}])
@pytest.mark.parametrize("chunk_rows", [7, 1000])
def test_totals_of_interleaved_groups(noise, chunk_rows):
    keys = {"target": "t", "features": LINE, "noise": noise}
    rows, new = panel(), panel(seed=1).drop(columns="t").assign(half=np.arange(150) % 2)
    found = blr_dask.fit(rows, **keys, per="store", chunk_rows=chunk_rows).total(new, by=["half"], weight="v")
    mean, variance = np.zeros((2, 2))
    for store, own in new.groupby("store"):
        alone = blr_dask.fit(rows[rows.store == store], **keys)
        weights = own.v.values * (own.half.values == [[0], [1]])
        mean += weights @ alone.predict(own).t_mean.values
        variance += np.diag(
            weights @ covariance(alone, own, own.s if "series" in noise else None) @ weights.T
        )
    close(found.t_mean, mean, 1e-5)
    close(found.t_variance, variance, 1e-4)


def test_area_means_leave_out_the_cells_that_had_no_rows():
    data, keys = grid(), {**TREND, "noise": "ar1"}
    data.t[:, 0, 0] = np.nan
    with pytest.warns(BlrWarning, match="1 of 6 groups have no rows"):
        model = blr_dask.fit(data, **keys, per=["lat", "lon"], chunk_rows=20)
    new = data.assign(area=("lat", [1.0, 3.0])).drop_vars("t")
    cells = [{"lat": lat, "lon": lon} for lat, lon in np.ndindex(2, 3)][1:]
    shared = sum(
        float(new.area[cell["lat"]] / 11) ** 2
        * covariance(blr_dask.fit(data.isel(cell), **keys), data.isel(cell))
        for cell in cells
    )
    maps, whole = (model.total(new, by=by, weight="area", average=True) for by in (["time"], []))
    with pytest.warns(BlrWarning, match="did not have enough rows"):
        close(maps.t_mean, model.predict(new).t_mean.compute().weighted(new.area).mean(["lat", "lon"]))
    close(maps.t_variance, np.diag(shared), 1e-4)
    close(whole.t_variance, shared.mean(), 1e-4)
    assert (maps.rows == 5).all()


@pytest.mark.parametrize("by", [["time"], ["lon"]])
def test_a_grid_and_its_table_have_the_same_totals_under_a_transform(by):
    data = grid().assign(u=lambda each: each.t**3)
    model = blr_dask.fit(data, **TREND | {"target": ["t", "u"]}, per=["lat", "lon"], transform="log")
    new = data.drop_vars(["t", "u"])
    table = data.to_dataframe().reset_index().drop(columns=["t", "u"])
    for name, values in model.total(new, by=by).items():
        close(values, model.total(table, by=by)[name])


def test_an_unknown_group_spoils_its_own_total_and_shared_noise_is_told():
    rows = panel(3000).assign(day=np.arange(3000) // 30)
    rows["t"] += np.random.default_rng(0).normal(size=100)[rows.day]
    model = blr_dask.fit(rows, target="t", features=LINE, per="store")
    with pytest.warns(BlrWarning, match="takes its groups to be independent"):
        model.total(rows, by=["day"])
    new = rows.drop(columns="t").replace({"store": {9: 8}})
    with pytest.warns(BlrWarning, match="never saw"), pytest.warns(BlrWarning, match="1 of 3 totals are NaN"):
        assert model.total(new, by=["store"]).t_variance.isnull().values.tolist() == [True, False, False]
