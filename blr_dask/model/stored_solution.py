"""A fit's statistics and posteriors as part of a version's tree, and back."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from blr_dask.model_spec import ModelSpec
from blr_dask.solvers.covariance import Covariance
from blr_dask.solvers.estimable import NullSpace
from blr_dask.solvers.levels.covariance import LevelCovariance
from blr_dask.solvers.posterior import LevelPrior, Posterior
from blr_dask.solvers.priors import Flat, Penalty
from blr_dask.solvers.priors.flat import null_space
from blr_dask.solvers.problem import problems
from blr_dask.statistics.by_level import LevelStatistic
from blr_dask.statistics.layout import LevelLayout
from blr_dask.statistics.statistic import Statistic


def solution_tree(statistics: Sequence[Statistic], posteriors: Sequence[Posterior]) -> dict[str, Any]:
    """A statistic or a covariance that targets share is stored once."""
    distinct = {id(each): each for each in statistics}.values()
    forms = {id(form): form for each in posteriors for form in (each.form, each.weight_form) if form}
    numbers = {key: number for number, key in enumerate(forms)}
    return {
        "statistics": [statistic_tree(each) for each in distinct],
        "forms": [_form_tree(each) for each in forms.values()],
        "posteriors": [_posterior_tree(each, numbers) for each in posteriors],
    }


def solution_of(tree: dict[str, Any]) -> tuple[list[Statistic], list[Posterior]]:
    """A statistic and a posterior for each target."""
    statistics = [statistic_of(each) for each in tree["statistics"]]
    forms = [_form(each, statistics[at % len(statistics)]) for at, each in enumerate(tree["forms"])]
    posteriors = [_posterior(each, forms) for each in tree["posteriors"]]
    return statistics * (len(posteriors) // len(statistics)), posteriors


def solution_from_format_1(tree: dict[str, Any], spec: ModelSpec) -> dict[str, Any]:
    """Format 1 kept each target's factor with σ in it, and did not know what a flat prior leaves open."""
    statistics = [Statistic(*each) for each in tree["statistics"]]
    posteriors = []
    is_flat = isinstance(spec.prior, Flat) or (isinstance(spec.prior, Penalty) and spec.prior.strength == 0)
    for target, old in enumerate(tree["posteriors"]):
        factor = old["factor"]
        other = old["weight_factor"]
        prior = old["level_prior"]
        deviation = np.sqrt(old["noise_variance"]) if old["noise_variance"] > 0 else 1.0
        lacking = None
        if is_flat and factor.shape[1] < len(factor):
            statistic = statistics[target % len(statistics)]
            lacking = null_space(problems(statistic, spec.intercept, None, np.zeros(len(spec.target)))[0])
        posteriors.append(
            Posterior(
                mean=old["mean"],
                form=Covariance(factor / deviation, old["is_delicate"]),
                weights=old["weights"],
                noise_variance=old["noise_variance"],
                figures=old["figures"],
                level_prior=prior and LevelPrior(*prior),
                null_space=lacking,
                weight_form=None if other is None else Covariance(other / deviation),
            )
        )
    return solution_tree(statistics, posteriors)


def statistic_tree(statistic: Statistic) -> list[Any]:
    """One statistic as plain values and arrays."""
    tree = [statistic.matrix, statistic.uses_qr, statistic.rows, statistic.log_det]
    if isinstance(statistic, LevelStatistic):
        tree.append([astuple(statistic.layout), statistic.levels, statistic.blocks, statistic.links])
    return tree


def statistic_of(tree: list[Any]) -> Statistic:
    """The inverse of `statistic_tree`."""
    if len(tree) == 4:
        return Statistic(*tree)
    (size, count, firsts, strides), levels, blocks, links = tree[4]
    layout = LevelLayout(size, count, tuple(firsts), tuple(strides))
    return LevelStatistic(*tree[:4], layout=layout, levels=levels, blocks=blocks, links=links)


def _form_tree(form: Covariance) -> list[Any]:
    """The links of a huge factor are left to its statistic."""
    tree = [form.factor, form.is_ill_conditioned]
    return [*tree, form.roots] if isinstance(form, LevelCovariance) else tree


def _form(tree: list[Any], statistic: Statistic) -> Covariance:
    if isinstance(statistic, LevelStatistic):
        return LevelCovariance(*tree[:2], layout=statistic.layout, links=statistic.links, roots=tree[2])
    return Covariance(*tree)


def _posterior_tree(posterior: Posterior, numbers: dict[int, int]) -> dict[str, Any]:
    prior = posterior.level_prior
    lacking = posterior.null_space
    return {
        "mean": posterior.mean,
        "form": numbers[id(posterior.form)],
        "weights": posterior.weights,
        "weight_form": numbers.get(id(posterior.weight_form)),
        "noise_variance": posterior.noise_variance,
        "figures": posterior.figures,
        "level_prior": prior and [prior.mean, prior.factor],
        "null_space": lacking and [lacking.probes, lacking.norms, lacking.floor],
    }


def _posterior(tree: dict[str, Any], forms: Sequence[Covariance]) -> Posterior:
    return Posterior(
        mean=tree["mean"],
        form=forms[tree["form"]],
        weights=tree["weights"],
        noise_variance=tree["noise_variance"],
        figures=tree["figures"],
        level_prior=tree["level_prior"] and LevelPrior(*tree["level_prior"]),
        null_space=tree["null_space"] and NullSpace(*tree["null_space"]),
        weight_form=None if tree["weight_form"] is None else forms[tree["weight_form"]],
    )
