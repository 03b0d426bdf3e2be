"""The result of each command as sections, from the figures that it prints with `--json`.

The terminal and Prefect show the same sections. They have no plots, so Matplotlib is not loaded.
"""

from collections.abc import Iterator, Sequence

from dask.utils import format_bytes

from blr_dask.execution.progress import rate
from blr_dask.report import tables
from blr_dask.report.layout import Section
from blr_dask.report.text import ROWS, Figures, counted, level, number, percent
from blr_dask.report.verdict import verdict

_MOST_TARGETS = 4
CORRECTED = (
    "Corrected rows took the place of rows that the version before had seen. Their RMSE is that version's, on the "
    "new values, and is no part of the forward figures."
)


def fit(summary: Figures) -> list[Section]:
    """A fit's rows, its kind and its figures, with those of the outgoing model on new and corrected rows."""
    notes = ["; ".join(f"{name} {kind}" for name, kind in tables.choices(summary).items())]
    if per := summary.get("per"):
        notes.append(
            f"A model for each {', '.join(per['columns'])}: {per['fitted']:,} of {per['groups']:,} groups are "
            "fitted. Figures are medians over them."
        )
    if "rows_read" in summary:
        notes.append(
            f"{summary['rows_read']:,} rows read and {summary['rows_reused']:,} reused in "
            f"{summary['seconds']:.1f} s, at {rate(summary['rows_read'], summary['seconds'])}"
        )
    listed = [tables.fit(summary, list(summary["targets"]))]
    for key, rows in (("forward", "new rows"), ("corrected", "corrected rows")):
        if figures := summary.get(key):
            listed.append(tables.targets(figures["targets"], f"outgoing model, {rows}"))
    counts = ", ".join(f"{count} {name}" for name, count in tables.row_counts(summary).items())
    return [Section(text=counts, notes=notes, tables=listed)]


def terms(summary: Figures, most: int | None) -> Iterator[Section]:
    """A model's `most` important terms, and what a search chose."""
    for target, figures in summary["targets"].items():
        if ranked := figures.get("terms"):
            yield Section(lead=tables.terms(ranked, most=most, first=f"{target}: term"))
    yield Section(notes=summary["notes"])


def weights(summary: Figures, most: int | None) -> Iterator[Section]:
    """The columns that rows lack, the priors' precisions and the weights, in tables of at most `most` rows."""
    if dropped := [row for row in summary["rows_dropped_by_column"].items() if row[1]]:
        yield Section(lead=tables.first_rows(["column", "rows that lack it"], dropped, most))
    for target, figures in summary["targets"].items():
        precisions = figures.get("prior_precision", {}).items()
        listed = [
            tables.first_rows([f"{target}: variance component", "prior precision"], precisions, most),
            tables.weights(summary["features"], figures, most, f"{target}: weight"),
        ]
        yield Section(tables=[each for each in listed if each.rows])


def evaluation(figures: Figures, most: int = tables.MOST_ROWS) -> Iterator[Section]:
    """Whether the intervals hold, and then each target's figures: overall, and for `most` segments of a column."""
    interval = figures["interval"]
    yield Section(text=verdict(figures).sentence)
    for target, own in figures["targets"].items():
        loss, ours, noise = (number(own[key]) for key in ("squared_loss", "model_variance", "noise_variance"))
        notes = [
            f"The squared loss is {loss}. The model expects {ours} from its weights and {noise} from noise."
        ]
        if dropped := figures["rows_dropped"]:
            notes.append(f"Left out for lack of a value: {counted(dropped, 'row')}.")
        yield Section(
            title=f"{target} on {own['rows']:,} {ROWS[figures['on']]}, with {level(interval)} "
            f"{figures['intervals']} intervals",
            lead=tables.headline(target, own, interval),
            notes=notes,
            tables=[tables.segments(column, named, interval, most) for column, named in own["by"].items()],
        )


def backtest(result: Figures) -> Iterator[Section]:
    """Each target's figures, fold by fold and pooled."""
    for target, pooled in result["targets"].items():
        yield Section(
            title=f"Backtest of {target}",
            text=f"Each of the last {counted(len(result['folds']), 'span')} of {result['by']} is predicted by "
            f"the model of all the rows before it. Together, the RMSE of {target} is {number(pooled['rmse'])}, "
            f"and its {level(result['interval'])} {result['intervals']} intervals cover "
            f"{percent(pooled['coverage'])} of the rows.",
            tables=[tables.folds(result, target)],
        )


def comparison(result: Figures) -> Iterator[Section]:
    """Two models' figures for each target, with their differences."""
    for target, figures in result["targets"].items():
        title = f"{target} on {figures['rows']:,} rows, with {level(result['interval'])} intervals"
        yield Section(title=title, lead=tables.differences(figures))


def history_targets(runs: Sequence[Figures]) -> list[str]:
    """The first targets of the latest run that has figures."""
    latest = (run[kind] for run in reversed(runs) for kind in tables.RUN_FIGURES if run.get(kind))
    return list(next(latest, {"targets": ()})["targets"])[:_MOST_TARGETS]


def history(runs: Sequence[Figures], newest_first: bool = False) -> Iterator[Section]:
    """For each target, a row for each run."""
    for target in history_targets(runs) or [""]:
        title = f"Runs, with the figures of {target}" if target else "Runs"
        yield Section(title=title, lead=tables.runs(runs[::-1] if newest_first else runs, target))
    if any(run["verdict"] == "rejected" for run in runs):
        yield Section(
            text="A rejected run's rows and figures are those of its candidate, which was not published."
        )
    if any(run.get("corrected") for run in runs):
        yield Section(text=CORRECTED)


def check(figures: Figures) -> list[Section]:
    """What a job would take."""
    rows = [(name, figures[name]) for name in ("rows", "files", "partitions", "features", "passes")]
    for name in ("memory_per_worker", "memory_on_client"):
        sizes = f"{format_bytes(figures[name])} of {format_bytes(figures[f'{name}_available'])}"
        rows.append((name.replace("_", " "), sizes))
    return [
        Section(lead=tables.first_rows(["The job is valid", ""], rows)),
        Section(warnings=figures["warnings"]),
    ]
