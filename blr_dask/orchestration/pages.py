"""The markdown of the artifacts. Whatever comes from the user's data is shown as text."""

import base64
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from blr_dask.engine.apply.prediction import Outcome
from blr_dask.engine.dask.progress import Progress
from blr_dask.locations import redact

_MOST_ROWS = 200
_SCORES = {
    "rows": "Rows",
    "rmse": "RMSE",
    "mae": "MAE",
    "r_squared": "R²",
    "nlpd": "NLPD",
    "crps": "CRPS",
    "coverage": "Coverage",
}
_ROWS = {"holdout": "held-out rows", "source": "evaluation source", "training rows": "training rows"}
_ACTIONS = {"fit": "Full fit", "update": "Update", "none": "Nothing was new"}


def text(value: object) -> str:
    """ASCII punctuation behind backslashes. Prefect's first UI would print character references as typed."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(str(value).split()))


def _cell(value: object) -> str:
    if value is None:
        return "undefined"
    if isinstance(value, float):
        return f"{value:.5g}"
    return f"{value:,}" if isinstance(value, int) else text(value)


def _table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    body = list(rows)
    lines = [[*map(_cell, header)], ["---"] * len(header), *([*map(_cell, row)] for row in body[:_MOST_ROWS])]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return table + (f"\n\nThe first {_MOST_ROWS} of {len(body):,}." if len(body) > _MOST_ROWS else "")


def _page(*parts: str, warnings: Sequence[str] = ()) -> str:
    return "\n\n".join([parts[0], *(f"> **Warning:** {text(redact(each))}" for each in warnings), *parts[1:]])


def _rate(rows: int, seconds: float) -> int:
    return round(rows / max(seconds, 1e-3))


def progress(state: Progress) -> str:
    rate = _rate(state.rows - state.reused, state.seconds)
    reused = f", {state.reused:,} reused" if state.reused else ""
    return f"{text(state.label)}: {state.rows:,} of {state.total:,} rows{reused}, {rate:,} rows a second"


def fit(figures: Mapping[str, Any]) -> str:
    counts = {
        "Rows used": figures["rows"],
        "Read": figures["rows_read"],
        "Reused": figures["rows_reused"],
        "Dropped": figures["rows_dropped"],
        "Held out": figures["rows_held_out"],
        "Seconds": round(figures["seconds"], 1),
        "Rows a second": _rate(figures["rows_read"], figures["seconds"]),
    }
    model = [len(figures["features"]), figures["prior"], figures["noise"]["kind"]]
    names = ("r_squared", "noise_variance", "effective_dof", "log_evidence")
    targets = figures["targets"]
    parts = [
        f"## {_ACTIONS[figures['action']]}",
        _table(list(counts), [list(counts.values())]),
        _table(
            ["Features", "Prior", "Noise", "Intervals", "Solver"],
            [[*model, figures["intervals"], figures["solver"]]],
        ),
        _table(
            ["Target", "R²", "Noise variance", "Effective dof", "Log evidence"],
            ([target, *map(each.get, names)] for target, each in targets.items()),
        ),
    ]
    if dropped := [row for row in figures["rows_dropped_by_column"].items() if row[1]]:
        parts.append(_table(["Column", "Rows that lack it"], dropped))
    for target, each in targets.items():
        weights = zip(figures["features"], each["mean"], each["std"], strict=True)
        parts += [f"### Weights for {text(target)}", _table(["Feature", "Mean", "Std"], weights)]
    return _page(*parts, warnings=figures["warnings"])


def evaluation(figures: Mapping[str, Any]) -> str:
    def scores(title: str, groups: Mapping[str, Any]) -> str:
        rows = ([name, *map(each.get, _SCORES)] for name, each in groups.items())
        return _table([title, *_SCORES.values()], rows)

    parts = [
        f"## On the {_ROWS[figures['on']]}",
        f"Coverage is of {100 * figures['interval']:g}% {figures['intervals']} intervals. "
        f"{figures['rows_dropped']:,} rows were dropped.",
        scores("Target", figures["targets"]),
    ]
    for target, each in figures["targets"].items():
        for column, segments in each["by"].items():
            parts += [f"### {text(target)} by {text(column)}", scores(column, segments)]
    return _page(*parts, warnings=figures["warnings"])


def model(verdict: str, location: str, version: str | None) -> str:
    return _page(text(verdict), _table(["Model", "Current version"], [[redact(location), version or "none"]]))


def predictions(outcome: Outcome, version: str | None, seconds: float) -> str:
    counts = [outcome.rows, outcome.reused, outcome.incomplete, outcome.unseen]
    return _page(
        "## Predictions",
        _table(["Store", "Model version"], [[redact(outcome.location), version]]),
        _table(
            ["Rows", "Reused", "Lacking an input", "With a new level", "Rows a second"],
            [[*counts, _rate(outcome.rows - outcome.reused, seconds)]],
        ),
        warnings=outcome.warnings(),
    )


def report(location: str, plots: Iterable[tuple[str, bytes]]) -> str:
    images = (
        f"### {text(title)}\n\n![plot](data:image/png;base64,{base64.b64encode(png).decode()})"
        for title, png in plots
    )
    return _page(f"The full report is at {text(redact(location))}", *images)
