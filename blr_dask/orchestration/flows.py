"""The three flows. Deploy them by module path, such as `blr_dask.orchestration.flows.nightly`.

`job` is the path of a job file, and `overrides` are written `key.path=value`, as for `--set`.
"""

from datetime import UTC, datetime
from typing import Any

from prefect import flow, runtime

from blr_dask.locations import absolute
from blr_dask.orchestration import tasks
from blr_dask.orchestration.parameters import name_of
from blr_dask.orchestration.result import RunResult
from blr_dask.orchestration.session import ending

__all__ = ["nightly", "score", "train"]


def _run_name() -> str:
    return f"{name_of(absolute(runtime.flow_run.parameters['job']))}-{datetime.now(UTC):%Y%m%d-%H%M%S}"


_SETTINGS: dict[str, Any] = {"flow_run_name": _run_name, "persist_result": False}


def _trained(job: str, overrides: list[str] | None, refit: bool, predicting: bool) -> RunResult:
    with tasks.session(job, overrides or ()) as run:
        fit = tasks.fit(run, refit)
        evaluation = tasks.evaluate(run) if run.job.can_evaluate else None
        version = tasks.publish(run)
        predictions = tasks.predict(run) if predicting and run.job.predict else None
        result = RunResult({**fit, "version": version}, evaluation, predictions, tasks.report(run))
    ending().result = result
    return result


@flow(name="blr-train", **_SETTINGS)
def train(job: str, overrides: list[str] | None = None, refit: bool = False) -> RunResult:
    """Fit or update the job's model, evaluate it, apply the gate, publish it and write its report."""
    return _trained(job, overrides, refit, predicting=False)


@flow(name="blr-score", **_SETTINGS)
def score(job: str, overrides: list[str] | None = None) -> str:
    """Write the job's predictions with its current model."""
    with tasks.session(job, overrides or (), writing=False) as run:
        return tasks.predict(run)


@flow(name="blr-nightly", **_SETTINGS)
def nightly(job: str, overrides: list[str] | None = None, refit: bool = False) -> RunResult:
    """Fit or update the job's model, evaluate it, apply the gate, publish it, predict and report."""
    return _trained(job, overrides, refit, predicting=True)
