"""Every table of figures, built once for the terminal, the page and Prefect."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from blr_dask.errors import listing
from blr_dask.report.layout import TextTable
from blr_dask.report.text import Figures, level, moment, number, percent, plain
from blr_dask.report.verdict import furthest

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS = 200
RUN_FIGURES = ("evaluation", "forward", "corrected")  # the keys under which a history's row has figures
# Each evaluation figure's name and meaning. A family that has no such figure leaves it out.
_SCORES = {
    "rmse": ("RMSE", "the typical error, in the units of {target}; large errors count most"),
    "mae": ("MAE", "the mean size of an error, in the units of {target}"),
    "r_squared": ("R²", "the share of the variance that is explained"),
    "nlpd": ("NLPD", "the negative log density of the observed value; lower is better"),
    "crps": ("CRPS", "the error of the whole distribution, in the units of {target}"),
    "coverage": ("coverage", "the share of rows inside their {level} interval"),
    "width": ("width", "the mean width of those intervals, in the units of {target}"),
    "bias": ("bias", "the mean of predicted minus observed {target}"),
    "interval_score": ("interval score", "the width plus a penalty for each miss; lower is better"),
    "deviance": ("deviance", "the family's own measure of error; lower is better"),
    "log_loss": ("log loss", "the negative log chance of what happened; lower is better"),
    "brier": ("Brier score", "the mean squared error of the chances"),
    "auc": ("AUC", "how often a yes is ranked above a no; 0.5 is chance"),
}
_COLUMNS = ("rmse", "mae", "r_squared", "nlpd", "crps", "coverage", "width")
_FIT = {
    "r_squared": "R²",
    "noise_variance": "noise variance",
    "effective_dof": "effective dof",
    "log_likelihood": "log likelihood",
    "log_evidence": "log evidence",
    "strength": "penalty strength",
}


def score(key: str, value: float | None) -> str:
    """An evaluation figure, in the one format that it has everywhere."""
    return {"coverage": percent, "rows": plain}.get(key, number)(value)


def headline(target: str, figures: Figures, interval: float) -> TextTable:
    """The name, the value and the meaning of each of a target's evaluation figures."""
    rows = [
        [name, score(key, figures[key]), meaning.format(target=target, level=level(interval))]
        for key, (name, meaning) in _SCORES.items()
        if key in figures
    ]
    return TextTable(["figure", "value", "meaning"], rows, prose_columns=[2])


def _cut_note(total: int, most: int | None, which: str) -> str:
    return f"Only {most} of {total:,} are listed: {which}." if most and total > most else ""


def first_rows(head: Sequence[str], rows: Iterable[Sequence[Any]], most: int | None = MOST_ROWS) -> TextTable:
    """A table of the first rows of any plain values."""
    body = list(rows)
    cells = [[plain(each) for each in row] for row in body[:most]]
    return TextTable(head, cells, note=_cut_note(len(body), most, "the first"))


def scores(first: str, named: Iterable[tuple[str, Figures]], title: str = "", note: str = "") -> TextTable:
    """A row of evaluation figures for each name. `first` heads the column of names."""
    rows = [[name, plain(each["rows"]), *(score(key, each[key]) for key in _COLUMNS)] for name, each in named]
    return TextTable([first, "rows", *(_SCORES[key][0] for key in _COLUMNS)], rows, title, note)


def targets(named: Mapping[str, Figures], first: str = "target") -> TextTable:
    """Each target's evaluation figures."""
    return scores(first, list(named.items())[:MOST_ROWS], note=_cut_note(len(named), MOST_ROWS, "the first"))


def segments(column: str, named: Mapping[str, Figures], interval: float, most: int = MOST_ROWS) -> TextTable:
    """The evaluation figures of a column's segments."""
    chosen = [(label, named[label]) for label in furthest(named, interval, most)]
    note = _cut_note(len(named), most, "those whose coverage misses its level most clearly")
    return scores(column, chosen, f"Figures by {column}", note)


def folds(backtest: Figures, target: str) -> TextTable:
    """A backtest's figures: of its latest folds, and of all of them together."""
    shown = backtest["folds"][-MOST_ROWS:]
    named = [(f"{moment(fold['start'])} to {moment(fold['end'])}", fold["targets"][target]) for fold in shown]
    table = scores("span", [*named, ("all", backtest["targets"][target])])
    fitted = [*(plain(fold["rows_fitted"]) for fold in shown), plain(None)]
    return TextTable(
        [table.head[0], "fitted on", *table.head[1:]],
        [[name, count, *cells] for (name, *cells), count in zip(table.rows, fitted, strict=True)],
        "Figures by fold",
        _cut_note(len(backtest["folds"]), MOST_ROWS, "the latest"),
    )


def differences(figures: Figures) -> TextTable:
    """Two models' evaluation figures for one target, with their differences."""
    rows = [
        [name, *(score(key, figures[key][each]) for each in ("a", "b", "difference", "standard_error"))]
        for key, (name, _) in _SCORES.items()
        if isinstance(figures.get(key), Mapping)
    ]
    return TextTable(["", "A", "B", "B − A", "standard error"], rows)


def run_figure(run: Figures, kind: str, target: str, key: str) -> float | None:
    """A figure of a history's row, from one of the `RUN_FIGURES`."""
    return (run.get(kind) or {}).get("targets", {}).get(target, {}).get(key)


def _run_columns() -> Iterator[tuple[str, str, str]]:
    for kind, prefix in (("evaluation", ""), ("forward", "forward ")):
        for key in ("rmse", "coverage"):
            yield prefix + _SCORES[key][0], kind, key


def runs(history: Sequence[Figures], target: str) -> TextTable:
    """A row for each run, with the figures of one target."""
    columns = list(_run_columns())
    if any(run.get("corrected") for run in history):
        columns += [("corrected rows", "corrected", "rows"), ("corrected RMSE", "corrected", "rmse")]
    rows = [
        [
            run["time"].replace("T", " ")[:16],
            run["verdict"],
            (run["version"] or "none").partition("-")[0],
            plain(run["rows"]),
            *(score(key, run_figure(run, kind, target, key)) for _, kind, key in columns),
        ]
        for run in history
    ]
    return TextTable(["time (UTC)", "verdict", "in use", "rows", *(name for name, _, _ in columns)], rows)


def changes(published: Sequence[Figures], target: str) -> TextTable:
    """Each figure of the last of these runs, beside the latest earlier one."""
    rows = []
    for name, kind, key in _run_columns():
        *earlier, now = (run_figure(run, kind, target, key) for run in published)
        before = next((each for each in reversed(earlier) if each is not None), None)
        if now is None or before is None:
            continue
        if key == "coverage":
            change = f"{100 * (now - before):+.1f} points"
        else:
            change = f"{now / before - 1:+.1%}" if before else number(now)
        rows.append([name, score(key, before), score(key, now), change])
    return TextTable([f"{target}: since the version before", "before", "now", "change"], rows)


def terms(
    ranked: Sequence[Figures], idle: Collection[str] = (), most: int | None = MOST_ROWS, first: str = "term"
) -> TextTable:
    """The first of `term_figures`. Those that are `idle` are said to have no effect."""
    listed = ranked[:most]
    rows = [
        [
            each["term"],
            "no effect" if each["term"] in idle else number(each["importance"], 3),
            plain(None) if each["effective_dof"] is None else f"{each['effective_dof']:,.1f}",
            plain(each["features"]),
            _p_value(each.get("p_value")),
        ]
        for each in listed
    ]
    note = _cut_note(len(ranked), most, "the most important")
    head = [first, "importance", "effective dof", "features", "p-value"]
    return TextTable(head, rows, "Terms, by importance", note, bars([each["importance"] for each in listed]))


def _p_value(value: float | None) -> str:
    return "<0.0001" if value is not None and value < 1e-4 else number(value, 2)


def coefficients(frame: "pd.DataFrame", most: int | None = MOST_ROWS) -> TextTable:
    """The first rows of a table of coefficients with 95% intervals. Its note has the references and any warnings."""
    rows = [
        [
            ", ".join(map(plain, label)) if isinstance(label, tuple) else str(label),
            *(_p_value(value) if name == "p_value" else number(value) for name, value in figures.items()),
        ]
        for label, figures in frame.iloc[:most].iterrows()
    ]
    notes = ["The intervals are at 95%.", _cut_note(len(frame), most, "the first"), *frame.attrs["warnings"]]
    if references := [f"{column}[{level}]" for column, level in frame.attrs["reference"].items()]:
        notes.insert(0, f"Levels are compared with {listing(references, MOST_ROWS)}.")
    figures = [name.replace("p_", "p-").replace("_", " ") for name in frame.columns]
    head = [", ".join(map(str, frame.index.names)), *figures]
    return TextTable(head, rows, "Coefficients", " ".join(filter(None, notes)))


def bars(sizes: Sequence[float | None]) -> list[float]:
    """Each size as a share of the largest."""
    known = np.nan_to_num(np.array(sizes, float))
    return list(known / (known.max(initial=0) or 1))


def weights(
    names: Sequence[str], fit: Figures, most: int | None = MOST_ROWS, first: str = "feature"
) -> TextTable:
    """The weights or, where they are many, those that are most clearly not zero."""
    mean, std = (np.array(fit[key], float) for key in ("mean", "std"))
    with np.errstate(divide="ignore", invalid="ignore"):
        chosen = np.sort(np.argsort(-np.abs(mean) / std, kind="stable")[:most])
    rows = [[names[place], number(mean[place], 6), number(std[place])] for place in chosen]
    note = _cut_note(len(names), most, "those that are the most standard deviations from zero")
    head = [first, "mean", "std (approximate)" if fit["variance_is_approximate"] else "std"]
    return TextTable(head, rows, "Weights", note)


def fit(summary: Figures, names: Sequence[str]) -> TextTable:
    """These targets' figures on the training rows."""
    keys = [key for key in _FIT if key in summary["targets"][names[0]]]
    if summary["noise"]["kind"] == "learned":  # it has no one variance
        keys.remove("noise_variance")
    rows = [[name, *(number(summary["targets"][name][key], 6) for key in keys)] for name in names]
    return TextTable(["target", *(_FIT[key] for key in keys)], rows, "The fit, on the training rows")


def _with_settings(choice: Figures) -> str:
    settings = [f"{key} {plain(each)}" for key, each in choice.items() if isinstance(each, int | float)]
    return ", ".join([choice["kind"], *settings])


def row_counts(summary: Figures) -> dict[str, str]:
    """What became of the source's rows."""
    counts = {
        "rows fitted": summary["rows"],
        "dropped for a missing value": summary["rows_dropped"],
        "of the fitted were first held out" if summary.get("rejoined") else "held out": summary[
            "rows_held_out"
        ],
    }
    if summary["rows_filtered"]:
        counts["filtered out"] = summary["rows_filtered"]
    return {name: plain(count) for name, count in counts.items()}


def _standard_errors(written: Any) -> str | None:
    if written == "model":
        return None
    return written if isinstance(written, str) else f"clustered by {written['cluster']}"


def choices(summary: Figures) -> dict[str, str]:
    """What kind of model it is."""
    kinds = {
        "features": plain(len(summary["features"])),
        "family": summary.get("family") and _with_settings(summary["family"]),
        "transform": summary["transform"],
        "prior": summary["prior"],
        "noise": _with_settings(summary["noise"]),
        "intervals": summary["intervals"],
        "standard errors": _standard_errors(summary.get("standard_errors", "model")),
        "solver": summary["solver"] + (f" ({summary['solver_reason']})" if summary["solver_reason"] else ""),
    }
    return {name: kind for name, kind in kinds.items() if kind}
