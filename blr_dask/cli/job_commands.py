"""The commands that take a job file. Each calls the pipeline or a flow, and prints the result."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from blr_dask.cli import terminal
from blr_dask.cli.arguments import AsJson, JobFile, Settings

if TYPE_CHECKING:
    from blr_dask.jobs import Job


def _job(path: str, settings: list[str] | None) -> "Job":
    """The job. Call it first, since it imports the libraries faster with the garbage collector off."""
    gc.disable()
    try:
        from blr_dask.jobs import load_job, steps  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()
    return load_job(path, settings or ())


@contextmanager
def _cluster(job: "Job") -> Iterator[None]:
    from blr_dask.execution.computing import computing
    from blr_dask.jobs.steps import using_catalog

    with computing(dict(job.cluster), job.functions), using_catalog(job), terminal.progress_shown():
        yield


def run(
    job: JobFile,
    settings: Settings = None,
    refit: Annotated[bool, typer.Option("--refit", help="Fit afresh, even if an update would do.")] = False,
) -> None:
    """Run the Prefect flow: fit or update, evaluate, gate, publish, predict and report."""
    from blr_dask import orchestration
    from blr_dask.report import results

    with terminal.progress_shown():
        result = orchestration.run(job, settings or (), refit)
    terminal.print_sections(results.fit(result.fit))
    if result.evaluation:
        terminal.print_sections(results.evaluation(result.evaluation, terminal.MOST_ROWS))
    places = {"Predictions": result.predictions, "Totals": result.totals, "Report": result.report}
    for name, location in places.items():
        if location:
            terminal.print_location(name, location)


def _train(path: str, settings: list[str] | None, as_json: bool, refit: bool) -> None:
    job = _job(path, settings)
    from blr_dask.jobs import steps
    from blr_dask.report import results

    with _cluster(job):
        found = steps.train(job, refit)
    terminal.print_result(found.figures(), as_json, results.fit)


def fit(job: JobFile, settings: Settings = None, as_json: AsJson = False) -> None:
    """Fit the model afresh, and publish it if it passes the gate."""
    _train(job, settings, as_json, refit=True)


def update(job: JobFile, settings: Settings = None, as_json: AsJson = False) -> None:
    """Bring the model up to date, reading only what is new or changed."""
    _train(job, settings, as_json, refit=False)


def predict(job: JobFile, settings: Settings = None) -> None:
    """Write the current model's predictions and totals."""
    loaded = _job(job, settings)
    from blr_dask.jobs import steps

    model = steps.current(loaded)
    with _cluster(loaded):
        if loaded.predict or not loaded.totals:
            terminal.print_location("Predictions", steps.predict(loaded, model).location)
        if loaded.totals:
            terminal.print_location("Totals", steps.totals(loaded, model).location)


def evaluate(job: JobFile, settings: Settings = None, as_json: AsJson = False) -> None:
    """Score the current model on held-out rows, overall and by segment."""
    loaded = _job(job, settings)
    from blr_dask.jobs import steps
    from blr_dask.report import results

    model = steps.current(loaded)
    with _cluster(loaded):
        result = steps.evaluate(loaded, model)
    terminal.print_result(result.figures, as_json, partial(results.evaluation, most=terminal.MOST_ROWS))


def backtest(job: JobFile, settings: Settings = None, as_json: AsJson = False) -> None:
    """Score each of the last spans of time by the model of all rows before it."""
    loaded = _job(job, settings)
    from blr_dask.jobs import steps
    from blr_dask.report import results

    with _cluster(loaded):
        result = steps.backtest(loaded)
    terminal.print_result(result, as_json, results.backtest)


def check(job: JobFile, settings: Settings = None, as_json: AsJson = False) -> None:
    """Validate a job, and project its rows, features, passes and memory."""
    loaded = _job(job, settings)
    from blr_dask.jobs import steps
    from blr_dask.report import results

    with _cluster(loaded):
        figures = steps.check(loaded)
    terminal.print_result(figures, as_json, results.check)


def report(job: JobFile, settings: Settings = None) -> None:
    """Write the current model's report, as one HTML file."""
    loaded = _job(job, settings)
    from blr_dask.jobs import steps

    model = steps.current(loaded)
    with _cluster(loaded) if steps.needs_data(loaded, model) else nullcontext():
        terminal.print_location("Report", steps.report(loaded, model))


def serve(
    job: JobFile,
    cron: Annotated[str, typer.Option(metavar="EXPR", help='When to run, such as "0 2 * * *".')],
    timezone: Annotated[str | None, typer.Option(help="The schedule's time zone; UTC if left out.")] = None,
    settings: Settings = None,
) -> None:
    """Run the flow on a schedule, one run at a time, until stopped."""
    from blr_dask import orchestration

    orchestration.serve(job, cron, settings or (), timezone)
