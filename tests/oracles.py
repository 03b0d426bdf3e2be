"""The dense N×N formulas and feature matrices, written without any of the package's code."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.interpolate import BSpline


def function_space(phi, t, noise, prior, mean=None, new=None):
    """A Gaussian process with kernel ΦΣwΦᵀ, and a constant basis function whose weight is integrated out.

    `phi` and `new` leave out that constant. Weights and their covariance come back with it first.
    """
    n, m = phi.shape
    mean = np.zeros(m) if mean is None else mean
    kernel = phi @ prior @ phi.T + noise
    solved = np.linalg.solve(kernel, np.column_stack([np.ones(n), t - phi @ mean, phi @ prior]))
    ones, residual, gain = solved[:, 0], solved[:, 1], solved[:, 2:]
    bias, bias_variance = residual.sum() / ones.sum(), 1 / ones.sum()
    weights = np.append(bias, mean + gain.T @ (t - phi @ mean - bias))
    pull = np.append(1, -gain.sum(axis=0))
    covariance = np.pad(prior - prior @ phi.T @ gain, (1, 0)) + bias_variance * np.outer(pull, pull)
    misfit = (t - phi @ mean - bias) @ (residual - bias * ones)
    evidence = -0.5 * (
        misfit + np.linalg.slogdet(kernel)[1] + (n - 1) * np.log(2 * np.pi) + np.log(ones.sum())
    )
    result = {"mean": weights, "covariance": covariance, "log_evidence": evidence}
    if new is not None:
        new = np.column_stack([np.ones(len(new)), new])
        result |= {"prediction": new @ weights, "joint": new @ covariance @ new.T}
    return result


def splines(x, size, low, high):
    """Cubic B-splines on even knots, continued along their tangents."""
    step = (high - low) / (size - 3)
    basis = BSpline(low + step * np.arange(-3, size + 1), np.eye(size), 3)
    inside = np.clip(x, low, high)
    return basis(inside) + basis.derivative()(inside) * (x - inside)[:, None]


def indicators(values, levels):
    return (np.asarray(values)[:, None] == np.asarray(levels)).astype(float)


def ar1(rho, variance, series):
    """Each row is one step of its series, wherever it lies among the others."""
    same = np.equal.outer(series, series)
    steps = np.tril(same).sum(axis=1)
    return variance * rho ** np.abs(np.subtract.outer(steps, steps)) * same


def table(rows=120, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": random.uniform(2, 6, rows),
            "z": random.normal(1, 1, rows),
            "g": random.choice(["a", "b", "c"], rows),
            "s": np.repeat(np.arange(rows) % 3, random.integers(1, 15, rows))[:rows],
            "v": random.uniform(0.1, 2, rows),
        }
    )
    frame["t"] = 3 + np.sin(2 * frame.x) + 0.7 * frame.z + (frame.g == "b") + random.normal(0, 0.4, rows)
    return frame


TERMS = [
    {"kind": "spline", "columns": ["x"], "size": 6, "range": [2, 6]},
    {"kind": "polynomial", "columns": ["z"], "degree": 2},
    {"kind": "categorical", "columns": ["g"]},
]


def design(frame):
    """Of TERMS."""
    x, z = frame.x.to_numpy(), frame.z.to_numpy()
    return np.column_stack([splines(x, 6, 2, 6), z, z**2, indicators(frame.g, ["a", "b", "c"])])


def close(actual, expected, tolerance=1e-8, gaps=False):
    """Asserts that the numbers agree, and that there are some to compare.

    NaN is a failure unless `gaps` is true, and then both sides must have it in the same places.
    """
    actual = np.asarray(actual, float)
    expected = np.asarray(expected, float)
    finite = expected[np.isfinite(expected)]
    assert actual.size and finite.size, "There are no numbers to compare."
    floor = tolerance * np.abs(finite).max() / 10
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=floor, equal_nan=gaps)


def store(frame, path, chunk_rows=50, **keys):
    """A frame as a Zarr store, or with `append_dim` more rows for one."""
    columns = {
        name: ("row", each.to_numpy(object if each.dtype.kind in "OUT" else None))
        for name, each in frame.items()
    }
    encoding = None if "append_dim" in keys else {name: {"chunks": chunk_rows} for name in columns}
    xr.Dataset(columns).to_zarr(path, consolidated=False, encoding=encoding, **keys)
