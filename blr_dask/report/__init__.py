"""A model and its evaluation as one HTML page, and as plots. Matplotlib is imported on first use."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from blr_dask.model import Model
from blr_dask.prediction.evaluation import Evaluation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["card", "effects_figure", "key_plots", "page", "write_page"]


def page(model: Model, evaluation: Evaluation | None, run: Mapping[str, Any] | None = None) -> str:
    """A page that needs no other file and runs no script. `run` adds figures, the `history` and the `backtest`."""
    from blr_dask.report import document

    return document.page(model, evaluation, run or {})


def write_page(model: Model, location: str, source: Any, *, held_out: bool) -> None:
    """Write the page of a model that has no job, judged on the source or on its holdout, unless it is None."""
    from blr_dask.report import standalone

    standalone.write_page(model, location, source, held_out=held_out)


def key_plots(model: Model, evaluation: Evaluation | None) -> list[tuple[str, bytes]]:
    """A few titles, as plain text, each with a small PNG. They are of the first target."""
    from blr_dask.report import document

    return document.key_plots(model, evaluation)


def effects_figure(model: Model, term: str | None) -> "Figure":
    """The plots of one term, or of the most important ones."""
    from blr_dask.report import overview

    return overview.effects_figure(model, term)


def card(model: Model) -> str:
    """The fit's figures and its terms, as a piece of HTML for a notebook."""
    from blr_dask.report import notebook

    return notebook.card(model)
