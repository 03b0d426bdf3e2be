"""How much each term matters, from the model alone."""

from typing import Any

import numpy as np
import pandas as pd

from blr_dask.features.decomposition import by_term, by_view
from blr_dask.fitted import Fitted
from blr_dask.inspection.term_tests import is_selected, p_value
from blr_dask.prediction.term_effects import TermEffects, row_moments


def term_figures(fitted: Fitted) -> dict[str, list[dict[str, Any]]]:
    """For each target, its terms' `term`, `features`, `effective_dof` and `importance`, most important first."""
    effects = TermEffects(fitted)
    figures = {}
    sizes = np.bincount(effects.owners, minlength=len(effects.names))
    for target, name in enumerate(fitted.spec.target):
        importance = row_moments(fitted, target).deviations(effects.weights[target].toarray())
        if fitted.unwhitened is None and fitted.spec.noise.is_correlated:
            importance[:] = np.nan  # the whitened statistic has only the differences between rows
        posterior = fitted.posteriors[target]
        dof = np.bincount(effects.owners, posterior.dof(fitted.statistics[target]), len(sizes))
        if drift := posterior.drift:
            last = np.s_[-len(drift.processes) :]
            sizes[last] = drift.sizes
            importance[last] = drift.moments()[:, 1]
            dof[last] = [posterior.figures["drift"][label]["effective_dof"] for label in effects.names[last]]
        rows: list[dict[str, Any]] = [
            {
                "term": effects.names[place],
                "features": int(sizes[place]),
                "effective_dof": float(dof[place]),
                "importance": float(importance[place]),
            }
            for place in range(fitted.features.intercept, len(effects.names))
        ]
        figures[name] = sorted(
            rows, key=lambda row: (-np.nan_to_num(row["importance"]), -row["effective_dof"])
        )
    return figures


def tested_terms(fitted: Fitted) -> dict[str, list[dict[str, Any]]]:
    """The `term_figures`, each with the `p_value` of the test that the whole term is zero."""
    figures = term_figures(fitted)
    is_testable = ~is_selected(fitted)
    weights = {
        name: np.concatenate([effect.columns for effect in effects])
        for name, effects in by_term(by_view(fitted.features)).items()
    }
    for target, rows in enumerate(figures.values()):
        for row in rows:
            columns = weights.get(row["term"], np.empty(0, int))  # a drift has none
            row["p_value"] = p_value(fitted, target, columns[is_testable[columns]])
    return figures


def terms(fitted: Fitted) -> pd.DataFrame:
    """The figures as a frame, indexed by term, or by target and term if there are several targets."""
    rows = [{"target": target, **row} for target, each in tested_terms(fitted).items() for row in each]
    frame = pd.DataFrame(
        rows, columns=["target", "term", "features", "effective_dof", "importance", "p_value"]
    )
    frame = frame.set_index(["target", "term"])
    return frame if len(fitted.spec.target) > 1 else frame.droplevel("target")
