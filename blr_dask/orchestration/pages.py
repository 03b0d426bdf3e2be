"""The sections of each artifact. Those that draw import Matplotlib only when they are called."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from blr_dask.execution.progress import rate
from blr_dask.fitted import Fitted
from blr_dask.jobs.steps.history import Verdict
from blr_dask.prediction.evaluation import Evaluation
from blr_dask.prediction.outcome import Outcome
from blr_dask.report import results, tables
from blr_dask.report.layout import Section
from blr_dask.report.text import Figures

_HIDDEN_TOTALS = ("_model_variance", "_quantile", "_exceedance")


def fit(summary: Figures, status: str) -> list[Section]:
    """A model's fit, terms and weights. `status` says which model it is, and whether it is in use."""
    return [
        Section(title=status, warnings=summary["warnings"]),
        *results.fit(summary),
        *results.terms(summary, tables.MOST_ROWS),
        *results.weights(summary, tables.MOST_ROWS),
    ]


def evaluation(figures: Figures, status: str) -> list[Section]:
    """A model's evaluation, under the same `status`."""
    return [Section(title=status, warnings=figures["warnings"]), *results.evaluation(figures)]


def model(news: str, location: str, version: str | None) -> list[Section]:
    """The version that is in use, and what has just happened."""
    return [
        Section(title=f"In use: {version or 'no version'}", text=f"{news} The model is at", location=location)
    ]


def history(runs: Sequence[Figures]) -> list[Section]:
    """How the last run ended, what it changed if it published, the trends, and the runs from the newest."""
    from blr_dask.report.trend_plots import history_plots

    last = runs[-1]
    changes = []
    if last["verdict"] == Verdict.PUBLISHED:
        published = [run for run in runs if run["verdict"] in (Verdict.PUBLISHED, Verdict.ROLLED_BACK)]
        changes = [tables.changes(published, target) for target in results.history_targets(runs)]
    return [
        Section(
            title=f"Last run: {last['verdict']}. In use: {last['version'] or 'no version'}",
            text=last["message"] or "",
            tables=[each for each in changes if each.rows],
        ),
        Section(plots=history_plots(runs)),
        *results.history(runs, newest_first=True),
    ]


def backtest(result: Figures) -> list[Section]:
    """The first target's plots, and a row for each fold of each target."""
    from blr_dask.report import sections

    return [sections.backtest(result), *list(results.backtest(result))[1:]]


def predictions(outcome: Outcome, version: str | None, seconds: float) -> list[Section]:
    """Where the predictions are, and their counts."""
    counts = [outcome.rows, outcome.reused, outcome.incomplete, outcome.unseen]
    return [
        Section(
            title="Predictions",
            text=f"With version {version} in use, they are at",
            location=outcome.location,
            warnings=outcome.warnings(),
            lead=tables.first_rows(["rows", "reused", "lacking an input", "with a new level"], [counts]),
            notes=[f"They were made at {rate(outcome.rows - outcome.reused, seconds)}."],
        )
    ]


def totals(dataset: xr.Dataset, location: str, warnings: Sequence[str]) -> list[Section]:
    """Where the totals are, and those of the first groups that have rows."""
    names = [str(name) for name in dataset.data_vars if not str(name).endswith(_HIDDEN_TOTALS)]
    dims = [str(each) for each in dataset["rows"].dims]
    cells = np.flatnonzero(dataset["rows"].values)
    first = cells[: tables.MOST_ROWS]
    places = np.unravel_index(first, dataset["rows"].shape) if dims else ()
    columns = [dataset.get_index(dim)[each].astype(str) for dim, each in zip(dims, places, strict=True)]
    columns += [dataset[name].values.ravel()[first].tolist() for name in names]
    return [
        Section(
            title="Totals",
            text=f"The table has {len(first):,} of the {len(cells):,} groups with rows. All are at",
            location=location,
            warnings=warnings,
            lead=tables.first_rows([*dims, *names], zip(*columns, strict=True)),
        )
    ]


def report(location: str, version: str | None, fitted: Fitted, scores: Evaluation | None) -> list[Section]:
    """Where a version's report is, and its key plots."""
    from blr_dask.report.document import key_plots

    text = f"The full report of version {version} is at"
    return [Section(text=text, location=location, plots=key_plots(fitted, scores))]
