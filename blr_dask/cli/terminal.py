"""Results on standard output, and messages and progress on standard error. Users' text is never read as markup."""

import functools
import json
import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from blr_dask.errors import BlrWarning
from blr_dask.execution.progress import Progress, Watcher, telling_ends, watching

if TYPE_CHECKING:
    from blr_dask.report.layout import Section, TextTable

MOST_ROWS = 40  # of a table

messages = Console(stderr=True, markup=False, highlight=False, emoji=False)


def _harmless(text: object, style: str = "") -> Text:
    """The text without control characters, which a terminal would obey."""
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", str(text)), style)


def say(message: str, lead: str = "", style: str = "") -> None:
    """Print a message, free of credentials, after a styled lead."""
    from blr_dask.locations import redact

    messages.print(Text.assemble((lead, style), _harmless(redact(message))), soft_wrap=True)


def print_json(value: Any) -> None:
    """Print a result on standard output, as strict JSON."""
    sys.stdout.write(json.dumps(value, indent=1, allow_nan=False) + "\n")


def print_yaml(keys: Mapping[str, Any]) -> None:
    """Print a job's keys on standard output as YAML, with a line for each key and for each term."""
    import yaml

    def one_line(value: Any) -> str:
        style: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "allow_unicode": True}
        return yaml.safe_dump([value], width=sys.maxsize, **style).strip()[1:-1]

    for key, value in keys.items():
        if key == "features" and value:
            print("features:", *(f"  - {one_line(term)}" for term in value), sep="\n")
        else:
            print(f"{key}: {one_line(value)}")


def _output() -> Console:
    console = Console(highlight=False)
    return console if console.is_terminal else Console(highlight=False, width=200)


def print_line(text: str, style: str = "") -> None:
    """Print a line on standard output."""
    _output().print(_harmless(text, style), soft_wrap=True)


def print_location(name: str, location: str) -> None:
    """Print where an output is, free of credentials."""
    from blr_dask.locations import redact

    print_line(f"{name}: {redact(location)}")


def _print_table(table: "TextTable") -> None:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, name in enumerate(table.head):
        is_number = place > 0 and place not in table.prose_columns
        grid.add_column(_harmless(name), justify="right" if is_number else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*map(_harmless, row))
    _output().print(grid, "")
    if table.note:
        print_line(table.note)


def print_sections(sections: Iterable["Section"]) -> None:
    """Print a result on standard output, for people to read."""
    for section in sections:
        for text, style in ((section.title, "bold"), (section.text, ""), (section.location, "")):
            if text:
                print_line(text, style)
        for warning in section.warnings:
            print_line(f"Warning: {warning}", "yellow")
        if section.lead:
            _print_table(section.lead)
        for note in section.notes:
            print_line(note)
        for table in section.tables:
            _print_table(table)


def print_result(figures: Any, as_json: bool, sections: Callable[[Any], Iterable["Section"]]) -> None:
    """Print a result as JSON, or else as its sections."""
    if as_json:
        print_json(figures)
    else:
        print_sections(sections(figures))


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno > logging.INFO:
            say(record.getMessage(), "Warning: ", "bold yellow")
        else:
            say(record.getMessage())


def show_messages() -> None:
    """From now on, print our log and our warnings as plain lines."""
    log = logging.getLogger("blr_dask")
    usual = warnings.showwarning
    say_once = functools.cache(say)  # Python forgets what it has shown whenever a library changes the filters
    log.handlers = [_Handler()]
    log.propagate = False
    log.setLevel(logging.INFO)

    def show_warning(message: Any, category: type[Warning], *rest: Any, **keys: Any) -> None:
        if issubclass(category, BlrWarning):
            say_once(str(message), "Warning: ", "bold yellow")
        else:
            usual(message, category, *rest, **keys)

    warnings.showwarning = show_warning
    warnings.simplefilter("always", BlrWarning)


@contextmanager
def bars() -> Iterator[Watcher]:
    """A watcher that draws a bar for the pass that is running, if standard error is a terminal."""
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

    def update(now: Progress) -> None:
        if now.number not in running:
            running[now.number] = display.add_task(now.label, total=now.total or None, rate=now.speed)
        display.update(running[now.number], completed=now.rows, rate=now.speed, visible=not now.has_ended)

    with display:
        yield update


@contextmanager
def progress_shown() -> Iterator[None]:
    """Show the passes that run within this. Each leaves a line when it ends, which suits a log file too."""
    with bars() as update, watching(update), watching(telling_ends(partial(say, style="dim"))):
        yield
