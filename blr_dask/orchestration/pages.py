"""The markdown of the artifacts that each show one step of a run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from blr_dask.execution.progress import Progress
from blr_dask.orchestration.markdown import MOST_ROWS, image, page, place, prose, table, text
from blr_dask.prediction.outcome import Outcome

Figures = Mapping[str, Any]
_SCORES = {
    "rows": "Rows",
    "rmse": "RMSE",
    "mae": "MAE",
    "r_squared": "R²",
    "nlpd": "NLPD",
    "crps": "CRPS",
    "coverage": "Coverage",
}
_FIT = {
    "r_squared": "R²",
    "noise_variance": "Noise variance",
    "effective_dof": "Effective dof",
    "log_evidence": "Log evidence",
}
_TERMS = {"importance": "Importance", "effective_dof": "Effective dof", "features": "Features"}
ROWS = {"holdout": "held-out rows", "source": "evaluation source", "training rows": "training rows"}
ACTIONS = {"fit": "Full fit", "update": "Update", "none": "Nothing was new"}


def _rate(rows: int, seconds: float) -> int:
    return round(rows / max(seconds, 1e-3))


def progress(state: Progress) -> str:
    """The caption of a progress bar."""
    rate = _rate(state.rows - state.reused, state.seconds)
    reused = f", {state.reused:,} reused" if state.reused else ""
    return f"{text(state.label)}: {state.rows:,} of {state.total:,} rows{reused}, {rate:,} rows a second"


def scores(title: str, groups: Figures) -> str:
    """A table with the evaluation figures of each named group."""
    return table(
        [title, *_SCORES.values()], ([name, *map(each.get, _SCORES)] for name, each in groups.items())
    )


def fit(figures: Figures, title: str) -> str:
    """A model's summary, with the figures of its fit where it has just been made."""
    counts = {"Rows used": figures["rows"], "Dropped": figures["rows_dropped"]}
    counts["Held out"] = figures["rows_held_out"]
    if figures.get("rows_filtered"):
        counts["Filtered"] = figures["rows_filtered"]
    if "action" in figures:
        counts |= {
            "Read": figures["rows_read"],
            "Reused": figures["rows_reused"],
            "Seconds": round(figures["seconds"], 1),
            "Rows a second": _rate(figures["rows_read"], figures["seconds"]),
        }
    kinds = {
        "Features": len(figures["features"]),
        "Prior": figures["prior"],
        "Noise": figures["noise"]["kind"],
        "Intervals": figures["intervals"],
        "Solver": figures["solver"],
    }
    targets = figures["targets"]
    parts = [
        table(list(counts), [list(counts.values())]),
        table(list(kinds), [list(kinds.values())]),
        table(
            ["Target", *_FIT.values()], ([target, *map(each.get, _FIT)] for target, each in targets.items())
        ),
    ]
    if per := figures.get("per"):
        parts.append(
            f"A model for each {text(', '.join(per['columns']))}: {per['fitted']:,} of {per['groups']:,} groups "
            "are fitted. Figures are medians over them."
        )
    if forward := figures.get("forward"):
        parts += ["### The outgoing model on the new rows", scores("Target", forward["targets"])]
    if dropped := [row for row in figures["rows_dropped_by_column"].items() if row[1]]:
        parts.append(table(["Column", "Rows that lack it"], dropped))
    parts += map(text, figures.get("notes", ()))
    for target, each in targets.items():
        if terms := [[term["term"], *map(term.get, _TERMS)] for term in each.get("terms", ())]:
            parts += [f"### Terms for {text(target)}", table(["Term", *_TERMS.values()], terms)]
        weights = zip(figures["features"], each["mean"], each["std"], strict=True)
        parts += [f"### Weights for {text(target)}", table(["Feature", "Mean", "Std"], weights)]
    return page(f"## {text(title)}", *parts, warnings=figures["warnings"])


def evaluation(figures: Figures, subject: str) -> str:
    """An evaluation, overall and by segment. `subject` names the model that it is of."""
    parts = [
        f"On the {ROWS[figures['on']]}. Coverage is of {100 * figures['interval']:g}% {figures['intervals']} "
        f"intervals. {figures['rows_dropped']:,} rows were dropped.",
        scores("Target", figures["targets"]),
    ]
    for target, each in figures["targets"].items():
        for column, segments in each["by"].items():
            parts += [f"### {text(target)} by {text(column)}", scores(column, segments)]
    return page(f"## {text(subject)}", *parts, warnings=figures["warnings"])


def model(verdict: str, location: str, version: str | None) -> str:
    """What has just happened, and the version that is current."""
    return page(
        prose(verdict), table(["Current version"], [[version or "none"]]), place("The model is at", location)
    )


def predictions(outcome: Outcome, version: str | None, seconds: float) -> str:
    """Where the predictions are, and their counts."""
    counts = [outcome.rows, outcome.reused, outcome.incomplete, outcome.unseen]
    return page(
        "## Predictions",
        place(f"With version {text(version)} in use, they are at", outcome.location),
        table(
            ["Rows", "Reused", "Lacking an input", "With a new level", "Rows a second"],
            [[*counts, _rate(outcome.rows - outcome.reused, seconds)]],
        ),
        warnings=outcome.warnings(),
    )


def totals(dataset: xr.Dataset, location: str, warnings: Sequence[str]) -> str:
    """Where the totals are, and those of the first groups that have rows."""
    hidden = ("_model_variance", "_quantile", "_exceedance")
    names = [str(name) for name in dataset.data_vars if not str(name).endswith(hidden)]
    dims = dataset["rows"].dims
    cells = np.flatnonzero(dataset["rows"].values)
    places = np.unravel_index(cells[:MOST_ROWS], dataset["rows"].shape) if dims else ()
    columns = [dataset.get_index(dim)[each].astype(str) for dim, each in zip(dims, places, strict=True)]
    columns += [dataset[name].values.ravel()[cells[:MOST_ROWS]].tolist() for name in names]
    lead = place(f"## Totals\n\nGroups with rows: {len(cells):,}. All are at", location)
    return page(lead, table([*dims, *names], zip(*columns, strict=True)), warnings=warnings)


def report(location: str, version: str | None, plots: Iterable[tuple[str, bytes]]) -> str:
    """Where a version's report is, and some of its plots."""
    lead = place(f"The full report of version {text(version)} is at", location)
    return page(lead, *(image(title, png) for title, png in plots))
