"""A drift beside a monotone spline and beside robust or clustered errors, against dense formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear

import blr_dask
from blr_dask import BlrError
from blr_dask.jobs import steps
from blr_dask.solvers.drift import partialling
from tests.drift.oracle import START, drift_covariance, stores
from tests.drift.test_exactness import ALL, EACH, LINE
from tests.oracles import close

DRIFTS = {"all": [ALL], "each": [EACH], "both": [ALL, EACH]}


@pytest.fixture(scope="module")
def rows():
    frame = stores(count=6, days=25, kept=0.8)
    return frame.assign(
        region=frame.store < "s3",
        week=(frame.day - START).dt.days // 5,
        v=np.random.default_rng(0).uniform(0.5, 2, len(frame)),
    )


@pytest.mark.filterwarnings("ignore:The features are linearly dependent")
@pytest.mark.parametrize("drifts", DRIFTS)
def test_monotone_weights_are_bounded_gls_and_the_levels_are_those_given_them(rows, drifts, tmp_path):
    knots = np.linspace(-4, 4, 7)
    spline = {"kind": "spline", "columns": ["x"], "degree": 1, "size": 7, "range": [-4, 4]}
    rows = rows.assign(t=rows.t - 2 * rows.x + 2 * np.sin(1.5 * rows.x))
    features = [spline | {"monotone": "increasing"}, *DRIFTS[drifts]]
    blr_dask.fit(rows, target="t", features=features, prior="flat").save(tmp_path / "model")
    model = blr_dask.load(tmp_path / "model")
    figures = model.summary()["targets"]["t"]
    levels = drift_covariance(figures["drift"], rows, rows)
    whole = levels + figures["noise_variance"] * np.eye(len(rows))
    ramps = np.clip((rows.x.to_numpy()[:, None] - knots[:-1]) / np.diff(knots), 0, 1)
    basis = np.column_stack([np.ones(len(rows)), ramps])
    whitening = np.linalg.inv(np.linalg.cholesky(whole))
    bounded = lsq_linear(whitening @ basis, whitening @ rows.t, ([-np.inf, *[0] * 6], np.inf), "bvls")
    assert bounded.active_mask.any()
    mean = basis @ bounded.x + levels @ np.linalg.solve(whole, rows.t - basis @ bounded.x)
    close(model.predict(rows).t_mean.values, mean, 1e-6)
    close(figures["noise_variance_ml"], np.mean((rows.t - mean) ** 2), 1e-6)
    reported = model.predict(rows[:1])
    close(float((reported.t_variance - reported.t_model_variance)[0]), figures["noise_variance"], 1e-6)


def test_auto_lays_no_drift_along_a_monotone_column():
    frame = stores(count=1, days=120).assign(time=lambda rows: (rows.day - START).dt.days)[["time", "t"]]
    features = [{"kind": "spline", "columns": ["time"], "monotone": "decreasing"}, {"kind": "auto"}]
    model = blr_dask.fit(
        frame, target="t", features=features, family="normal", holdout={"by": "time", "last": 10}
    )
    assert not model.summary()["targets"]["t"].get("drift")


@pytest.mark.parametrize("drifts", DRIFTS)
@pytest.mark.parametrize("cluster", [None, "store", "region", "week"])
def test_the_sandwich_is_that_of_gls_with_the_levels_outside_the_clusters_as_modelled(rows, drifts, cluster):
    model = blr_dask.fit(
        rows,
        target="t",
        features=[LINE, *DRIFTS[drifts]],
        prior="flat",
        noise={"kind": "per_row", "variance": "v"},
        standard_errors={"cluster": cluster} if cluster else "robust",
        chunk_rows=70,
    )
    figures = model.summary()["targets"]["t"]
    levels = figures["drift"]
    nested = [label for label in levels if " by " in label and cluster in ("store", "region")]
    whole = drift_covariance(levels, rows, rows) + np.diag(rows.v)
    modelled = drift_covariance({key: levels[key] for key in levels if key not in nested}, rows, rows)
    basis = np.column_stack([np.ones(len(rows)), rows.x])
    whitened = np.linalg.solve(whole, basis)
    estimator = np.linalg.solve(basis.T @ whitened, whitened.T)
    own = whole - modelled
    errors = own @ np.linalg.solve(whole, rows.t - basis @ estimator @ rows.t)
    scores = pd.DataFrame((estimator * errors).T).groupby(rows[cluster] if cluster else rows.index).sum()
    dof = figures["effective_dof"] - sum(levels[label]["effective_dof"] for label in nested)
    correction = len(scores) / (len(scores) - 1) * (len(rows) - 1) / (len(rows) - dof)
    expected = correction * scores.T @ scores + estimator @ modelled @ estimator.T
    close(model.coefficients()["std"].to_numpy(), np.sqrt(np.diag(expected)), 1e-5)


def test_clustered_intervals_cover_where_each_store_has_its_own_slope_of_a_slow_input():
    """One fit has many targets, each a fresh draw about the same inputs."""
    random = np.random.default_rng(0)
    count, days, draws = 16, 25, 40
    frame = stores(count=count, days=days, rows=1)[["day", "store"]]
    x = np.cumsum(random.normal(0, 0.5, (days, count)), axis=0)
    walks = np.cumsum(random.normal(0, 0.3, (draws, days, count + 1)), axis=1)
    slopes = random.normal(2, 1, (draws, 1, count))
    targets = slopes * x + walks[..., 1:] + walks[..., :1] + random.normal(size=(draws, days, count))
    names = [f"t{draw}" for draw in range(draws)]
    frame = frame.assign(x=x.ravel(), **dict(zip(names, targets.reshape(draws, -1), strict=True)))
    keys = {"features": [LINE, ALL, EACH], "prior": "flat", "standard_errors": {"cluster": "store"}}
    found = blr_dask.fit(frame, target=names, **keys).coefficients().xs("x", level="feature")
    assert np.mean((found.lower < 2) & (found.upper > 2)) > 0.85
    assert np.sqrt(np.mean(found["std"] ** 2)) == pytest.approx(
        count**-0.5, rel=0.25
    )  # that of the mean slope


def test_too_many_cells_across_the_clusters_are_refused(rows, monkeypatch):
    monkeypatch.setattr(partialling, "MOST_JOINT_ENTRIES", 100)
    with pytest.raises(BlrError, match="Cluster by a column of the drift's `by`"):
        blr_dask.fit(rows, target="t", features=[LINE, EACH], standard_errors={"cluster": "week"})


def sales():
    """Counts of eight stores and their means, which fall with the price up to 3 and are flat from there."""
    random = np.random.default_rng(0)
    frame = stores(count=8, days=157, rows=1)[["day", "store"]]
    frame["price"] = random.uniform(1, 5, len(frame))
    frame["hours_open"] = random.choice([8.0, 12.0], len(frame))
    frame["promotion"] = random.random(len(frame)) < 0.3
    walks = np.cumsum(random.normal(0, 0.02, (157, 9)), axis=0)
    level = (random.normal(0, 0.3, 8) + walks[:, 1:] + walks[:, :1]).ravel()
    mean = frame.hours_open * np.exp(2 + level - 0.3 * np.minimum(frame.price, 3) + 0.4 * frame.promotion)
    return frame.assign(units=random.negative_binomial(20, 20 / (20 + mean))), mean


def test_a_job_with_every_kind_of_term_fits_updates_and_predicts(job, tmp_path):
    frame, mean = sales()
    age = (frame.day - START).dt.days
    for folder in ("sales", "plan"):
        (tmp_path / folder).mkdir()
    frame[age < 70].rename(columns={"units": "qty"}).to_parquet(tmp_path / "sales/0.parquet")
    frame[age.between(70, 144)].to_parquet(tmp_path / "sales/1.parquet")
    frame[age >= 150].drop(columns="units").to_parquet(tmp_path / "plan/0.parquet")
    nightly = job(
        source="sales/*.parquet",
        read={"rename": {"qty": "units"}},
        target="units",
        family="negative_binomial",
        exposure="hours_open",
        features=[
            ALL,
            EACH,
            {"kind": "holidays", "columns": ["day"], "country": "US"},
            {"kind": "spline", "columns": ["price"], "monotone": "decreasing"},
            {"kind": "auto"},
        ],
        standard_errors={"cluster": "store"},
        predict={"source": "plan/*.parquet", "output": "out/plan.parquet", "quantiles": [0.1, 0.9]},
    )
    steps.train(nightly, refit=False)
    frame[age.between(145, 149)].to_parquet(tmp_path / "sales/2.parquet")
    steps.train(nightly, refit=False)
    model = steps.current(nightly)
    steps.predict(nightly, model)
    plan = pd.read_parquet(tmp_path / "out/plan.parquet")
    future = frame[age >= 150]
    is_inside = (plan["units_quantile_0.1"].values <= future.units) & (
        future.units <= plan["units_quantile_0.9"].values
    )
    assert 0.65 < is_inside.mean() < 0.95
    assert model.summary()["standard_errors"] == {"cluster": "store"}
    promotion = model.coefficients().filter(like="promotion", axis=0).iloc[0]
    assert abs(promotion.estimate - 0.4) < 3 * promotion["std"] < 0.1
    assert np.mean(np.abs(np.log(plan.units_mean / mean[age >= 150].to_numpy()))) < 0.2
    assert np.diff(model.effects()["spline(price)"].effect_mean).max() < 1e-9
