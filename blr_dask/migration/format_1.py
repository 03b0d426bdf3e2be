"""From format 1 to format 2."""

import re
from typing import Any

import numpy as np

Tree = dict[str, Any]

# The keys of a model's `current.json`, and of an output's in an object store.
POINTER_KEYS = ({"version", "history"}, {"number", "store", "previous"})
VERSION_ARRAY = re.compile(r"array_\d+|weight_(mean|covariance)|gram|moment|target|feature(_2)?")
_NULL_SPACE_PROBES = 4


def upgrade_fit(fit: Tree) -> Tree:
    """Format 1 knew only which numbers were dates, and nothing of the stored rows but their files and cuts."""
    spec = fit["recipe"]
    traits = {
        name: {"kind": "date" if name in fit["dates"] else "number", "is_vague": True}
        for name in fit["tally"]["ranges"]
    }
    noise_levels = [each["figures"]["noise_variance_ml"] for each in fit["posteriors"]]
    same = ("code", "terms", "noise", "centres", "statistics", "root_reason", "warnings", "sketches", "dates")
    return {
        **{key: fit[key] for key in same},
        **_solution(fit),
        "spec": spec,
        "counts": {name: value for name, value in fit["tally"].items() if name not in ("read", "keys")},
        "split": {"share": spec.get("holdout") or 0.0},
        "traits": traits,
        "inventory": {"files": fit["files"], "cuts": fit["cuts"], "generation": fit["generation"]},
        "placement": {"ranges": fit["ranges"], "spans": {}, "noise_levels": noise_levels},
        "plain": None,
        "notes": [],
        "groups": None,
        "judged": None,
    }


def _solution(fit: Tree) -> Tree:
    """Format 1 kept each target's covariance factor with σ in it, and not what a flat prior leaves undetermined."""
    prior = fit["recipe"].get("prior", {})
    is_flat = prior.get("kind") == "flat" or (prior.get("kind") == "penalty" and prior.get("strength") == 0)
    forms: list[list[Any]] = []
    posteriors = []
    for target, old in enumerate(fit["posteriors"]):
        deviation = np.sqrt(old["noise_variance"]) if old["noise_variance"] > 0 else 1.0
        new = {key: old[key] for key in ("mean", "weights", "noise_variance", "figures", "level_prior")}
        new |= {"form": len(forms), "weight_form": None, "null_space": None}
        forms.append([old["factor"] / deviation, old["is_delicate"]])
        if old["weight_factor"] is not None:
            new["weight_form"] = len(forms)
            forms.append([old["weight_factor"] / deviation, False])
        size, rank = old["factor"].shape
        if is_flat and rank < size:
            matrix, is_root, *_ = fit["statistics"][target % len(fit["statistics"])]
            new["null_space"] = _null_space(matrix[:size, :size], is_root, rank)
        posteriors.append(new)
    return {"forms": forms, "posteriors": posteriors}


def _null_space(matrix: Any, is_root: bool, rank: int) -> list[Any]:
    """Random directions that the rows do not determine, the features' norms, and the largest singular value there.

    `matrix` is the features' Gram matrix, or with `is_root` its triangular factor.
    """
    norms = np.linalg.norm(matrix, axis=0) if is_root else np.sqrt(np.diag(matrix))
    norms[norms == 0] = 1.0
    _, values, right = np.linalg.svd(matrix / norms if is_root else matrix / np.outer(norms, norms))
    floor = values[rank] if is_root else np.sqrt(values[rank])
    normal = np.random.default_rng(0).standard_normal((len(norms), _NULL_SPACE_PROBES))
    return [right[rank:].T @ (right[rank:] @ normal) / norms[:, None], norms, float(floor)]
