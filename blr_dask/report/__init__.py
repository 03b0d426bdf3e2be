"""A model and its evaluation as one HTML page, and as a few plots. Matplotlib is imported on first use."""

from collections.abc import Mapping
from typing import Any

from blr_dask.engine.apply.evaluation import Evaluation
from blr_dask.model import Model

__all__ = ["key_plots", "page"]


def page(model: Model, evaluation: Evaluation, run: Mapping[str, Any] | None = None) -> str:
    """A page that needs no other file and runs no script. `run` adds figures, such as the seconds taken."""
    from blr_dask.report import document

    return document.page(model, evaluation, run or {})


def key_plots(model: Model, evaluation: Evaluation | None) -> list[tuple[str, bytes]]:
    """A few titles, as plain text, each with a small PNG. They are of the first target."""
    from blr_dask.report import document

    return document.key_plots(model, evaluation)
