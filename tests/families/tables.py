"""Seeded tables for each family, and statsmodels' fits of them."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

TERMS = [{"kind": "linear", "columns": ["x", "z"]}]
WITH_SHOPS = [*TERMS, {"kind": "categorical", "columns": ["shop"]}]
KINDS = ["student_t", "binomial", "poisson", "negative_binomial", "gamma", "tweedie"]


def drawn(kind, rows=2000, seed=0, shops=5):
    """Rows whose target `t` follows the family. `n` is their exposure, `w` a weight, and `mean` the truth."""
    random = np.random.default_rng(seed)
    x, z = random.uniform(-1, 1, (2, rows))
    shop = random.integers(shops, size=rows)
    n = random.integers(1, 6, rows).astype(float)
    linear = -0.3 + 0.9 * x - 0.5 * z + 0.4 * np.cos(2.0 * shop)
    mean = {"student_t": linear, "binomial": n * expit(linear)}.get(kind, n * np.exp(linear))
    if kind == "student_t":
        t = mean + 0.5 * random.standard_t(4, rows)
    elif kind == "binomial":
        t = random.binomial(n.astype(int), mean / n)
    elif kind == "gamma":
        t = random.gamma(2.5, mean / 2.5)
    elif kind == "tweedie":  # with a power of 1.4 and a dispersion of 3
        t = random.gamma(1.5 * random.poisson(mean**0.6 / 1.8), 1.2 * mean**0.4)
    else:
        t = random.poisson(mean * (random.gamma(2, 0.5, rows) if kind == "negative_binomial" else 1))
    columns = {"x": x, "z": z, "shop": shop.astype(str), "n": n, "w": random.uniform(0.5, 2, rows)}
    return pd.DataFrame({**columns, "t": t.astype(float), "mean": mean})


def keys(kind, **more):
    """The keys of a fit of that table."""
    exposure = {} if kind == "student_t" else {"exposure": "n"}
    return {"target": "t", "features": WITH_SHOPS, "family": kind, **exposure, **more}


def glm(rows, family, **more):
    """statsmodels' fit of the two linear columns."""
    design = sm.add_constant(rows[["x", "z"]])
    if isinstance(family, sm.families.Binomial):
        model = sm.GLM(np.column_stack([rows.t, rows.n - rows.t]), design, family, **more)
    else:
        model = sm.GLM(rows.t, design, family, exposure=rows.n, **more)
    return model.fit(tol=1e-13, maxiter=200)
