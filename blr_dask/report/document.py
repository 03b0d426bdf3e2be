"""The whole page, and the few plots that stand for it."""

from dataclasses import replace
from datetime import UTC, datetime

from blr_dask.errors import listing
from blr_dask.model import Model, fitted_of
from blr_dask.model.terms import term_figures
from blr_dask.prediction.evaluation import Evaluation
from blr_dask.report import check_plots, effect_plots, sections, sentences, tables
from blr_dask.report.canvas import Plot
from blr_dask.report.group_plots import group_plots
from blr_dask.report.ranking import rank_noise, rank_terms
from blr_dask.report.templates import render
from blr_dask.report.text import Figures
from blr_dask.report.verdict import verdict

_MOST_TARGETS = 4
_MOST_WARNINGS = 30
_KEY_EFFECTS = 2


def _target(model: Model, summary: Figures, evaluation: Evaluation | None, target: int) -> Figures:
    fitted = fitted_of(model)
    headline = []
    name = fitted.spec.target[target]
    parts: list[sections.Section | None]
    if fitted.groups:
        parts = [sections.groups(model.posterior, target, summary["per"])]
    else:
        parts = [
            sections.effects(fitted, target, summary["targets"][name]["terms"]),
            sections.noise(fitted, target),
        ]
    if evaluation:
        figures = evaluation.figures["targets"][name]
        headline = tables.headline(figures, evaluation.figures["interval"])
        if figures["rows"]:
            parts += [
                sections.predictions(evaluation, target, name),
                sections.intervals(evaluation, target, name),
            ]
    parts.append(sections.fit(summary, name))
    return {"name": name, "headline": headline, "sections": list(filter(None, parts))}


def _warnings(summary: Figures, figures: Figures | None) -> list[str]:
    found = list(dict.fromkeys([*summary["warnings"], *(figures["warnings"] if figures else ())]))
    if len(found) > _MOST_WARNINGS:
        found[_MOST_WARNINGS:] = [f"And {len(found) - _MOST_WARNINGS:,} more."]
    return found


def page(model: Model, evaluation: Evaluation | None, run: Figures) -> str:
    """The page's HTML. Without an evaluation, it shows only what the model holds."""
    fitted = fitted_of(model)
    summary = model.summary()
    names = fitted.spec.target
    figures = evaluation.figures if evaluation else None
    trends = [sections.backtest(run.get("backtest")), sections.history(run.get("history", ()))]
    return render(
        "page.html",
        title=listing(names, _MOST_TARGETS),
        verdict=verdict(figures),
        rows=sentences.judged_rows(fitted, figures) if figures else [],
        is_flattering=figures and figures["on"] == "training rows",
        description=sentences.description(fitted),
        warnings=_warnings(summary, figures),
        overview=tables.targets(figures["targets"]) if figures and len(names) > 1 else None,
        target_count=len(names),
        targets=[_target(model, summary, evaluation, each) for each in range(len(names))[:_MOST_TARGETS]],
        trends=list(filter(None, trends)),
        facts={"Model": tables.model(summary), "Run": tables.run(run, summary)},
        summary=summary,
        version=model.version,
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


def _key_effects(model: Model) -> list[Plot]:
    fitted = fitted_of(model)
    if fitted.groups:
        return group_plots(model.posterior)[: _KEY_EFFECTS + 1]
    terms = term_figures(fitted)[fitted.spec.target[0]]
    effects = [
        *rank_terms(fitted, 0, terms, _KEY_EFFECTS).effects[:_KEY_EFFECTS],
        *rank_noise(fitted, 0, 1).effects,
    ]
    return [replace(effect_plots.plot(each), title=f"Effect of {each.title}") for each in effects]


def key_plots(model: Model, evaluation: Evaluation | None) -> list[tuple[str, bytes]]:
    """The first target's main checks and its strongest effects, each as a title and a PNG."""
    fitted = fitted_of(model)
    plots = []
    name, *others = fitted.spec.target
    if evaluation:
        rows = sentences.ROWS[evaluation.figures["on"]]
        plots += [(f"{each.title}, on {rows}", each) for each in _key_checks(evaluation, name)]
    plots += [(". ".join(filter(None, (each.title, each.caption))), each) for each in _key_effects(model)]
    return [(f"{name}: {title}" if others else title, plot.png()) for title, plot in plots]
