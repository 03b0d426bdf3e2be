"""The commands that start from a table, or make one."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from blr_dask.cli import terminal
from blr_dask.cli.arguments import ReadSettings
from blr_dask.cli.job_commands import run
from blr_dask.errors import BlrError

if TYPE_CHECKING:
    from blr_dask.sources import ReadOptions


def _read_options(settings: list[str] | None) -> "ReadOptions":
    from blr_dask.jobs import overridden
    from blr_dask.sources import ReadOptions

    keys = overridden({"read": {}}, settings or ())
    if other := sorted(keys.keys() - {"read"}):
        raise BlrError(f"Only `read` keys can be set here. Write --set read.{other[0]}=VALUE.")
    return ReadOptions.parse(keys["read"])


def init(
    source: Annotated[str, typer.Argument(help="A table's path, glob or URL.")],
    target: Annotated[str, typer.Option(help="The column to predict.")],
    settings: ReadSettings = None,
) -> None:
    """Print a starter job for a table."""
    from blr_dask.jobs.starter import starter_job

    print(starter_job(source, target, _read_options(settings)).rstrip("\n"))


def ingest(
    source: Annotated[str, typer.Argument(help="CSV or Parquet: a path, glob or URL.")],
    destination: Annotated[str, typer.Argument(metavar="DEST", help="The Zarr store to write.")],
    append: Annotated[bool, typer.Option("--append", help="Add the rows to an existing store.")] = False,
    chunk_rows: Annotated[int | None, typer.Option(min=1, help="Rows in each chunk of a new store.")] = None,
    settings: ReadSettings = None,
) -> None:
    """Stream CSV or Parquet into a well-chunked Zarr store."""
    import time

    from blr_dask.execution.progress import Progress
    from blr_dask.locations import redact
    from blr_dask.storage.ingest.ingest import ingest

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
    terminal.print_line(f"{'Appended' if append else 'Wrote'} {rows:,} rows to {redact(destination)}")


class Data(StrEnum):
    """The data sets of `blr demo`."""

    synthetic = "synthetic"
    flights = "flights"


def demo(
    data: Annotated[Data, typer.Argument(help="`flights` needs the flights extra.")] = Data.synthetic,
    folder: Annotated[Path, typer.Option(help="Where the data, the jobs and the results go.")] = Path(
        "blr-demo"
    ),
) -> None:
    """Make a data set and a job file, then run the flow."""
    from blr_dask.cli.demos import prepared

    for job in prepared(data.value, folder):
        terminal.print_line(f"\n$ blr run {job}", "bold cyan")
        run(str(job))
