"""A fit's statistics and posteriors as part of a version's tree, and back."""

from collections.abc import Sequence
from typing import Any

from blr_dask.solvers.covariance import Covariance
from blr_dask.solvers.estimable import NullSpace
from blr_dask.solvers.levels.covariance import LevelCovariance
from blr_dask.solvers.posterior import LevelPrior, Posterior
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


def statistic_tree(statistic: Statistic) -> list[Any]:
    """One statistic as plain values and arrays."""
    tree = [statistic.matrix, statistic.uses_qr, statistic.rows, statistic.log_det]
    if isinstance(statistic, LevelStatistic):
        layout = statistic.layout
        placed = [layout.size, layout.count, layout.firsts, layout.strides]
        tree.append([placed, statistic.levels, statistic.blocks, statistic.links])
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
