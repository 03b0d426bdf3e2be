"""A fit's statistics and posteriors as part of a version's tree, and back."""

from collections.abc import Sequence
from typing import Any

from blr_dask.solvers.covariance import Covariance, Sandwich
from blr_dask.solvers.drift.posterior import DriftPosterior
from blr_dask.solvers.estimable import NullSpace
from blr_dask.solvers.levels.covariance import LevelCovariance
from blr_dask.solvers.posterior import LevelPrior, Posterior
from blr_dask.statistics.by_cell import CellStatistic
from blr_dask.statistics.by_level import LevelStatistic
from blr_dask.statistics.statistic import Statistic

_STATISTICS = {each.kind: each for each in (Statistic, LevelStatistic, CellStatistic)}
_COVARIANCES = {each.kind: each for each in (Covariance, LevelCovariance)}


def solution_tree(statistics: Sequence[Statistic], posteriors: Sequence[Posterior]) -> dict[str, Any]:
    """A statistic or a covariance that targets share is stored once."""
    distinct = {id(each): each for each in statistics}.values()
    forms = {
        id(form): form
        for each in posteriors
        for form in (each.unit_covariance, each.unit_weight_covariance)
        if form
    }
    numbers = {key: number for number, key in enumerate(forms)}
    return {
        "statistics": [statistic_tree(each) for each in distinct],
        "forms": [[each.kind, each.as_tree()] for each in forms.values()],
        "posteriors": [_posterior_tree(each, numbers) for each in posteriors],
    }


def solution_of(tree: dict[str, Any]) -> tuple[list[Statistic], list[Posterior]]:
    """A statistic and a posterior for each target."""
    statistics = [statistic_of(each) for each in tree["statistics"]]
    forms = [
        _COVARIANCES[kind].from_tree(each, statistics[at % len(statistics)])
        for at, (kind, each) in enumerate(tree["forms"])
    ]
    posteriors = [
        _posterior(each, forms, statistics[at % len(statistics)])
        for at, each in enumerate(tree["posteriors"])
    ]
    return statistics * (len(posteriors) // len(statistics)), posteriors


def statistic_tree(statistic: Statistic) -> list[Any]:
    """One statistic as plain values and arrays."""
    return [statistic.kind, statistic.as_tree()]


def statistic_of(tree: list[Any]) -> Statistic:
    """The inverse of `statistic_tree`."""
    kind, own = tree
    return _STATISTICS[kind].from_tree(own)


def _posterior_tree(posterior: Posterior, numbers: dict[int, int]) -> dict[str, Any]:
    prior = posterior.level_prior
    lacking = posterior.null_space
    errors = posterior.sandwich
    return {
        "mean": posterior.mean,
        "form": numbers[id(posterior.unit_covariance)],
        "weights": posterior.weights,
        "weight_form": numbers.get(id(posterior.unit_weight_covariance)),
        "noise_variance": posterior.noise_variance,
        "figures": posterior.figures,
        "level_prior": prior and [prior.mean, prior.factor],
        "undetermined": posterior.undetermined,
        "null_space": lacking and [lacking.probes, lacking.norms, lacking.floor],
        **({"sandwich": [errors.root, errors.dof, errors.lacking]} if errors else {}),
        **({"drift": posterior.drift.as_tree()} if posterior.drift else {}),
    }


def _posterior(tree: dict[str, Any], forms: Sequence[Covariance], statistic: Statistic) -> Posterior:
    drift = None
    if isinstance(statistic, CellStatistic):
        drift = DriftPosterior.from_tree(tree["drift"], statistic, forms[tree["form"]].factor)
    return Posterior(
        mean=tree["mean"],
        unit_covariance=forms[tree["form"]],
        weights=tree["weights"],
        noise_variance=tree["noise_variance"],
        figures=tree["figures"],
        level_prior=tree["level_prior"] and LevelPrior(*tree["level_prior"]),
        undetermined=tree["undetermined"],
        null_space=tree["null_space"] and NullSpace(*tree["null_space"]),
        unit_weight_covariance=None if tree["weight_form"] is None else forms[tree["weight_form"]],
        drift=drift,
        sandwich=Sandwich(*tree["sandwich"]) if "sandwich" in tree else None,
    )
