"""A fit's statistics and posteriors as part of a version's tree, and back."""

from collections.abc import Sequence
from typing import Any

from blr_dask.core.solve.posterior import LevelPrior, Posterior
from blr_dask.core.statistics.statistic import Statistic


def solution_tree(statistics: Sequence[Statistic], posteriors: Sequence[Posterior]) -> dict[str, Any]:
    """A statistic that the targets share is stored once."""
    distinct = {id(each): each for each in statistics}.values()
    return {
        "statistics": [[each.matrix, each.is_root, each.rows, each.log_det] for each in distinct],
        "posteriors": [_posterior_tree(each) for each in posteriors],
    }


def solution_of(tree: dict[str, Any]) -> tuple[list[Statistic], list[Posterior]]:
    """A statistic and a posterior for each target."""
    statistics = [Statistic(*each) for each in tree["statistics"]]
    posteriors = [_posterior(each) for each in tree["posteriors"]]
    return statistics * (len(posteriors) // len(statistics)), posteriors


def _posterior_tree(posterior: Posterior) -> dict[str, Any]:
    prior = posterior.level_prior
    return {
        "mean": posterior.mean,
        "factor": posterior.factor,
        "weights": posterior.weights,
        "weight_factor": posterior.weight_factor,
        "noise_variance": posterior.noise_variance,
        "figures": posterior.figures,
        "is_delicate": posterior.is_delicate,
        "level_prior": prior and [prior.mean, prior.factor],
    }


def _posterior(tree: dict[str, Any]) -> Posterior:
    prior = tree["level_prior"]
    return Posterior(**{**tree, "level_prior": prior and LevelPrior(*prior)})
