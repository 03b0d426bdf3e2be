"""The page's figures, as rows of text."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from blr_dask.report.text import UNDEFINED, Figures, level, number, percent, plain
from blr_dask.report.verdict import furthest

_MOST_ROWS = 200
_SCORES = {"width": "Width", "mae": "MAE", "r_squared": "R²", "nlpd": "NLPD", "crps": "CRPS"}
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
    """Rows of text, whose first cell is their key. With `bars`, each row's second cell has a bar of that length."""

    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    bars: Sequence[float] = ()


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
            number(each["rmse"]),
            percent(each["coverage"]),
            *(number(each[key]) for key in _SCORES),
        ]
        for name, each in named.items()
    ]
    return Table(title, [first, "Rows", "RMSE", "Coverage", *_SCORES.values()], rows, note)


def _cut(total: int, which: str) -> str:
    return f"Only {_MOST_ROWS} of {total:,} are listed: {which}." if total > _MOST_ROWS else ""


def targets(named: Mapping[str, Figures]) -> Table:
    """Each target's evaluation figures."""
    return _scores("Targets", "Target", dict(list(named.items())[:_MOST_ROWS]), _cut(len(named), "the first"))


def segments(column: str, named: Mapping[str, Figures], interval: float) -> Table:
    """The evaluation figures of a column's segments."""
    chosen = {label: named[label] for label in furthest(named, interval, _MOST_ROWS)}
    note = _cut(len(named), "those that miss the level most clearly")
    return _scores(f"Figures by {column}", column, chosen, note)


def folds(backtest: Figures, target: str) -> Table:
    """A backtest's figures: of all its folds together, and of the latest ones."""
    named = {"All folds": backtest["targets"][target]}
    named |= {f"to {fold['end']}": fold["targets"][target] for fold in backtest["folds"][-_MOST_ROWS:]}
    return _scores("Figures by fold", "Fold", named, _cut(len(backtest["folds"]), "the latest"))


def terms(ranked: Sequence[Figures], idle: Collection[str] = (), most: int = _MOST_ROWS) -> Table:
    """The first of `term_figures`. Those that are `idle` are said to have no effect."""
    listed = ranked[:most]
    rows = [
        [
            each["term"],
            "no effect" if each["term"] in idle else number(each["importance"], 3),
            UNDEFINED if each["effective_dof"] is None else f"{each['effective_dof']:,.1f}",
            plain(each["features"]),
        ]
        for each in listed
    ]
    sizes = np.nan_to_num(np.array([each["importance"] for each in listed], float))
    note = f"The {most} most important of {len(ranked):,} terms are listed." if len(ranked) > most else ""
    head = ["Term", "Importance", "Degrees of freedom", "Features"]
    return Table("Terms, by importance", head, rows, note, list(sizes / (sizes.max(initial=0) or 1)))


def weights(names: Sequence[str], fit: Figures) -> Table:
    """The weights, or of many, those that are the most clearly not zero."""
    mean, std = (np.array(fit[key], float) for key in ("mean", "std"))
    with np.errstate(divide="ignore", invalid="ignore"):
        chosen = np.sort(np.argsort(-np.abs(mean) / std, kind="stable")[:_MOST_ROWS])
    rows = [[names[place], number(mean[place], 6), number(std[place])] for place in chosen]
    note = _cut(len(names), "those that are the most deviations from zero")
    return Table("Weights", ["Feature", "Mean", "Standard deviation"], rows, note)


def fit(figures: Figures) -> Table:
    """One target's figures on the training rows."""
    rows = [[name, number(figures[key], 6)] for key, name in _FIT.items() if key in figures]
    return Table("The fit, on the training rows", ["Figure", "Value"], rows)


def _spoken(key: str) -> str:
    return str(key).replace("_", " ").capitalize()


def model(summary: Figures) -> list[tuple[str, str]]:
    """What the model is, as names and values."""
    noise = [summary["noise"]["kind"]]
    noise += [
        f"{key} {plain(value)}" for key, value in summary["noise"].items() if isinstance(value, int | float)
    ]
    facts = [
        ("Rows fitted", plain(summary["rows"])),
        ("Rows held out", plain(summary["rows_held_out"])),
        ("Rows dropped for a missing value", plain(summary["rows_dropped"])),
    ]
    if summary["rows_filtered"]:
        facts.append(("Rows that fail the condition", plain(summary["rows_filtered"])))
    if summary["transform"]:
        facts.append(("Transform", summary["transform"]))
    return [
        *facts,
        ("Features", plain(len(summary["features"]))),
        ("Prior", summary["prior"]),
        ("Noise", ", ".join(noise)),
        ("Intervals", summary["intervals"]),
        ("Solver", ": ".join(filter(None, (summary["solver"], summary["solver_reason"])))),
    ]


def run(figures: Mapping[str, Any], summary: Figures) -> list[tuple[str, str]]:
    """The single values that the model's summary lacks."""
    return [
        (_spoken(key), plain(value))
        for key, value in figures.items()
        if key not in summary and isinstance(value, str | int | float)
    ]
