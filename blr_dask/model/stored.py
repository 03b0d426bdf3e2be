"""A fit as the tree that a model version holds, and back. A change to the tree needs a step in `migration/`."""

from collections.abc import Collection
from typing import Any

from blr_dask.errors import BlrError, warn
from blr_dask.features.custom import is_unchanged, source_digest
from blr_dask.features.map import FeatureMap
from blr_dask.fitted import Fitted
from blr_dask.model.group_views import groups_of, groups_tree
from blr_dask.model.stored_keys import COUNTS, INVENTORY, LIVE_SERIES, PLACEMENT, SPLIT, TRAITS
from blr_dask.model.stored_solution import solution_of, solution_tree, statistic_of, statistic_tree
from blr_dask.model_spec import ModelSpec


def as_tree(fitted: Fitted) -> dict[str, Any]:
    """Plain values and arrays."""
    return {
        "spec": fitted.spec.written(),
        "code": [source_digest(each) for each in fitted.spec.functions],
        "terms": fitted.features.states,
        "noise": fitted.noise_state,
        "centres": fitted.centres,
        **solution_tree(fitted.statistics, fitted.posteriors),
        "plain": fitted.unwhitened and statistic_tree(fitted.unwhitened),
        "counts": COUNTS.tree(fitted.counts),
        "split": SPLIT.tree(fitted.split),
        "traits": {name: TRAITS.tree(traits) for name, traits in fitted.traits.items()},
        "dates": fitted.dates,
        "inventory": INVENTORY.tree(fitted.inventory),
        "placement": PLACEMENT.tree(fitted.placement),
        "root_reason": fitted.qr_reason,
        "warnings": fitted.warnings,
        "live_series": fitted.live_series and LIVE_SERIES.tree(fitted.live_series),
        "sketches": fitted.sketches,
        "smearing_sketches": fitted.smearing_sketches,
        "notes": fitted.notes,
        "chosen_keys": fitted.chosen_keys,
        "chosen_terms": fitted.chosen_terms,
        "has_student_intervals": fitted.has_student_intervals,
        "has_floors": fitted.has_floors,
        "groups": fitted.groups and groups_tree(fitted.groups),
        "judged": fitted.model_without_holdout and as_tree(fitted.model_without_holdout),
    }


def from_tree(tree: dict[str, Any], allowed: Collection[str] | bool) -> Fitted:
    """The fit in a tree. `allowed` lists the functions that may be imported, or is True for any."""
    spec = ModelSpec.parse(tree["spec"])
    for function, digest in zip(spec.functions, tree["code"], strict=True):
        if allowed is not True and function not in (allowed or ()):
            raise BlrError(
                f"This model runs the function {function}, which loading it would import. If you trust it, pass "
                "`allow_code=True`, or name the same function in the job file."
            )
        if not is_unchanged(function, digest):
            warn(f"The code of {function}, or something that it uses, has changed since the fit. Fit again.")
    return _fitted(tree, spec, tree["judged"] and from_tree(tree["judged"], allowed))


def _fitted(tree: dict[str, Any], spec: ModelSpec, without: Fitted | None) -> Fitted:
    groups = groups_of(tree["groups"]) if spec.per else None
    statistics, posteriors = ([], []) if groups else solution_of(tree)
    return Fitted(
        spec=spec,
        features=FeatureMap(spec.features, tree["terms"], spec.intercept, spec.missing == "keep"),
        noise_state=tree["noise"],
        centres=tree["centres"],
        statistics=statistics,
        posteriors=posteriors,
        unwhitened=tree["plain"] and statistic_of(tree["plain"]),
        counts=COUNTS.value(tree["counts"]),
        split=SPLIT.value(tree["split"]),
        traits={name: TRAITS.value(each) for name, each in tree["traits"].items()},
        dates=tuple(tree["dates"]),
        inventory=INVENTORY.value(tree["inventory"]),
        placement=PLACEMENT.value(tree["placement"]),
        qr_reason=tree["root_reason"],
        warnings=tree["warnings"],
        live_series=tree["live_series"] and LIVE_SERIES.value(tree["live_series"]),
        sketches=tree["sketches"],
        smearing_sketches=tree["smearing_sketches"],
        notes=tree["notes"],
        chosen_keys=tree["chosen_keys"],
        chosen_terms=tree["chosen_terms"],
        has_student_intervals=tree["has_student_intervals"],
        has_floors=tree["has_floors"],
        groups=groups,
        model_without_holdout=without,
    )
