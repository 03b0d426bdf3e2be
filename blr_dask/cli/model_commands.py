"""The commands that take a model's folder."""

from typing import TYPE_CHECKING, Annotated

import typer

from blr_dask.cli import tables, terminal
from blr_dask.cli.arguments import AsJson, ModelFolder

if TYPE_CHECKING:
    from blr_dask.store.models import ModelStore


def _store(model: str) -> "ModelStore":
    from blr_dask.locations import absolute
    from blr_dask.store.models import ModelStore

    return ModelStore(absolute(model))


def show(
    model: ModelFolder,
    as_json: AsJson = False,
    every_weight: Annotated[bool, typer.Option("--all", help="List every weight.")] = False,
) -> None:
    """Print a model's weights, terms and fit figures."""
    store = _store(model)
    summary = store.header(version := store.required())["summary"]
    if as_json:
        terminal.print_json(summary)
    else:
        tables.line(
            f"Version {version}; kept: {', '.join(each.partition('-')[0] for each in store.history())}"
        )
        tables.model(summary, every_weight)


def history(model: ModelFolder, as_json: AsJson = False) -> None:
    """Print a row for each run or rollback, oldest first."""
    from blr_dask.pipeline.history import history

    store = _store(model)
    if not store.exists():
        store.required()
    terminal.show(history(store), as_json, tables.history)


def rollback(
    model: ModelFolder,
    to: Annotated[str | None, typer.Option(metavar="VERSION", help="A version's number or name.")] = None,
) -> None:
    """Make an earlier version current: the previous one, unless --to names another."""
    from blr_dask import pipeline
    from blr_dask.orchestration.launch import announce_rollback

    store = _store(model)
    restored = pipeline.rollback(store, to)
    tables.line(f"Version {restored.version} is now current.")
    announce_rollback(store, restored)
