"""What the page and the key plots show, and how much of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import jinja2
import numpy as np
import xarray as xr

from blr_dask.engine.apply.evaluation import Evaluation
from blr_dask.errors import listing
from blr_dask.model import Model, fitted_of
from blr_dask.report import check_plots, effect_plots, tables
from blr_dask.report.canvas import Plot
from blr_dask.report.check_plots import Figures
from blr_dask.report.effect_plots import Effect
from blr_dask.report.tables import Table
from blr_dask.report.text import level

_MOST_TARGETS, _MOST_COLUMNS, _MOST_WARNINGS = 4, 6, 30
_MOST_EFFECTS, _MOST_EFFECTS_OF_SEVERAL = 12, 6
_ROWS = {
    "holdout": ("held-out rows", "The model was neither fitted nor calibrated on them."),
    "source": ("rows of the evaluation source", "It shares no file with the training source."),
    "training rows": (
        "rows of the training data",
        "The model was fitted on these rows, or on some of them, so expect it to do worse on new ones. "
        "Add a holdout or an evaluation source of other rows to measure that.",
    ),
}


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    plots: Sequence[Plot] = ()
    tables: Sequence[Table] = ()


def _ranked(effects: Mapping[str, xr.Dataset], target: int, noise: bool) -> list[Effect]:
    """Those that can be drawn, widest first."""
    found = [Effect(label, data, target) for label, data in effects.items()]
    found = [each for each in found if each.is_noise == noise and each.inputs and np.isfinite(each.span)]
    return sorted(found, key=lambda each: -each.span)


def _drawn(ranked: Sequence[Effect], most: int) -> tuple[list[Plot], str]:
    note = f" Of {len(ranked):,} effects, the {most} with the widest range are drawn." * (len(ranked) > most)
    return [effect_plots.plot(each) for each in ranked[:most]], note


def _effects(model: Model, effects: Mapping[str, xr.Dataset], target: int) -> list[Section]:
    fitted, sections = fitted_of(model), []
    most = _MOST_EFFECTS if len(fitted.spec.target) == 1 else _MOST_EFFECTS_OF_SEVERAL
    if ranked := _ranked(effects, target, False):
        plots, note = _drawn(ranked, most)
        text = "What each term adds to the prediction"
        text += ", relative to its weighted mean over the training rows" * fitted.features.intercept
        text += ", with a 95% band for the effect itself, not for a new row. Each plot has its own scale."
        if fitted.posteriors[target].figures.get("variance_is_approximate"):
            text += " Under this penalty the bands are approximate."
        sections.append(Section("Effects", text + note, plots, [tables.terms(ranked)]))
    if ranked := _ranked(effects, target, True):
        plots, note = _drawn(ranked, most)
        text = (
            "How each term scales the noise's standard deviation, and with it the intervals. The factors "
            "multiply, and each is relative to its geometric mean over its range or levels. They have no bands."
        )
        sections.append(Section("Learned noise", text + note, plots))
    return sections


def _has_spread(figures: Figures) -> bool:
    return figures["nlpd"] is not None


def _intervals(evaluation: Evaluation, target: int, figures: Figures) -> Section:
    interval, columns = evaluation.figures["interval"], list(figures["by"].items())
    shown = columns[:_MOST_COLUMNS]
    listed = [tables.segments(column, segments, interval) for column, segments in shown]
    if not _has_spread(figures):
        text = "The predictive variance is zero or undefined, so there are no intervals to judge."
        return Section("Intervals", text, (), listed)
    plots = [check_plots.calibration(evaluation, target)]
    plots += filter(None, (check_plots.coverage(column, segments, interval) for column, segments in shown))
    text = (
        f"A {level(interval)} interval should hold {level(interval)} of the rows, overall and in every "
        f"segment. This model's intervals are {evaluation.figures['intervals']}."
    )
    if not columns:
        text += " List columns under evaluate.by in the job to see the coverage by segment."
    if len(shown) < len(columns):
        text += f" The first {len(shown)} of {len(columns)} segment columns are shown."
    return Section("Intervals", text, plots, listed)


def _sections(
    model: Model, summary: Figures, evaluation: Evaluation, effects: Mapping[str, xr.Dataset], target: int
) -> list[Section]:
    name = list(summary["targets"])[target]
    fit, figures = summary["targets"][name], evaluation.figures["targets"][name]
    sections = _effects(model, effects, target)
    if figures["rows"]:
        plots = [draw(evaluation, target, name) for draw in (check_plots.scatter, check_plots.residuals)]
        if _has_spread(figures):
            plots += [check_plots.shape(evaluation, target), check_plots.loss(figures)]
        text = f"On the {figures['rows']:,} {_ROWS[evaluation.figures['on']][0]}."
        sections += [Section("Predictions", text, plots), _intervals(evaluation, target, figures)]
    path = [check_plots.penalty_path(fit)] if "cross_validation" in fit else []
    return [*sections, Section("Fit", "", path, [tables.fit(fit), tables.weights(summary["features"], fit)])]


def _warnings(summary: Figures, evaluation: Evaluation, effects: Mapping[str, xr.Dataset]) -> list[str]:
    found = [*summary["warnings"], *evaluation.figures["warnings"]]
    found += [
        f"The effect of {label} is not drawn. {each.attrs['error']}"
        for label, each in effects.items()
        if "error" in each.attrs
    ]
    found = list(dict.fromkeys(found))
    rest = len(found) - _MOST_WARNINGS
    return found[:_MOST_WARNINGS] + [f"And {rest:,} more."] * (rest > 0)


def page(model: Model, evaluation: Evaluation, run: Mapping[str, Any]) -> str:
    summary, effects, figures = model.summary(), model.effects(), evaluation.figures
    names = list(summary["targets"])
    targets = [
        {
            "name": name,
            "headline": tables.headline(figures["targets"][name], figures["interval"]),
            "sections": _sections(model, summary, evaluation, effects, target),
        }
        for target, name in enumerate(names[:_MOST_TARGETS])
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("blr_dask.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        title=listing(names, _MOST_TARGETS),
        version=model.version,
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        summary=summary,
        rows=max(each["rows"] for each in figures["targets"].values()),
        rows_dropped=figures["rows_dropped"],
        on=_ROWS[figures["on"]],
        is_flattering=figures["on"] == "training rows",
        warnings=_warnings(summary, evaluation, effects),
        overview=tables.targets(figures["targets"]) if len(names) > 1 else None,
        target_count=len(names),
        targets=targets,
        facts={"Model": tables.model(summary), "Run": tables.run(run, summary)},
    )


def key_plots(model: Model, evaluation: Evaluation | None) -> list[tuple[str, bytes]]:
    names, effects = fitted_of(model).spec.target, model.effects()
    name, plots = names[0], []
    if evaluation and (figures := evaluation.figures["targets"][name])["rows"]:
        checks = [check_plots.scatter(evaluation, 0, name)]
        if _has_spread(figures):
            checks.append(check_plots.calibration(evaluation, 0))
            for column, segments in list(figures["by"].items())[:1]:
                checks += filter(
                    None, [check_plots.coverage(column, segments, evaluation.figures["interval"])]
                )
        plots += [(f"{each.title}, on {_ROWS[evaluation.figures['on']][0]}", each) for each in checks]
    for effect in _ranked(effects, 0, False)[:2] + _ranked(effects, 0, True)[:1]:
        plot = effect_plots.plot(effect)
        plots.append((f"Effect of {plot.title}" + f". {plot.caption}" * bool(plot.caption), plot))
    return [(f"{name}: " * (len(names) > 1) + title, plot.png()) for title, plot in plots]
