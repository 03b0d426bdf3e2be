"""The three flows. Deploy them by module path, such as `blr_dask.orchestration.flows.nightly`.

Prefect's form for a run shows what a flow's docstring says of each parameter.
"""

from typing import Any

from prefect import flow, runtime

from blr_dask.orchestration import tasks
from blr_dask.orchestration.ending import RunResult, ending
from blr_dask.orchestration.failures import name_the_failure
from blr_dask.orchestration.parameters import identity_of, restored

__all__ = ["nightly", "score", "train"]


def _run_name() -> str:
    parameters = runtime.flow_run.parameters
    return identity_of(parameters["job"], restored(parameters.get("overrides") or ())).run_name()


_SETTINGS: dict[str, Any] = {
    "flow_run_name": _run_name,
    "persist_result": False,
    "on_failure": [name_the_failure],
}


def _train(job: str, overrides: list[str] | None, refit: bool, predicting: bool) -> RunResult:
    with tasks.session(job, overrides or ()) as run:
        fit = tasks.fit(run, refit)
        evaluation = tasks.evaluate(run) if run.job.can_evaluate else None
        version = tasks.publish(run)
        predictions = tasks.predict(run) if predicting and run.job.predict else None
        totals = tasks.totals(run) if predicting and run.job.totals else None
        if run.job.backtest:
            tasks.backtest(run)
        report = tasks.report(run)
    result = RunResult(
        fit={**fit, "version": version},
        evaluation=evaluation,
        predictions=predictions,
        totals=totals,
        report=report,
    )
    ending().result = result
    return result


@flow(name="blr-train", **_SETTINGS)
def train(job: str, overrides: list[str] | None = None, refit: bool = False) -> RunResult:
    """Fit or update the job's model, evaluate it, apply the gate, publish it and write its report.

    Args:
        job: The job file's absolute path, on the machine that runs the flow.
        overrides: Keys to change for this run, each as key.path=value, such as gate.max_rmse=12.
        refit: Fit afresh on every row, placing the knots and learning the noise again, instead of updating.
    """
    return _train(job, overrides, refit, predicting=False)


@flow(name="blr-score", **_SETTINGS)
def score(job: str, overrides: list[str] | None = None) -> str:
    """Write the job's predictions and totals with its current model.

    Args:
        job: The job file's absolute path, on the machine that runs the flow.
        overrides: Keys to change for this run, each as key.path=value, such as predict.interval=0.8.
    """
    with tasks.session(job, overrides or (), writing=False) as run:
        totals = tasks.totals(run) if run.job.totals else None
        return totals if totals and not run.job.predict else tasks.predict(run)


@flow(name="blr-nightly", **_SETTINGS)
def nightly(job: str, overrides: list[str] | None = None, refit: bool = False) -> RunResult:
    """Fit or update the job's model, evaluate it, apply the gate, publish it, predict and report.

    Args:
        job: The job file's absolute path, on the machine that runs the flow.
        overrides: Keys to change for this run, each as key.path=value, such as gate.max_rmse=12.
        refit: Fit afresh on every row, placing the knots and learning the noise again, instead of updating.
    """
    return _train(job, overrides, refit, predicting=True)
