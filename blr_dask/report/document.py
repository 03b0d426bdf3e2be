"""The whole page, and the few plots that stand for it."""

from dataclasses import replace
from datetime import UTC, datetime

from blr_dask.errors import listing
from blr_dask.fitted import Fitted
from blr_dask.inspection.group_effects import group_effects
from blr_dask.inspection.terms import term_figures
from blr_dask.prediction.evaluation import Evaluation
from blr_dask.report import check_plots, effect_plots, sections, sentences, tables
from blr_dask.report.canvas import Plot
from blr_dask.report.forecast_plot import forecast
from blr_dask.report.group_plots import group_plots
from blr_dask.report.layout import Section
from blr_dask.report.ranking import rank_noise, rank_terms
from blr_dask.report.templates import render
from blr_dask.report.text import ROWS, Figures, plain
from blr_dask.report.verdict import verdict

_MOST_TARGETS = 4
_MOST_WARNINGS = 30
_KEY_EFFECTS = 2


def _target(fitted: Fitted, summary: Figures, evaluation: Evaluation | None, target: int) -> Figures:
    headline = None
    name = fitted.spec.target[target]
    parts: list[Section | None]
    if fitted.groups:
        parts = [sections.groups(fitted, target)]
    else:
        parts = [
            sections.effects(fitted, target, summary["targets"][name]["terms"]),
            sections.noise(fitted, target),
        ]
    if evaluation:
        figures = evaluation.figures["targets"][name]
        headline = tables.headline(name, figures, evaluation.figures["interval"])
        if figures["rows"]:
            parts += [
                sections.predictions(evaluation, target, name),
                sections.intervals(evaluation, target, name),
            ]
    parts.append(sections.fit(fitted, summary, name))
    return {"name": name, "headline": headline, "sections": list(filter(None, parts))}


def _warnings(summary: Figures, figures: Figures | None) -> list[str]:
    found = list(dict.fromkeys([*summary["warnings"], *(figures["warnings"] if figures else ())]))
    if len(found) > _MOST_WARNINGS:
        found[_MOST_WARNINGS:] = [f"And {len(found) - _MOST_WARNINGS:,} more."]
    return found


def _run_facts(run: Figures, summary: Figures) -> dict[str, str]:
    """The run's single values that the model's summary lacks."""
    return {
        key.replace("_", " "): plain(value)
        for key, value in run.items()
        if key not in summary and isinstance(value, str | int | float)
    }


def page(fitted: Fitted, summary: Figures, evaluation: Evaluation | None, run: Figures) -> str:
    """A page that needs no other file and runs no script. Without an evaluation, it shows only the model.

    `run` may add the model's `version`, its `history`, its `backtest` and the figures of its fit.
    """
    names = fitted.spec.target
    figures = evaluation.figures if evaluation else None
    trends = [
        forecast(fitted, figures["interval"] if figures else 0.9),
        run.get("backtest") and sections.backtest(run["backtest"]),
        sections.history(run.get("history", ())),
    ]
    return render(
        "page.html",
        title=listing(names, _MOST_TARGETS),
        verdict=verdict(figures),
        rows=sentences.evaluation_rows(fitted, figures) if figures else [],
        is_flattering=figures and figures["on"] == "training rows",
        description=sentences.description(fitted),
        warnings=_warnings(summary, figures),
        overview=tables.targets(figures["targets"]) if figures and len(names) > 1 else None,
        target_count=len(names),
        targets=[_target(fitted, summary, evaluation, each) for each in range(len(names))[:_MOST_TARGETS]],
        trends=list(filter(None, trends)),
        facts={
            "Model": tables.row_counts(summary) | tables.choices(summary),
            "Run": _run_facts(run, summary),
        },
        version=run.get("version"),
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    )


def _key_checks(evaluation: Evaluation, name: str) -> list[Plot]:
    figures = evaluation.figures["targets"][name]
    if not figures["rows"]:
        return []
    plots = [check_plots.scatter(evaluation, 0, name)]
    if sections.has_spread(figures):
        plots.append(check_plots.calibration(evaluation, 0))
        for column, segments in list(figures["by"].items())[:1]:
            plots += filter(None, [check_plots.coverage(column, segments, evaluation.figures["interval"])])
    return plots


def _key_effects(fitted: Fitted) -> list[Plot]:
    if fitted.groups:
        return group_plots(fitted, 0, group_effects(fitted, 0))[: _KEY_EFFECTS + 1]
    terms = term_figures(fitted)[fitted.spec.target[0]]
    effects = [
        *rank_terms(fitted, 0, terms, _KEY_EFFECTS).effects[:_KEY_EFFECTS],
        *rank_noise(fitted, 0, 1).effects,
    ]
    return [replace(effect_plots.plot(each), title=f"Effect of {each.title}") for each in effects]


def key_plots(fitted: Fitted, evaluation: Evaluation | None) -> list[Plot]:
    """The first target's main checks and its strongest effects."""
    name, *others = fitted.spec.target
    plots = []
    if evaluation:
        rows = ROWS[evaluation.figures["on"]]
        plots += [replace(each, title=f"{each.title}, on {rows}") for each in _key_checks(evaluation, name)]
    plots += _key_effects(fitted)
    return [replace(each, title=f"{name}: {each.title}") for each in plots] if others else plots
