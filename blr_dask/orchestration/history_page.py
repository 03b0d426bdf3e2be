"""The markdown of the artifacts that show figures over time: the history, and a backtest."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from blr_dask.jobs.steps.history import Verdict
from blr_dask.orchestration.markdown import image, number, page, prose, table, text
from blr_dask.orchestration.pages import scores

Figures = Mapping[str, Any]
_MOST_TARGETS = 4
_FIGURES = [(kind, name) for kind in ("evaluation", "forward") for name in ("rmse", "coverage")]
_HEADINGS = ("RMSE", "Coverage", "Forward RMSE", "Forward coverage")


def _figure(row: Figures, kind: str, target: str, name: str) -> float | None:
    return (row[kind] or {}).get("targets", {}).get(target, {}).get(name)


def _changes(rows: Sequence[Figures], target: str) -> Iterator[list[object]]:
    """Each figure of the last row, beside the latest earlier one."""
    for heading, (kind, name) in zip(_HEADINGS, _FIGURES, strict=True):
        *earlier, now = (_figure(row, kind, target, name) for row in rows)
        before = next((each for each in reversed(earlier) if each is not None), None)
        if now is None or before is None:
            continue
        if name == "coverage":
            change = f"{100 * (now - before):+.1f} points"
        else:
            change = f"{now / before - 1:+.1%}" if before else number(now)
        yield [heading, before, now, change]


def _runs(rows: Sequence[Figures], target: str | None) -> str:
    def cells(row: Figures) -> list[object]:
        figures = [_figure(row, kind, target or "", name) for kind, name in _FIGURES]
        time = row["time"].replace("T", " ")[:16]
        version = (row["version"] or "none").partition("-")[0]
        return [
            time,
            row["verdict"],
            version,
            *("" if each is None else each for each in (row["rows"], *figures)),
        ]

    return table(["Time (UTC)", "Verdict", "In use", "Rows", *_HEADINGS], map(cells, reversed(rows)))


def history(rows: Sequence[Figures]) -> str:
    """The latest run with its change since the one before, plots, and a row for each run, newest first."""
    from blr_dask.report.trend_plots import history_plots

    last = rows[-1]
    judged = (row[kind] for row in reversed(rows) for kind in ("evaluation", "forward") if row[kind])
    targets = list(next(judged, {"targets": ()})["targets"])[:_MOST_TARGETS]
    parts = [prose(last["message"])] if last["message"] else []
    for target in targets:
        if changes := list(_changes(rows, target)):
            parts.append(table([f"{target}: change since the last run", "Before", "Now", "Change"], changes))
    parts += [image(plot.title, plot.png()) for plot in history_plots(rows)]
    for target in targets or [None]:
        parts += [
            f"### Runs, with the figures of {text(target)}" if target else "### Runs",
            _runs(rows, target),
        ]
    if any(row["verdict"] == Verdict.REJECTED for row in rows):
        parts.append("A rejected run's rows and figures are those of its candidate, which was not published.")
    return page(f"## Last run: {last['verdict']}. In use: {text(last['version'] or 'no version')}", *parts)


def backtest(result: Figures) -> str:
    """The pooled figures, plots, and a row for each fold."""
    from blr_dask.report.trend_plots import backtest_plots

    parts = [scores("Target", result["targets"]), *(image(p.title, p.png()) for p in backtest_plots(result))]
    for target in list(result["targets"])[:_MOST_TARGETS]:
        folds = {f"{fold['start']} to {fold['end']}": fold["targets"][target] for fold in result["folds"]}
        parts += [f"### {text(target)} by fold", scores("Span", folds)]
    lead = "## Backtest\n\nEach span is scored by the model of all rows up to its start."
    return page(lead, *parts, warnings=result.get("warnings", ()))
