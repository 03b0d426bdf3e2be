"""The page's figures, as rows of text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from blr_dask.report.check_plots import Figures, furthest
from blr_dask.report.effect_plots import Effect
from blr_dask.report.text import level, number, percent, plain

_MOST_ROWS = 200
_SCORES = {"rmse": "RMSE", "mae": "MAE", "r_squared": "R²", "nlpd": "NLPD", "crps": "CRPS"}
_FIT = {
    "noise_variance": "Noise variance, or its scale",
    "effective_dof": "Effective degrees of freedom",
    "r_squared": "R², weighted by the noise",
    "log_likelihood": "Log likelihood",
    "log_evidence": "Log evidence",
    "strength": "Penalty strength",
}


@dataclass(frozen=True)
class Table:
    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def headline(figures: Figures, interval: float) -> list[tuple[str, str, str]]:
    """Each figure's name, value and meaning."""
    return [
        ("RMSE", number(figures["rmse"]), f"MAE {number(figures['mae'])}"),
        ("R²", number(figures["r_squared"]), "variance explained"),
        ("Coverage", percent(figures["coverage"]), f"of {level(interval)} intervals"),
        ("Mean width", number(figures["width"]), "of those intervals"),
        ("NLPD", number(figures["nlpd"]), "lower is better"),
        ("CRPS", number(figures["crps"]), "lower is better"),
    ]


def _scores(title: str, first: str, named: Mapping[str, Figures], note: str) -> Table:
    rows = [
        [
            name,
            plain(each["rows"]),
            *(number(each[key]) for key in _SCORES),
            percent(each["coverage"]),
            number(each["width"]),
        ]
        for name, each in named.items()
    ]
    return Table(title, [first, "Rows", *_SCORES.values(), "Coverage", "Width"], rows, note)


def _cut(total: int, which: str) -> str:
    return f"Only {_MOST_ROWS} of {total:,} are listed: {which}." if total > _MOST_ROWS else ""


def targets(named: Mapping[str, Figures]) -> Table:
    return _scores("Targets", "Target", dict(list(named.items())[:_MOST_ROWS]), _cut(len(named), "the first"))


def segments(column: str, named: Mapping[str, Figures], interval: float) -> Table:
    chosen = {label: named[label] for label in furthest(named, interval, _MOST_ROWS)}
    note = _cut(len(named), "those that miss the level most clearly")
    return _scores(f"Figures by {column}", column, chosen, note)


def terms(ranked: Sequence[Effect]) -> Table:
    rows = [
        [each.label, *(number(float(value)) for value in (each.mean.min(), each.mean.max(), each.span))]
        for each in ranked[:_MOST_ROWS]
    ]
    head = ["Term", "Lowest", "Highest", "Range"]
    return Table("Terms, by the range of their effect", head, rows, _cut(len(ranked), "the widest"))


def weights(names: Sequence[str], fit: Figures) -> Table:
    mean, std = (np.array(fit[key], float) for key in ("mean", "std"))
    with np.errstate(divide="ignore", invalid="ignore"):
        chosen = np.sort(np.argsort(-np.abs(mean) / std, kind="stable")[:_MOST_ROWS])
    rows = [[names[place], number(mean[place], 6), number(std[place])] for place in chosen]
    note = _cut(len(names), "those that are the most deviations from zero")
    return Table("Weights", ["Feature", "Mean", "Standard deviation"], rows, note)


def fit(figures: Figures) -> Table:
    rows = [[name, number(figures[key], 6)] for key, name in _FIT.items() if key in figures]
    return Table("The fit, on the training rows", ["Figure", "Value"], rows)


def _spoken(key: str) -> str:
    return str(key).replace("_", " ").capitalize()


def model(summary: Figures) -> list[tuple[str, str]]:
    noise = [summary["noise"]["kind"]]
    noise += [f"{key} {plain(value)}" for key, value in summary["noise"].items() if key != "kind"]
    return [
        ("Rows fitted", plain(summary["rows"])),
        ("Rows held out", plain(summary["rows_held_out"])),
        ("Rows dropped for a missing value", plain(summary["rows_dropped"])),
        ("Features", plain(len(summary["features"]))),
        ("Prior", summary["prior"]),
        ("Noise", ", ".join(noise)),
        ("Intervals", summary["intervals"]),
        ("Solver", summary["solver"] + f": {summary['solver_reason']}" * bool(summary["solver_reason"])),
    ]


def run(figures: Mapping[str, Any], summary: Figures) -> list[tuple[str, str]]:
    """The single values that the model's summary lacks."""
    return [
        (_spoken(key), plain(value))
        for key, value in figures.items()
        if key not in summary and isinstance(value, str | int | float)
    ]
