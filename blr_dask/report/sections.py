"""The sections of the page, and how much each shows."""

from collections.abc import Sequence
from dataclasses import replace

from blr_dask.errors import listing
from blr_dask.fitted import Fitted
from blr_dask.inspection.coefficients import CoefficientSettings, coefficients
from blr_dask.inspection.group_effects import group_effects
from blr_dask.prediction.evaluation import Evaluation
from blr_dask.report import check_plots, effect_plots, group_tables, results, tables, trend_plots
from blr_dask.report.group_plots import group_plots
from blr_dask.report.layout import Section
from blr_dask.report.ranking import Ranking, rank_noise, rank_terms
from blr_dask.report.sentences import MEDIANS
from blr_dask.report.text import ROWS, Figures, counted, level, modelled

_MOST_COLUMNS = 6
_MOST_NAMED = 20
_MOST_TERMS = 12
_MOST_TERMS_OF_SEVERAL = 6


def _most_terms(fitted: Fitted) -> int:
    return _MOST_TERMS if len(fitted.spec.target) == 1 else _MOST_TERMS_OF_SEVERAL


def _not_drawn(ranking: Ranking) -> list[str]:
    notes = list(ranking.errors)
    if ranking.idle:
        notes.append(f"No effect, and so not drawn: {listing(ranking.idle, _MOST_NAMED)}.")
    if ranking.left_out:
        notes.append(f"Not drawn: {counted(ranking.left_out, 'term')} of less importance.")
    return notes


def effects(fitted: Fitted, target: int, terms: Sequence[Figures]) -> Section | None:
    """A target's `term_figures` as a table, and a plot for each of the most important."""
    if not terms:
        return None
    ranking = rank_terms(fitted, target, terms, _most_terms(fitted))
    text = (
        "A term's importance is the standard deviation, over the training rows, of what it adds to "
        f"{modelled(fitted.spec.target[target], fitted.spec.scale)}. Its degrees of freedom are how many of its "
        "features the rows decide. A term like a*b holds only what a and b cannot explain alone."
    )
    guide = "Each plot has its own scale"
    if fitted.features.intercept:
        guide += ", and is relative to the term's mean over the training rows"
    guide += ". Bands are 95% ranges for the effect itself, and grey bars show where the training rows lie."
    guide += " Terms of inputs that move together can offset each other, so read them together."
    if fitted.posteriors[target].figures.get("variance_is_approximate"):
        cause = "penalty or constraint" if fitted.spec.is_normal else "family"
        guide += f" Under this {cause} the bands are approximate."
    notes = [*fitted.notes, *_not_drawn(ranking)]
    if ranking.effects:
        notes.append(guide)
    return Section(
        title="Effects",
        text=text,
        lead=tables.terms(terms, ranking.idle),
        notes=notes,
        plots=[effect_plots.plot(each) for each in ranking.effects],
    )


def noise(fitted: Fitted, target: int) -> Section | None:
    """The terms of learned noise."""
    ranking = rank_noise(fitted, target, _most_terms(fitted) // 2)
    if not ranking.effects and not ranking.idle and not ranking.errors:
        return None
    text = (
        "How each term scales the noise's standard deviation, and with it the intervals. The factors "
        "multiply, and each is relative to its geometric mean over its range or levels. They have no bands."
    )
    plots = [effect_plots.plot(each) for each in ranking.effects]
    return Section(title="Learned noise", text=text, notes=_not_drawn(ranking), plots=plots)


def groups(fitted: Fitted, target: int) -> Section:
    """What takes the place of the effects, where each group has a model of its own."""
    assert fitted.groups
    found = group_effects(fitted, target)
    text = (
        f"Each group by {listing(fitted.spec.per)} has its own weights and noise. Of "
        f"{counted(len(fitted.groups), 'group')}, {len(found.places):,} had enough rows to be fitted. An input's "
        "importance is the standard deviation of its curve over its whole range, in the median group. Its spread "
        "is the median distance of a group's curve from the typical one."
    )
    guide = (
        "Each curve is relative to its own mean, with the other inputs at their middle or their first level. Blue "
        "is the median over the groups, with a band that holds 80% of them. Grey lines are single groups."
    )
    return Section(
        title="Groups",
        text=text,
        lead=group_tables.inputs(found) if found.inputs else None,
        notes=[guide] if found.inputs else [],
        plots=group_plots(fitted, target, found),
        tables=group_tables.unusual_groups(fitted.groups, target, found),
    )


def has_spread(figures: Figures) -> bool:
    """Whether a target's predictions have intervals to judge."""
    return figures["nlpd"] is not None


def predictions(evaluation: Evaluation, target: int, name: str) -> Section:
    """The errors of a target that has scored rows."""
    figures = evaluation.figures["targets"][name]
    plots = [check_plots.deciles(evaluation, target, name)] if evaluation.deciles else []
    if evaluation.scale != "logit":  # a yes or no would fill two edges of the plot
        plots.append(check_plots.scatter(evaluation, target, name))
    plots.append(check_plots.residuals(evaluation, target, name))
    if has_spread(figures):
        plots += [check_plots.shape(evaluation, target), check_plots.loss(figures)]
    text = f"On the {figures['rows']:,} {ROWS[evaluation.figures['on']]}."
    return Section(title="Predictions", text=text, plots=plots)


def intervals(evaluation: Evaluation, target: int, name: str) -> Section:
    """The coverage of a target that has scored rows, at every level and by segment."""
    figures = evaluation.figures["targets"][name]
    interval = evaluation.figures["interval"]
    columns = list(figures["by"].items())
    shown = columns[:_MOST_COLUMNS]
    listed = [tables.segments(column, segments, interval) for column, segments in shown]
    if not has_spread(figures):
        text = "The predictive variance is zero or undefined, so there are no intervals to judge."
        return Section(title="Intervals", text=text, tables=listed)
    plots = [check_plots.calibration(evaluation, target)]
    plots += filter(None, (check_plots.coverage(column, segments, interval) for column, segments in shown))
    text = (
        f"A {level(interval)} interval should hold {level(interval)} of the rows, overall and in every "
        f"segment. This model's intervals are {evaluation.figures['intervals']}."
    )
    if evaluation.scale and not evaluation.transform:
        text += (
            " An interval that ends on a count, or on zero, holds more than its level. So a value at an end counts "
            "only for the part of its chance that the level asks for."
        )
    if not columns:
        text += " List columns under evaluate.by in the job to see the coverage by segment."
    if len(shown) < len(columns):
        text += f" The first {len(shown)} of {len(columns)} segment columns are shown."
    return Section(title="Intervals", text=text, plots=plots, tables=listed)


def fit(fitted: Fitted, summary: Figures, name: str) -> Section:
    """A target's figures on the training rows, its coefficients and its weights."""
    figures = summary["targets"][name]
    text = MEDIANS if "per" in summary else ""
    plots = [check_plots.penalty_path(figures)] if "cross_validation" in figures else []
    listed = [tables.fit(summary, [name]), tables.weights(summary["features"], figures)]
    if not fitted.groups:
        frame = coefficients(fitted, CoefficientSettings(), [name])
        listed.insert(1, tables.coefficients(frame))
    return Section(title="Fit", text=text, plots=plots, tables=listed)


def backtest(result: Figures) -> Section:
    """The first target's error and coverage in each fold of a backtest."""
    first = next(results.backtest(result))
    return replace(first, warnings=result["warnings"], plots=trend_plots.backtest_plots(result))


def history(rows: Sequence[Figures]) -> Section | None:
    """The first target's error and coverage in the latest runs, and a row for each, once two have figures."""
    if not (plots := trend_plots.history_plots(rows)):
        return None
    text = (
        "The evaluation is of each published version. The forward figures are of the version before it, on "
        "rows that arrived after that one was fitted. A cross marks a run that failed its gate."
    )
    notes = [results.CORRECTED] if any(row.get("corrected") for row in rows) else []
    runs = replace(tables.runs(rows[::-1], results.history_targets(rows)[0]), title="Runs, from the latest")
    return Section(title="From run to run", text=text, notes=notes, plots=plots, tables=[runs])
