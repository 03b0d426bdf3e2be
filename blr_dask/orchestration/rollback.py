"""A rollback's record in Prefect: a run of its own, whose artifacts describe the version that is back in use."""

from contextlib import closing

from prefect import flow

from blr_dask.jobs.steps import RestoredVersion
from blr_dask.orchestration import logs, notices, pages
from blr_dask.orchestration.parameters import Identity
from blr_dask.orchestration.sender import ArtifactSender
from blr_dask.report.layout import Section
from blr_dask.storage.models import ModelStore


def _post(artifacts: ArtifactSender, store: ModelStore, restored: RestoredVersion) -> None:
    subject = f"Version {restored.version}"
    lacking = [Section(text=f"{subject} is back in use. The job's next run will post this page for it.")]
    notices.post_model(artifacts, store, "The model was rolled back. The predictions follow at the next run.")
    notices.post_history(artifacts, store)
    artifacts.page("fit", subject, pages.fit(restored.summary, subject))
    evaluation = restored.evaluation
    artifacts.page(
        "evaluation", subject, pages.evaluation(evaluation.figures, subject) if evaluation else lacking
    )
    if restored.model and restored.report and evaluation:
        notices.post_report(artifacts, restored.report, restored.model, evaluation)
    else:
        artifacts.page("report", subject, lacking)


def announce(store: ModelStore, name: str, restored: RestoredVersion) -> None:
    """Run the flow `blr-rollback` for the job `name`. It has no parameters, since a URL may hold a secret."""

    @flow(name="blr-rollback", flow_run_name=Identity(name, store.location).run_name(), persist_result=False)
    def rolled_back() -> None:
        """Show the version that `blr rollback` made current."""
        logs.record(f"Version {restored.version} is current again.")
        with closing(ArtifactSender(name, store.location)) as artifacts:
            _post(artifacts, store, restored)

    rolled_back()
