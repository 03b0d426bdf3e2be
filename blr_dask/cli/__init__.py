"""The `blr` command. Its modules import the heavy libraries inside functions, so that --help answers at once."""

import gc
import os
import signal
import sys
from io import TextIOWrapper
from types import FrameType
from typing import cast

from blr_dask.errors import BlrError, GateError

_MENDABLE = (BlrError, PermissionError, NotADirectoryError, IsADirectoryError)


def _terminated(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)  # so that clusters close and locks are released


def main() -> None:
    """Run a command. Exit status: 0 done, 2 bad job or data, 3 gate failed, 1 anything else."""
    os.environ.update(DO_NOT_TRACK="1", PREFECT_SERVER_ANALYTICS_ENABLED="false")
    # Names can hold any character, and what `blr init` prints is read back as UTF-8.
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="surrogateescape")
    signal.signal(signal.SIGTERM, _terminated)
    from blr_dask.cli import terminal
    from blr_dask.cli.commands import app

    try:
        app(prog_name="blr")
    except (BlrError, OSError) as error:
        terminal.say(str(error), "Error: ", "bold red")
        sys.exit(3 if isinstance(error, GateError) else 2 if isinstance(error, _MENDABLE) else 1)
    finally:
        gc.freeze()  # so that the interpreter's exit does not walk every object
