"""The tree of a format 1 model as a format 2 tree."""

from typing import Any

from blr_dask.model.stored_solution import solution_from_format_1
from blr_dask.model_spec import ModelSpec


def from_format_1(tree: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew only which numbers were dates, and nothing of the stored rows but their files and cuts."""
    spec = ModelSpec.parse(tree["recipe"])
    traits = {
        name: {"kind": "date" if name in tree["dates"] else "number", "is_vague": True}
        for name in spec.request().numbers
    }
    counts = {name: value for name, value in tree["tally"].items() if name not in ("read", "keys")}
    noise_levels = [each["figures"]["noise_variance_ml"] for each in tree["posteriors"]]
    return (
        tree
        | solution_from_format_1(tree, spec)
        | {
            "spec": tree["recipe"],
            "counts": counts,
            "split": {"share": spec.holdout or 0.0},
            "traits": traits,
            "inventory": {"files": tree["files"], "cuts": tree["cuts"], "generation": tree["generation"]},
            "placement": {"ranges": tree["ranges"], "spans": {}, "noise_levels": noise_levels},
            "plain": None,
            "notes": [],
            "judged": None,
        }
    )
