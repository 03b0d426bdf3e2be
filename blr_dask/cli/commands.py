"""The commands: each reads its arguments, calls the pipeline and prints the result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from blr_dask.cli import tables, terminal
from blr_dask.errors import BlrError

if TYPE_CHECKING:
    from blr_dask.job import Job
    from blr_dask.sources import ReadOptions

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

JobFile = Annotated[str, typer.Argument(metavar="JOB", help="A YAML job file.")]
ModelFolder = Annotated[str, typer.Argument(metavar="MODEL", help="A model's folder or URL.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY.PATH=VALUE", help="Override a key; may be repeated.")
]
ReadSettings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="read.KEY=VALUE", help="A `read` key, such as read.decimal=,"),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("blr-dask"))
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Exact Bayesian linear regression on tables far larger than memory."""
    terminal.show_messages()


def _job(path: str, settings: list[str] | None) -> "Job":
    from blr_dask.job import load_job

    return load_job(path, settings or ())


@contextmanager
def _cluster(job: "Job") -> Iterator[None]:
    from blr_dask.engine.dask.cluster import connected

    with connected(**dict(job.cluster)), terminal.progress_shown():
        yield


def _show(figures: Any, as_json: bool, as_tables: Callable[[Any], None]) -> None:
    (terminal.print_json if as_json else as_tables)(figures)


@app.command()
def run(
    job: JobFile,
    settings: Settings = None,
    refit: Annotated[bool, typer.Option("--refit", help="Fit afresh, even if an update would do.")] = False,
) -> None:
    """Run the Prefect flow: fit or update, evaluate, gate, publish, predict and report."""
    _job(job, settings)  # a bad job is refused before Prefect is even imported
    from blr_dask import orchestration
    from blr_dask.locations import redact

    with terminal.progress_shown():
        result = orchestration.run(job, settings or (), refit)
    tables.fit(result.fit)
    if result.evaluation:
        tables.evaluation(result.evaluation)
    for name, location in (("Predictions", result.predictions), ("Report", result.report)):
        if location:
            tables.line(f"{name}: {redact(location)}")


def _train(path: str, settings: list[str] | None, as_json: bool, refit: bool) -> None:
    from blr_dask import pipeline

    job = _job(path, settings)
    with _cluster(job):
        found = pipeline.train(job, refit)
    _show(found.figures(), as_json, tables.fit)


@app.command()
def fit(job: JobFile, settings: Settings = None, as_json: AsJson = False) -> None:
    """Fit the model afresh, and publish it if it passes the gate."""
    _train(job, settings, as_json, refit=True)


@app.command()
def update(job: JobFile, settings: Settings = None, as_json: AsJson = False) -> None:
    """Bring the model up to date, reading only what is new or changed."""
    _train(job, settings, as_json, refit=False)


@app.command()
def predict(job: JobFile, settings: Settings = None) -> None:
    """Write the current model's predictions to a Zarr store."""
    from blr_dask import pipeline
    from blr_dask.locations import redact

    loaded = _job(job, settings)
    model = pipeline.current(loaded)
    with _cluster(loaded):
        outcome = pipeline.predict(loaded, model)
    tables.line(f"Predictions: {redact(outcome.location)}")


@app.command()
def evaluate(job: JobFile, settings: Settings = None, as_json: AsJson = False) -> None:
    """Score the current model on held-out rows, overall and by segment."""
    from blr_dask import pipeline

    loaded = _job(job, settings)
    model = pipeline.current(loaded)
    with _cluster(loaded):
        result = pipeline.evaluate(loaded, model)
    _show(result.figures, as_json, tables.evaluation)


@app.command()
def show(
    model: ModelFolder,
    as_json: AsJson = False,
    every_weight: Annotated[bool, typer.Option("--all", help="List every weight.")] = False,
) -> None:
    """Print a model's weights, terms and fit figures."""
    from blr_dask.locations import absolute
    from blr_dask.store.models import ModelStore

    store = ModelStore(absolute(model))
    summary = store.header(version := store.required())["summary"]
    if as_json:
        terminal.print_json(summary)
    else:
        tables.line(
            f"Version {version}; kept: {', '.join(each.partition('-')[0] for each in store.history())}"
        )
        tables.model(summary, every_weight)


@app.command()
def check(job: JobFile, settings: Settings = None, as_json: AsJson = False) -> None:
    """Validate a job, and project its rows, features, passes and memory."""
    from blr_dask import pipeline

    loaded = _job(job, settings)
    with _cluster(loaded):
        figures = pipeline.check(loaded)
    _show(figures, as_json, tables.check)


def _read_options(settings: list[str] | None) -> "ReadOptions":
    from blr_dask.job import overridden
    from blr_dask.sources import ReadOptions

    keys = overridden({"read": {}}, settings or ())
    if other := sorted(keys.keys() - {"read"}):
        raise BlrError(f"Only `read` keys can be set here. Write --set read.{other[0]}=VALUE.")
    return ReadOptions.parse(keys["read"])


@app.command()
def init(
    source: Annotated[str, typer.Argument(help="A table's path, glob or URL.")],
    target: Annotated[str, typer.Option(help="The column to predict.")],
    settings: ReadSettings = None,
) -> None:
    """Print a starter job for a table."""
    from blr_dask.job.starter import starter_job

    print(starter_job(source, target, _read_options(settings)).rstrip("\n"))


@app.command()
def ingest(
    source: Annotated[str, typer.Argument(help="CSV or Parquet: a path, glob or URL.")],
    destination: Annotated[str, typer.Argument(metavar="DEST", help="The Zarr store to write.")],
    append: Annotated[bool, typer.Option("--append", help="Add the rows to an existing store.")] = False,
    chunk_rows: Annotated[int | None, typer.Option(min=1, help="Rows in each chunk of a new store.")] = None,
    settings: ReadSettings = None,
) -> None:
    """Stream CSV or Parquet into a well-chunked Zarr store."""
    import time

    from blr_dask.engine.dask.progress import Progress
    from blr_dask.ingest.ingest import ingest
    from blr_dask.locations import redact

    began = time.monotonic()
    with terminal.bars() as show:
        rows = ingest(
            source,
            destination,
            append=append,
            options=_read_options(settings),
            chunk_rows=chunk_rows,
            progress=lambda rows: show(Progress("ingest", "Ingesting", rows, 0, 0, time.monotonic() - began)),
        )
    tables.line(f"{'Appended' if append else 'Wrote'} {rows:,} rows to {redact(destination)}")


@app.command()
def report(job: JobFile, settings: Settings = None) -> None:
    """Write the current model's report, as one HTML file."""
    from contextlib import nullcontext

    from blr_dask.locations import redact
    from blr_dask.pipeline import current, reporting

    loaded = _job(job, settings)
    model = current(loaded)
    with _cluster(loaded) if reporting.needs_data(loaded, model) else nullcontext():
        tables.line(f"Report: {redact(reporting.report(loaded, model))}")


@app.command()
def serve(
    job: JobFile,
    cron: Annotated[str, typer.Option(metavar="EXPR", help='When to run, such as "0 2 * * *".')],
    timezone: Annotated[str | None, typer.Option(help="The schedule's time zone; UTC if left out.")] = None,
    settings: Settings = None,
) -> None:
    """Run the flow on a schedule, one run at a time, until stopped."""
    _job(job, settings)
    from blr_dask import orchestration

    orchestration.serve(job, cron, settings or (), timezone)


@app.command()
def rollback(
    model: ModelFolder,
    to: Annotated[str | None, typer.Option(metavar="VERSION", help="A version's number or name.")] = None,
) -> None:
    """Make an earlier version current: the previous one, unless --to names another."""
    from blr_dask.locations import absolute
    from blr_dask.store.models import ModelStore

    tables.line(f"Version {ModelStore(absolute(model)).rollback(to)} is now current.")


class Data(StrEnum):
    synthetic = "synthetic"
    flights = "flights"


@app.command()
def demo(
    data: Annotated[Data, typer.Argument(help="`flights` needs the flights extra.")] = Data.synthetic,
    folder: Annotated[Path, typer.Option(help="Where the data, the jobs and the results go.")] = Path(
        "blr-demo"
    ),
) -> None:
    """Make a data set and a job file, then run the flow."""
    from blr_dask.cli.demos import prepared

    for job in prepared(data.value, folder):
        tables.line(f"\n$ blr run {job}", "bold cyan")
        run(str(job))
