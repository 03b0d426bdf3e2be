"""The artifacts that tell which model is in use, which both a run and a rollback post."""

from blr_dask.jobs.steps.history import RECENT_ROWS, history
from blr_dask.model import Model, fitted_of
from blr_dask.orchestration import pages
from blr_dask.orchestration.sender import ArtifactSender
from blr_dask.prediction.evaluation import Evaluation
from blr_dask.storage.models import ModelStore


def post_model(artifacts: ArtifactSender, store: ModelStore, news: str) -> None:
    """Post the current version, under a sentence on what has just happened."""
    version = store.current()
    artifacts.page("model", f"In use: {version or 'no version'}", pages.model(news, store.location, version))


def post_history(artifacts: ArtifactSender, store: ModelStore) -> None:
    """Post the recent runs, if there are any."""
    if rows := history(store, RECENT_ROWS):
        artifacts.page("history", "Error and coverage from run to run", pages.history(rows))


def post_report(
    artifacts: ArtifactSender, location: str, model: Model, evaluation: Evaluation | None
) -> None:
    """Post the report's location and its key plots."""
    page = pages.report(location, model.version, fitted_of(model), evaluation)
    artifacts.page("report", f"Key plots of version {model.version}", page)
