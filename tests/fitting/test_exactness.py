"""Every prior under every noise, against the dense formulas, at chunk sizes that cut blocks and series."""

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.optimize import minimize_scalar

import blr_dask
from tests.oracles import TERMS, ar1, close, design, function_space, splines, table

pytestmark = pytest.mark.filterwarnings("ignore:The features are linearly dependent", "ignore:With q =")
RANDOM = np.random.default_rng(1)
DATA, NEW = table(), table(9, seed=5).assign(x=np.linspace(1, 7, 9))
DATA.loc[[0, 13, 14, 40, 77, 119], "t"] = np.nan
DATA.loc[[6, 7, 8, 9, 10, 11, 55], "x"] = np.nan
KEPT = DATA.dropna()
PHI, T = design(KEPT), KEPT.t.to_numpy()
BLOCK = np.cov(RANDOM.normal(size=(5, 9))) + 0.1 * np.eye(5)
FULL = np.cov(RANDOM.normal(size=(120, 400)))

# Each: the job's keys, Σe over every source row, and the noise variance of the new rows.
NOISES = {
    "constant": ({"kind": "constant", "variance": 0.3}, 0.3 * np.eye(120), 0.3),
    "per_row": ({"kind": "per_row", "variance": "v"}, np.diag(DATA.v), NEW.v),
    "ar1": ({"kind": "ar1", "rho": 0.8, "variance": 0.3}, ar1(0.8, 0.3, np.zeros(120)), 0.3),
    "series": (
        {"kind": "ar1", "rho": -0.6, "variance": 2, "series": "s"},
        ar1(-0.6, 2, DATA.s.to_numpy()),
        2,
    ),
    "blocks": (
        {"kind": "blocks", "covariance": BLOCK},
        block_diag(*[BLOCK] * 24),
        np.diag(BLOCK)[np.arange(9) % 5],
    ),
    "full": ({"kind": "blocks", "covariance": FULL}, FULL, np.diag(FULL)[:9]),
}
WIDE, THIN, MEAN = RANDOM.normal(size=(11, 20)), RANDOM.normal(size=(11, 4)), RANDOM.normal(size=11)
PRIORS = {
    "number": ({"precision": 0.5, "mean": 0.2}, 2 * np.eye(11), np.full(11, 0.2)),
    "vector": ({"precision": np.arange(1, 12)}, np.diag(1 / np.arange(1, 12)), None),
    "precision": ({"precision": WIDE @ WIDE.T, "mean": MEAN}, np.linalg.inv(WIDE @ WIDE.T), MEAN),
    "singular": ({"covariance": THIN @ THIN.T, "mean": MEAN}, THIN @ THIN.T, MEAN),
}


def fitted(prior, noise, **keys):
    return blr_dask.fit(DATA, target="t", features=TERMS, prior=prior, noise=noise, **keys)


def kept(noise):
    return noise[np.ix_(KEPT.index, KEPT.index)]


def agrees(model, expected, new_noise):
    close(model.posterior.weight_mean[0], expected["mean"])
    close(model.posterior.weight_covariance[0], expected["covariance"])
    predicted = model.predict(NEW).compute()
    close(predicted.t_mean, expected["prediction"])
    close(predicted.t_model_variance, np.diag(expected["joint"]))
    close(predicted.t_variance, np.diag(expected["joint"]) + new_noise)
    if "log_evidence" in expected:
        close(model.summary()["targets"]["t"]["log_evidence"], expected["log_evidence"])


@pytest.mark.parametrize(("chunk_rows", "solver"), [(3, "gram"), (7, "qr"), (1000, "auto")])
@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("prior", PRIORS)
def test_normal_priors(prior, noise, chunk_rows, solver):
    (keys, covariance, mean), (noise, sigma, new_noise) = PRIORS[prior], NOISES[noise]
    model = fitted({"kind": "normal", **keys}, noise, chunk_rows=chunk_rows, solver=solver)
    agrees(model, function_space(PHI, T, kept(sigma), covariance, mean, design(NEW)), new_noise)
    whole = np.column_stack([np.ones(len(T)), PHI])
    close(model.statistics.gram[0], whole.T @ np.linalg.solve(kept(sigma), whole))
    close(model.statistics.moment[0], whole.T @ np.linalg.solve(kept(sigma), T))


@pytest.mark.parametrize("solver", ["gram", "qr"])
@pytest.mark.parametrize("noise", NOISES)
def test_flat_prior_is_generalised_least_squares_of_least_norm(noise, solver):
    noise, sigma, new_noise = NOISES[noise]
    root = np.linalg.cholesky(kept(sigma))
    inverse = np.linalg.pinv(np.linalg.solve(root, np.column_stack([np.ones(len(T)), PHI])), rcond=1e-10)
    mean, new = inverse @ np.linalg.solve(root, T), np.column_stack([np.ones(9), design(NEW)])
    covariance = inverse @ inverse.T
    expected = {
        "mean": mean,
        "covariance": covariance,
        "prediction": new @ mean,
        "joint": new @ covariance @ new.T,
    }
    agrees(fitted("flat", noise, chunk_rows=7, solver=solver), expected, new_noise)


@pytest.mark.parametrize("noise", NOISES)
def test_ridge_is_a_normal_prior_scaled_by_the_noise(noise):
    noise, sigma, new_noise = NOISES[noise]
    scale = noise["variance"] if noise["kind"] in ("constant", "ar1") else 1
    model = fitted({"kind": "penalty", "strength": 3}, noise, chunk_rows=7)
    agrees(model, function_space(PHI, T, kept(sigma), scale / 3 * np.eye(11), None, design(NEW)), new_noise)


@pytest.mark.parametrize("q", [0.5, 1, 1.1, 1.5, 4])
@pytest.mark.parametrize("noise", NOISES)
def test_penalised_fits_are_stationary(noise, q):
    noise, sigma, _ = NOISES[noise]
    scale = noise["variance"] if noise["kind"] in ("constant", "ar1") else 1
    summary = fitted({"kind": "penalty", "strength": 4, "q": q}, noise, chunk_rows=7).summary()["targets"][
        "t"
    ]
    bias, *weights = summary["mean"]
    weights = np.array(weights)
    pull = np.linalg.solve(kept(sigma) / scale, T - bias - PHI @ weights)
    active = weights != 0
    assert abs(pull.sum()) < 1e-8 and active.any() and summary["variance_is_approximate"]
    slope = 2 * q * np.sign(weights[active]) * np.abs(weights[active]) ** (q - 1)
    np.testing.assert_allclose((pull @ PHI)[active], slope, atol=1e-7)
    assert q < 1 or (np.abs(pull @ PHI)[~active] <= 2 + 1e-8).all()


def evidence_covariance(precision, sigma):
    """Σw of TERMS under the evidence prior, from the precisions that a model reports."""
    wiggle, line = np.linalg.pinv(np.diff(np.eye(6), 2, axis=0)), np.linspace(-1, 1, 6)
    weights = np.linalg.solve(kept(sigma), np.ones(len(T)))
    square = np.array([-2 * (weights @ KEPT.z) / weights.sum(), 1])
    return block_diag(
        wiggle @ wiggle.T / precision["spline(x)"] + np.outer(line, line) / precision["spline(x) slope"],
        np.diag([1 / precision["z"], 0]) + np.outer(square, square) / precision["z^2"],
        np.eye(3) / precision["g"],
    )


@pytest.mark.parametrize("noise", NOISES)
def test_evidence_prior_reports_its_precisions_and_they_are_the_best(noise):
    noise, sigma, new_noise = NOISES[noise]
    unwidened = blr_dask.Evidence().limited(0.0)
    model = fitted(unwidened, noise, chunk_rows=7)
    precision = model.summary()["targets"]["t"]["prior_precision"]
    expected = function_space(PHI, T, kept(sigma), evidence_covariance(precision, sigma), None, design(NEW))
    agrees(model, expected, new_noise)
    close(fitted(unwidened, noise, chunk_rows=50).posterior.weight_mean, model.posterior.weight_mean)
    for name in precision:
        for factor in (1e-6, 0.9, 1.1, 1e6):
            other = evidence_covariance(precision | {name: precision[name] * factor}, sigma)
            assert (
                function_space(PHI, T, kept(sigma), other)["log_evidence"] < expected["log_evidence"] + 1e-7
            )


@pytest.mark.parametrize("noise", NOISES)
def test_the_default_posterior_is_exact_under_a_prior_no_narrower_than_the_one_reported(noise):
    noise, sigma, _ = NOISES[noise]
    model = fitted("evidence", noise, chunk_rows=7)
    found = model.summary()["targets"]["t"]
    expected = function_space(PHI, T, kept(sigma), evidence_covariance(found["prior_precision"], sigma))
    close(found["log_evidence"], expected["log_evidence"])
    covariance = model.posterior.weight_covariance[0].values
    phi = np.column_stack([np.ones(len(T)), PHI])
    gain = covariance @ np.linalg.solve(kept(sigma), phi).T
    close(found["mean"], gain @ T, 1e-6)
    close(found["effective_dof"], np.trace(gain @ phi), 1e-6)
    assert np.linalg.eigvalsh(covariance - expected["covariance"]).min() > -1e-8


@pytest.mark.parametrize(
    ("noise", "shape"),
    [
        ("constant", np.eye(120)),
        ({"kind": "per_row", "weight": "v"}, np.diag(1 / DATA.v)),
        ({"kind": "ar1", "rho": 0.5}, ar1(0.5, 1, np.zeros(120))),
    ],
)
def test_a_noise_scale_left_out_maximises_the_evidence(noise, shape):
    model = fitted({"kind": "normal", "precision": 2}, noise, chunk_rows=11)
    found = model.summary()["targets"]["t"]

    def evidence(variance):
        return function_space(PHI, T, variance * kept(shape), np.eye(11) / 2)["log_evidence"]

    best = minimize_scalar(lambda v: -evidence(v), bounds=(0.01, 5), options={"xatol": 1e-10})
    close(found["noise_variance"], best.x, 1e-6)
    close(found["log_evidence"], evidence(found["noise_variance"]))


@pytest.mark.parametrize("chunk_rows", [4, 1000])
def test_rho_left_out_maximises_the_evidence(chunk_rows):
    series = DATA.s.to_numpy()
    data = DATA.assign(
        t=DATA.t + np.linalg.cholesky(ar1(0.8, 1, series)) @ np.random.default_rng(3).normal(size=120)
    )
    noise, prior = {"kind": "ar1", "variance": 1.2, "series": "s"}, {"kind": "normal", "precision": 1}
    model = blr_dask.fit(data, target="t", features=TERMS, prior=prior, noise=noise, chunk_rows=chunk_rows)

    def dense(rho):
        return function_space(PHI, data.t[KEPT.index].to_numpy(), kept(ar1(rho, 1.2, series)), np.eye(11))

    rho = model.summary()["noise"]["rho"]
    best = minimize_scalar(lambda r: -dense(r)["log_evidence"], bounds=(-0.99, 0.99), options={"xatol": 1e-9})
    assert rho == pytest.approx(best.x, abs=1e-5)
    close(model.posterior.weight_mean[0], dense(rho)["mean"])


def test_a_dropped_row_of_another_series_leaves_no_gap():
    data = table(6).assign(s=["a", "a", "b", "a", "a", "a"])
    data.loc[2, "t"] = np.nan
    sigma = np.delete(np.delete(ar1(0.9, 1, data.s.to_numpy()), 2, 0), 2, 1)
    expected = function_space(np.empty((5, 0)), data.t.dropna().to_numpy(), sigma, np.empty((0, 0)))
    for chunk_rows in (1, 2, 3, 6):
        noise = {"kind": "ar1", "rho": 0.9, "variance": 1, "series": "s"}
        model = blr_dask.fit(data, target="t", noise=noise, chunk_rows=chunk_rows)
        close(model.summary()["targets"]["t"]["log_evidence"], expected["log_evidence"])


def test_fewer_rows_than_features():
    few = table(5)
    terms = [{"kind": "spline", "columns": ["x"], "size": 60, "range": [2, 6]}]
    keys = {"prior": {"kind": "normal", "precision": 1}, "noise": {"kind": "constant", "variance": 0.1}}
    model = blr_dask.fit(few, target="t", features=terms, chunk_rows=2, **keys)
    phi, new = (splines(frame.x.to_numpy(), 60, 2, 6) for frame in (few, NEW))
    expected = function_space(phi, few.t.to_numpy(), 0.1 * np.eye(5), np.eye(60), None, new)
    agrees(model, expected, 0.1)
    close(model.predictive_covariance(NEW)[0], expected["joint"])


@pytest.mark.parametrize("solver", ["gram", "qr"])
def test_several_targets_equal_separate_fits_on_the_rows_that_have_all(solver):
    data = table().assign(u=lambda frame: 1000 * frame.z**2 + 50 * frame.v)
    data.loc[3, "u"] = np.nan
    both = blr_dask.fit(data, target=["t", "u"], features=TERMS, solver=solver, chunk_rows=17)
    assert both.summary()["rows"] == 119
    for name in "tu":
        alone = blr_dask.fit(data.dropna(), target=name, features=TERMS)
        close(both.posterior.weight_mean.sel(target=name), alone.posterior.weight_mean[0], 1e-7)
        close(both.predict(NEW)[f"{name}_variance"], alone.predict(NEW)[f"{name}_variance"], 1e-7)
