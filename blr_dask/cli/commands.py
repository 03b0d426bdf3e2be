"""The commands, gathered into one application."""

from typing import Annotated

import typer

from blr_dask.cli import data_commands, job_commands, model_commands, terminal

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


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
    from blr_dask.proxies import bypass_proxies_for_loopback

    bypass_proxies_for_loopback()
    terminal.show_messages()


for command in (
    job_commands.run,
    job_commands.fit,
    job_commands.update,
    job_commands.predict,
    job_commands.evaluate,
    job_commands.backtest,
    job_commands.report,
    job_commands.check,
    job_commands.serve,
    model_commands.show,
    model_commands.history,
    model_commands.compare,
    model_commands.rollback,
    data_commands.init,
    data_commands.ingest,
    data_commands.demo,
):
    app.command()(command)
