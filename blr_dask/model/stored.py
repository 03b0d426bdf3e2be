"""A fit as the tree that a model version holds, and back. This is format 1: change it only by a migration."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from blr_dask.core.solve.posterior import LevelPrior, Posterior
from blr_dask.core.statistics.statistic import Statistic
from blr_dask.engine.fitted import Fitted
from blr_dask.engine.model_spec import ModelSpec
from blr_dask.errors import BlrError, warn
from blr_dask.features.custom import source_digest
from blr_dask.features.map import FeatureMap
from blr_dask.rows.counts import RowCounts


def as_tree(fitted: Fitted) -> dict[str, Any]:
    distinct = list({id(each): each for each in fitted.statistics}.values())
    return {
        "recipe": fitted.spec.written(),
        "code": [source_digest(each) for each in fitted.spec.functions],
        "terms": fitted.features.states,
        "noise": fitted.noise_state,
        "centres": fitted.centres,
        "statistics": [[each.matrix, each.is_root, each.rows, each.log_det] for each in distinct],
        "posteriors": [_posterior_tree(each) for each in fitted.posteriors],
        "tally": asdict(fitted.counts),
        "ranges": fitted.ranges,
        "cuts": fitted.cuts,
        "files": fitted.files,
        "root_reason": fitted.root_reason,
        "warnings": fitted.warnings,
        "generation": fitted.generation,
        "sketches": fitted.sketches,
        "dates": fitted.dates,
    }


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


def from_tree(tree: dict[str, Any], allowed: Collection[str] | bool) -> Fitted:
    """`allowed` lists the functions that may be imported, or is True for any."""
    spec = ModelSpec.parse(tree["recipe"])
    for function, digest in zip(spec.functions, tree["code"], strict=True):
        if allowed is not True and function not in (allowed or ()):
            raise BlrError(
                f"This model runs the function {function}, which loading it would import. If you trust it, pass "
                "`allow_code=True`, or name the same function in the job file."
            )
        if source_digest(function) != digest:
            warn(f"The module of {function} has changed since the fit. If the function has too, fit again.")
    statistics = [Statistic(*each) for each in tree["statistics"]]
    return Fitted(
        spec,
        FeatureMap(spec.features, tree["terms"], spec.intercept),
        tree["noise"],
        tree["centres"],
        statistics * (len(spec.target) // len(statistics)),
        [_posterior(each) for each in tree["posteriors"]],
        RowCounts(**tree["tally"]),
        tree["ranges"],
        tree["cuts"],
        tree["files"],
        tree["root_reason"],
        tree["warnings"],
        tree["generation"],
        tree["sketches"],
        tuple(tree["dates"]),
    )
