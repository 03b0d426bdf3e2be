"""How much each term matters, from the model alone."""

from typing import Any

import numpy as np
import pandas as pd

from blr_dask.core.block import Floats
from blr_dask.engine.apply.term_effects import TermEffects, row_moments
from blr_dask.engine.fitted import Fitted


def _weight_dof(fitted: Fitted, target: int) -> Floats:
    """The diagonal of S·G: how far the rows, and not the prior, decide each weight."""
    posterior, size = fitted.posteriors[target], fitted.features.size
    gram = fitted.statistics[target].gram()[:size, :size]
    return np.einsum("ij,ij->i", posterior.factor, gram @ posterior.factor) / (
        posterior.noise_variance or 1.0
    )


def term_figures(fitted: Fitted) -> dict[str, list[dict[str, Any]]]:
    """For each target, its terms' `term`, `features`, `effective_dof` and `importance`, most important first."""
    effects, figures = TermEffects(fitted), {}
    sizes = np.bincount(effects.owners)
    for target, name in enumerate(fitted.spec.target):
        moments, weights = row_moments(fitted, target), effects.weights[target].tocsc()
        dof = np.bincount(effects.owners, _weight_dof(fitted, target))
        rows = [
            {
                "term": effects.names[place],
                "features": int(sizes[place]),
                "effective_dof": float(dof[place]),
                "importance": moments.deviation(weights[:, [place]].toarray()[:, 0]),
            }
            for place in range(fitted.features.intercept, len(effects.names))
        ]
        figures[name] = sorted(rows, key=lambda row: -row["importance"])
    return figures


def terms(fitted: Fitted) -> pd.DataFrame:
    """The figures as a frame, indexed by term, or by target and term if there are several targets."""
    rows = [{"target": target, **row} for target, each in term_figures(fitted).items() for row in each]
    frame = pd.DataFrame(rows, columns=["target", "term", "features", "effective_dof", "importance"])
    frame = frame.set_index(["target", "term"])
    return frame if len(fitted.spec.target) > 1 else frame.droplevel("target")
