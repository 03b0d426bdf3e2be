"""The dense Gaussian process of a model with levels that drift, built step by step from its definition."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2023-01-01")


def level_covariance(figures, periods):
    """Of one level in its first so many periods: each value is written as a sum of independent normals."""
    damping, persistence = figures["damping"], figures["persistence"]
    normals = np.eye(4 * periods).reshape(periods, 4, -1)
    level = normals[0, 0] * figures["start_variance"] ** 0.5
    slope = normals[0, 1] * (figures["slope_variance"] / (1 - damping**2)) ** 0.5
    fading = normals[0, 2] * (figures["fading_variance"] / (1 - persistence**2)) ** 0.5
    values = []
    for period, own in enumerate(normals):
        if period:
            level = level + slope + own[0] * figures["level_variance"] ** 0.5
            slope = damping * slope + own[1] * figures["slope_variance"] ** 0.5
            fading = persistence * fading + own[2] * figures["fading_variance"] ** 0.5
        values.append(level + fading + own[3] * figures["shock_variance"] ** 0.5)
    return np.array(values) @ np.array(values).T


def drift_covariance(levels, past, rows, steps=None):
    """Between the rows, which begin with the `past`. A new store begins just after it."""
    total = np.zeros((len(rows), len(rows)))
    for label, figures in levels.items():
        periods = ((rows.day - START).dt.days // (steps or {}).get(label, 1)).to_numpy()
        series = rows.store.to_numpy() if " by " in label else np.zeros(len(rows))
        firsts = pd.Series(periods[: len(past)]).groupby(series[: len(past)]).min()
        ages = periods - firsts.reindex(series).fillna(periods[: len(past)].max() + 1).to_numpy(int)
        assert ages.min() >= 0
        total += level_covariance(figures, ages.max() + 1)[np.ix_(ages, ages)] * (series[:, None] == series)
    return total


def dense_process(levels, noise, past, future, steps=None):
    """For t = a + b·x + levels + noise, with flat priors: the future's mean and covariance, and the evidence."""
    rows = pd.concat([past, future])
    count = len(past)
    prior = drift_covariance(levels, past, rows, steps)
    basis = np.column_stack([np.ones(len(rows)), rows.x])
    whole = prior[:count, :count] + np.diag(np.broadcast_to(noise, count))
    gain = np.linalg.solve(whole, prior[:count, count:]).T
    whitened = np.linalg.solve(whole, basis[:count])
    precision = basis[:count].T @ whitened
    weights = np.linalg.solve(precision, whitened.T @ past.t)
    residual = past.t.to_numpy() - basis[:count] @ weights
    left = basis[count:] - gain @ basis[:count]
    covariance = (
        prior[count:, count:] - gain @ prior[:count, count:] + left @ np.linalg.solve(precision, left.T)
    )
    cost = np.linalg.slogdet(whole)[1] + np.linalg.slogdet(precision)[1]
    evidence = -(cost + residual @ np.linalg.solve(whole, residual) + (count - 2) * np.log(2 * np.pi)) / 2
    return basis[count:] @ weights + gain @ residual, covariance, evidence


def stores(count=4, days=40, rows=2, seed=0, walk=0.5, luck=0.7, kept=1.0):
    """Stores whose levels wander apart and together, with `rows` rows a day, of which a share is `kept`."""
    random = np.random.default_rng(seed)
    own = random.normal(0, 3, count) + np.cumsum(random.normal(0, walk, (days, count)), axis=0)
    shared = np.cumsum(random.normal(0.1, walk, days)) + random.normal(0, luck, days)
    day, store, _ = np.indices((days, count, rows)).reshape(3, -1)
    x = random.normal(size=len(day))
    level = 50 + own[day, store] + shared[day] + 2 * x
    frame = pd.DataFrame(
        {
            "day": START + pd.to_timedelta(day, "D"),
            "store": np.char.add("s", store.astype(str)),
            "x": x,
            "level": level,
            "t": level + random.normal(size=len(day)),
        }
    )
    return frame[random.random(len(frame)) < kept].reset_index(drop=True)
