"""The arguments that several commands take."""

from typing import Annotated

import typer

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
