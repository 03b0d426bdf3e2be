"""Messages and progress bars, on standard error. Users' text is never read as markup."""

import json
import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

from blr_dask.errors import BlrWarning

if TYPE_CHECKING:
    from blr_dask.engine.dask.progress import Progress

messages = Console(stderr=True, markup=False, highlight=False, emoji=False)


def plain(text: object, style: str = "") -> Text:
    """Without control characters, which a terminal would obey."""
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", str(text)), style)


def say(message: str, lead: str = "", style: str = "") -> None:
    from blr_dask.locations import redact

    messages.print(Text.assemble((lead, style), plain(redact(message))), soft_wrap=True)


def print_json(value: Any) -> None:
    sys.stdout.write(json.dumps(value, indent=1, allow_nan=False) + "\n")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), *(("Warning: ", "bold yellow") if record.levelno > logging.INFO else ()))


def show_messages() -> None:
    log, usual = logging.getLogger("blr_dask"), warnings.showwarning
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(logging.INFO)

    def show(message: Any, category: type[Warning], *rest: Any, **keys: Any) -> None:
        if issubclass(category, BlrWarning):
            say(str(message), "Warning: ", "bold yellow")
        else:
            usual(message, category, *rest, **keys)

    warnings.showwarning = show
    warnings.simplefilter("default", BlrWarning)


def _rate(rows: int, seconds: float) -> str:
    return f"{rows / max(seconds, 1e-3):,.0f} rows/s"


@contextmanager
def bars() -> Iterator[Callable[["Progress"], None]]:
    """A bar for the pass that is running, and a line for each that has ended, which suits a log file too."""
    from rich import progress

    display = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,.0f} rows, {task.fields[rate]}"),
        progress.TimeRemainingColumn(),
        console=messages,
        transient=True,
        redirect_stdout=False,
        disable=not messages.is_terminal,
    )
    running: dict[str, Any] = {}
    ended: set[str] = set()

    def show(now: "Progress") -> None:
        if now.number in ended:
            return
        rate = _rate(now.rows - now.reused, now.seconds)
        if now.number not in running:
            running[now.number] = display.add_task(now.label, total=now.total or None, rate=rate)
        display.update(running[now.number], completed=now.rows, rate=rate)
        if now.total and now.rows == now.total:
            ended.add(now.number)
            display.remove_task(running.pop(now.number))
            pace = f"{now.reused:,} of them reused" if now.reused else rate
            say(f"{now.label}: {now.rows:,} rows in {now.seconds:.1f} s, {pace}", style="dim")

    with display:
        yield show


@contextmanager
def progress_shown() -> Iterator[None]:
    from blr_dask.engine.dask.progress import watching

    with bars() as show, watching(show):
        yield
