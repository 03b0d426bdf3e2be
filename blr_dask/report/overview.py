"""Several effects in one matplotlib figure."""

import io
from collections.abc import Sequence
from textwrap import fill

from matplotlib.figure import Figure

from blr_dask.errors import BlrError, listing, suggestion
from blr_dask.fitted import Fitted
from blr_dask.inspection.effects import grouped_effects
from blr_dask.inspection.group_effects import group_effects
from blr_dask.inspection.group_posterior import group_posterior
from blr_dask.inspection.terms import term_figures
from blr_dask.report import effect_plots
from blr_dask.report.canvas import GREY, HEIGHT, WIDTH, Plot, styled
from blr_dask.report.effect import EffectView
from blr_dask.report.group_plots import group_plots, weight_plots
from blr_dask.report.ranking import noise_terms, rank_terms
from blr_dask.report.text import short

_MOST_TERMS = 6
_MOST_TARGETS = 4
_MOST_PLOTS = 24
_COLUMNS = 3
_SCALE = 0.85  # of a plot on the page, where there are several


class EffectsFigure(Figure):
    """A figure that a notebook shows even where pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def _of_term(fitted: Fitted, term: str) -> list[EffectView]:
    figures = [{each["term"]: each["importance"] for each in own} for own in term_figures(fitted).values()]
    if term not in (known := [*figures[0], *noise_terms(fitted)]):
        raise BlrError(f"The model has no term {term!r}. {suggestion(str(term), known)}")
    datasets = grouped_effects(fitted, [term])[term]
    effects = [
        EffectView(data, target, fitted.spec.scale, own.get(term))
        for target, own in enumerate(figures[:_MOST_TARGETS])
        for data in datasets
    ]
    if not (drawable := [each for each in effects if each.is_drawable]):
        raise BlrError(f"{term} cannot be drawn. {datasets[0].attrs.get('error', 'It has no input.')}")
    return drawable


def _most_important(fitted: Fitted) -> list[EffectView]:
    targets = list(term_figures(fitted).values())[:_MOST_TARGETS]
    most = _MOST_TERMS if len(targets) == 1 else _COLUMNS
    effects = [
        effect
        for target, terms in enumerate(targets)
        for effect in rank_terms(fitted, target, terms, most).effects
    ]
    if not effects:
        names = listing(each["term"] for each in targets[0])
        remedy = f"To draw one all the same, name it: {names}." if names else "Give the model `features`."
        raise BlrError(f"No term has an effect to draw. {remedy}")
    return effects


def _figure(plots: Sequence[Plot]) -> Figure:
    columns = 2 if len(plots) == 4 else min(len(plots), _COLUMNS)
    rows = -(-len(plots) // columns)
    scale = 1.2 if len(plots) == 1 else _SCALE
    with styled():
        figure = EffectsFigure((scale * WIDTH * columns, scale * HEIGHT * rows), layout="constrained")
        figure.get_layout_engine().set(wspace=0.05, hspace=0.07)  # type: ignore[union-attr, call-arg]
        grid = figure.add_gridspec(rows, columns)
        for place, plot in enumerate(plots):
            axes = figure.add_subplot(grid[place])
            plot.draw_on(axes)
            axes.set_title(short(plot.title, 32), loc="left", fontweight="bold")
            if plot.caption:
                axes.annotate(
                    fill(short(plot.caption, 150), 60),
                    (0.5, 0),
                    (0, -3),
                    xycoords=("axes fraction", axes.xaxis.label),
                    textcoords="offset points",
                    horizontalalignment="center",
                    verticalalignment="top",
                    fontsize="x-small",
                    color=GREY,
                )
    return figure


def _of_groups(fitted: Fitted, feature: str | None) -> list[Plot]:
    if feature is None:
        return group_plots(fitted, 0, group_effects(fitted, 0))
    if feature not in (known := fitted.features.names):
        raise BlrError(f"With `per`, name a feature; {feature!r} is none. {suggestion(str(feature), known)}")
    return weight_plots(group_posterior(fitted).isel(target=0), feature)


def effects_figure(fitted: Fitted, term: str | None) -> Figure:
    """Every plot of a term in full, or one for each of the most important terms, for the first few targets.

    With `per`, it has the first target's curves, slopes and noise over the groups.
    """
    if fitted.groups:
        plots = _of_groups(fitted, term)
    elif term is None:
        plots = [effect_plots.plot(each) for each in _most_important(fitted)]
    else:
        plots = [effect_plots.plot(each, with_tails=True) for each in _of_term(fitted, term)]
    return _figure(plots[:_MOST_PLOTS])
