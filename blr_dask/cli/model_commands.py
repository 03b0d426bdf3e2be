"""The commands that take a model's folder."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from blr_dask.cli import terminal
from blr_dask.cli.arguments import AsJson, ModelFolder
from blr_dask.errors import BlrError, warn
from blr_dask.report.layout import Section

if TYPE_CHECKING:
    from blr_dask.storage.models import ModelStore

AllowCode = Annotated[bool, typer.Option("--allow-code", help="Import the functions of `custom` terms.")]


def _store(model: str) -> "ModelStore":
    from blr_dask.locations import absolute
    from blr_dask.storage.models import ModelStore

    return ModelStore(absolute(model))


def _summary(store: "ModelStore", version: str) -> dict[str, Any]:
    """The stored summary, or if that is outdated, one made afresh from the model."""
    header = store.header(version)
    summary = header["summary"]
    if not header.get("summary_is_outdated"):
        return summary
    from blr_dask.model import read

    try:
        return read(store, False).summary()
    except BlrError:  # it would import the user's code
        return summary


def _show_coefficients(model: str, allow_code: bool, as_json: bool, most: int | None) -> None:
    from blr_dask.inspection.coefficients import CoefficientSettings, coefficients
    from blr_dask.model import fitted_of, load
    from blr_dask.report import tables
    from blr_dask.storage.packing import jsonable

    frame = coefficients(fitted_of(load(model, allow_code=allow_code)), CoefficientSettings())
    if as_json:
        labels = frame.index.to_frame(index=False).astype(str)
        rows = labels.assign(**frame.reset_index(drop=True)).to_dict("records")
        terminal.print_json(jsonable({"coefficients": rows, **frame.attrs}))
    else:
        terminal.print_sections([Section(lead=tables.coefficients(frame, most))])


def show(
    model: ModelFolder,
    as_json: AsJson = False,
    every_weight: Annotated[bool, typer.Option("--all", help="List every term and weight.")] = False,
    terms: Annotated[
        bool, typer.Option("--terms", help="Print only the job's keys that give this model with no search.")
    ] = False,
    coefficients: Annotated[
        bool, typer.Option("--coefficients", help="Print only the coefficients, with intervals and p-values.")
    ] = False,
    allow_code: AllowCode = False,
) -> None:
    """Print a model's terms by importance, its fit figures and its weights."""
    from blr_dask.report import results

    if coefficients and terms:
        raise BlrError("--coefficients and --terms each print one thing only. Give one of them.")
    if coefficients:
        _show_coefficients(model, allow_code, as_json, None if every_weight else terminal.MOST_ROWS)
        return
    store = _store(model)
    summary = _summary(store, version := store.required())
    if terms and summary["pinned"] is None:
        raise BlrError(f"Version {version} does not list its terms. They are those of its job file.")
    if as_json:
        terminal.print_json(summary["pinned"] if terms else summary)
    elif terms:
        terminal.print_yaml(summary["pinned"])
    else:
        kept = ", ".join(each.partition("-")[0] for each in store.history())
        terminal.print_line(f"Version {version}; kept: {kept}")
        most = None if every_weight else terminal.MOST_ROWS
        terminal.print_sections([*results.terms(summary, most), *results.fit(summary)])
        terminal.print_sections([*results.weights(summary, most), Section(warnings=summary["warnings"])])
        if most and len(summary["features"]) > most:
            terminal.print_line("Add --all to list every term and weight.")


def history(model: ModelFolder, as_json: AsJson = False) -> None:
    """Print a row for each run or rollback, oldest first."""
    from blr_dask.jobs.steps.history import history
    from blr_dask.report import results

    store = _store(model)
    store.refuse_absent()
    runs = history(store)
    terminal.print_result(runs, as_json, results.history)
    if runs and runs[-1]["message"] and not as_json:
        terminal.print_line(f"The last run: {runs[-1]['message']}")


def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="A model's folder or URL.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Another.")],
    source: Annotated[list[str], typer.Option(help="A path, glob or URL of rows; may be repeated.")],
    as_json: AsJson = False,
    cluster: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Allow for rows that share a value of this column.")
    ] = None,
    allow_code: AllowCode = False,
) -> None:
    """Score two models on the rows that both can predict, and give each difference with its standard error."""
    from blr_dask.execution.computing import computing
    from blr_dask.locations import absolute
    from blr_dask.model import fitted_of, load
    from blr_dask.prediction.comparison import compare
    from blr_dask.report import results

    a, b = (fitted_of(load(each, allow_code=allow_code)) for each in (first, second))
    locations = [absolute(each) for each in source]
    with computing({}, (*a.spec.functions, *b.spec.functions)), terminal.progress_shown():
        result = compare(a, b, locations if len(locations) > 1 else locations[0], cluster=cluster)
    warn(*result["warnings"])
    terminal.print_result(result, as_json, results.comparison)


def rollback(
    model: ModelFolder,
    to: Annotated[str | None, typer.Option(metavar="VERSION", help="A version's number or name.")] = None,
) -> None:
    """Make an earlier version current: the previous one, unless --to names another."""
    from blr_dask.jobs import steps
    from blr_dask.orchestration.launch import announce_rollback

    store = _store(model)
    restored = steps.rollback(store, to)
    terminal.print_line(f"Version {restored.version} is now current.")
    announce_rollback(store, restored)
