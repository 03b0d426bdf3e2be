"""Results as tables for people, on standard output."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from blr_dask.cli.terminal import plain

Figures = Mapping[str, Any]
_MOST_WEIGHTS = 40
_MOST_SEGMENTS = 30
_FIT = {
    "r_squared": "R²",
    "noise_variance": "noise variance",
    "effective_dof": "effective dof",
    "log_evidence": "log evidence",
    "strength": "strength",
}
_TERMS = {"importance": "importance", "effective_dof": "effective dof", "features": "features"}
_SCORES = {
    "rows": "rows",
    "rmse": "RMSE",
    "mae": "MAE",
    "r_squared": "R²",
    "nlpd": "NLPD",
    "crps": "CRPS",
    "coverage": "coverage",
    "width": "width",
}


def _cell(value: Any, digits: int) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def _console() -> Console:
    console = Console(highlight=False)
    return console if console.is_terminal else Console(highlight=False, width=200)


def line(text: str, style: str = "") -> None:
    """Print one line."""
    _console().print(plain(text, style), soft_wrap=True)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], digits: int = 4) -> None:
    """Print a table, whose first column holds names."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, name in enumerate(header):
        result.add_column(plain(name), justify="right" if place else "left", overflow="fold")
    for row in rows:
        result.add_row(*(plain(_cell(each, digits)) for each in row))
    _console().print(result, "")


def fit(summary: Figures) -> None:
    """Print the counts and figures of a fit."""
    noise = [f"{key} {value}" for key, value in summary["noise"].items() if key not in ("kind", "features")]
    counts = {"rows fitted": "rows", "dropped": "rows_dropped", "held out": "rows_held_out"}
    if summary.get("rejoined"):
        counts["of the fitted were first held out"] = counts.pop("held out")
    if summary.get("rows_filtered"):
        counts["filtered"] = "rows_filtered"
    rows = ", ".join(f"{summary[key]:,} {name}" for name, key in counts.items())
    line(f"{rows}; {len(summary['features']):,} features", "bold")
    kinds = {
        "transform": summary.get("transform"),
        "prior": summary["prior"],
        "noise": ", ".join([summary["noise"]["kind"], *noise]),
        "solver": summary["solver"],
        "intervals": summary["intervals"],
    }
    line("; ".join(f"{name} {kind}" for name, kind in kinds.items() if kind))
    if per := summary.get("per"):
        line(
            f"A model for each {', '.join(per['columns'])}: {per['fitted']:,} of {per['groups']:,} groups are "
            "fitted. Figures are medians over them."
        )
    if "rows_read" in summary:
        line(
            f"{summary['rows_read']:,} rows read and {summary['rows_reused']:,} reused in {summary['seconds']:.1f} s"
        )
    targets = summary["targets"]
    names = [name for name in _FIT if name in next(iter(targets.values()))]
    if summary["noise"]["kind"] == "learned":
        names.remove("noise_variance")
    table(
        ["target", *map(_FIT.__getitem__, names)],
        ([t, *map(each.get, names)] for t, each in targets.items()),
        6,
    )
    if forward := summary.get("forward"):
        scores = ([name, *map(each.get, _SCORES)] for name, each in forward["targets"].items())
        table(["outgoing model, new rows", *_SCORES.values()], scores)


def _terms(summary: Figures, every_term: bool) -> None:
    for target, figures in summary["targets"].items():
        terms = figures.get("terms") or [{"term": t["term"], "features": t["size"]} for t in summary["terms"]]
        shown = terms[: None if every_term else _MOST_WEIGHTS]
        table(
            [f"{target}: term", *_TERMS.values()], ([each["term"], *map(each.get, _TERMS)] for each in shown)
        )
        if len(shown) < len(terms):
            line(f"{len(terms) - len(shown):,} more terms: add --all to see them.")
    for note in summary.get("notes", ()):
        line(note)


def model(summary: Figures, every_weight: bool) -> None:
    """Print a model's terms by importance, what a search chose, and its figures and weights."""
    _terms(summary, every_weight)
    fit(summary)
    if dropped := summary["rows_dropped_by_column"]:
        table(["column", "rows missing"], dropped.items())
    for target, each in summary["targets"].items():
        if precisions := each.get("prior_precision"):
            table(
                [f"{target}: group", "prior precision"],
                [*precisions.items()][: None if every_weight else _MOST_WEIGHTS],
            )
        weights = list(zip(summary["features"], each["mean"], each["std"], strict=True))
        spread = "std (approximate)" if each["variance_is_approximate"] else "std"
        table([f"{target}: weight", "mean", spread], weights[: None if every_weight else _MOST_WEIGHTS], 6)
        if not every_weight and len(weights) > _MOST_WEIGHTS:
            line(f"{len(weights) - _MOST_WEIGHTS:,} more weights: add --all to see them.")
    for message in summary["warnings"]:
        line(f"Warning: {message}", "yellow")


def evaluation(figures: Figures) -> None:
    """Print each target's scores, overall and by segment."""
    rows = {"holdout": "the holdout", "source": "the evaluation source"}.get(
        figures["on"], "the training rows"
    )
    for target, overall in figures["targets"].items():
        line(
            f"{target} on {rows}, with {100 * figures['interval']:g}% {figures['intervals']} intervals",
            "bold",
        )
        loss, ours, noise = (
            _cell(overall[name], 4) for name in ("squared_loss", "model_variance", "noise_variance")
        )
        line(f"squared loss {loss}; the model expects {ours} from its weights and {noise} from noise")
        body: list[Sequence[Any]] = [["all", *map(overall.get, _SCORES)]]
        for column, segments in overall["by"].items():
            listed = list(segments.items())
            body += [
                [f"{column} {label}", *map(each.get, _SCORES)] for label, each in listed[:_MOST_SEGMENTS]
            ]
            if len(listed) > _MOST_SEGMENTS:
                body.append([f"{len(listed) - _MOST_SEGMENTS} more with --json"])
        table(["", *_SCORES.values()], body)


def backtest(result: Figures) -> None:
    """Print each target's scores, fold by fold and pooled."""
    for target, pooled in result["targets"].items():
        line(
            f"{target} along {result['by']}, with {100 * result['interval']:g}% {result['intervals']} intervals",
            "bold",
        )
        folds = [
            [
                f"({fold['start']}, {fold['end']}]",
                fold["rows_fitted"],
                *map(fold["targets"][target].get, _SCORES),
            ]
            for fold in result["folds"]
        ]
        table(["span", "fitted on", *_SCORES.values()], [*folds, ["all", None, *map(pooled.get, _SCORES)]])


def comparison(result: Figures) -> None:
    """Print two models' scores for each target, with their differences."""
    columns = {"a": "A", "b": "B", "difference": "B − A", "standard_error": "standard error"}
    for target, figures in result["targets"].items():
        line(f"{target} on {figures['rows']:,} rows, with {100 * result['interval']:g}% intervals", "bold")
        names = [name for name in _SCORES if isinstance(figures.get(name), Mapping)]
        table(["", *columns.values()], ([_SCORES[name], *map(figures[name].get, columns)] for name in names))


def history(rows: Sequence[Figures]) -> None:
    """Print a row for each run and target."""

    def cells(row: Figures) -> Iterator[list[Any]]:
        scores = [(row[kind] or {}).get("targets", {}) for kind in ("evaluation", "forward")]
        for target in scores[0] or scores[1] or [None]:
            figures = [each.get(target, {}).get(name) for each in scores for name in ("rmse", "coverage")]
            version = row["version"] and row["version"].partition("-")[0]
            yield [row["time"], row["verdict"], version, row["rows"], target, *figures]

    header = [
        "time",
        "verdict",
        "version",
        "rows",
        "target",
        "RMSE",
        "coverage",
        "forward RMSE",
        "forward coverage",
    ]
    table(header, (each for row in rows for each in cells(row)))
    if rows and rows[-1]["message"]:
        line(f"The last run: {rows[-1]['message']}")


def check(figures: Figures) -> None:
    """Print what a job would take."""
    from dask.utils import format_bytes

    rows = [[name, figures[name]] for name in ("rows", "files", "partitions", "features", "passes")]
    for name in ("memory_per_worker", "memory_on_client"):
        rows.append(
            [
                name.replace("_", " "),
                f"{format_bytes(figures[name])} of {format_bytes(figures[f'{name}_available'])}",
            ]
        )
    table(["The job is valid", ""], rows)
    for message in figures["warnings"]:
        line(f"Warning: {message}", "yellow")
