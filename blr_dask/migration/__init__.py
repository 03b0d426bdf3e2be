"""Data that earlier releases stored, brought up to the present format as it is read.

No other package knows an earlier format. `format_N.py` turns format N into format N + 1. The steps work on plain
values and arrays, and import none of the package's classes, so they stay right when those classes change.
"""

from typing import Any

from blr_dask.migration import format_1, format_2

FORMAT = 3

Tree = dict[str, Any]


def upgrade_fit(fit: Tree, found: int) -> Tree:
    """The fit of a model version that was stored in format `found`."""
    if found < 2:
        fit = format_1.upgrade_fit(fit)
    if found < 3:
        format_2.upgrade_fit(fit)
    return fit


def upgrade_header(header: Tree, found: int) -> Tree:
    """The header of a model version that was stored in format `found`."""
    if found < 3:
        format_2.upgrade_header(header)
    return header


def upgrade_output(record: Tree) -> Tree:
    """The record of a prediction output. Format 1 kept none, and format 2 did not name its format in it."""
    if record.pop("format", 2) < 3:
        format_2.upgrade_output(record)
    return record


def has_checksums(found: int) -> bool:
    """Whether a model version of this format lists its files with their checksums."""
    return found > 1


def is_array_of_version(name: str) -> bool:
    """Whether a name is that of an array in a model version which does not list its files."""
    return bool(format_1.VERSION_ARRAY.fullmatch(name))


def predates_checksums(record: Tree) -> bool:
    """Whether a JSON file is one that was written without a checksum."""
    return set(record) in format_1.POINTER_KEYS


def is_same_code(recorded: str | None, present: str | None, of_module_alone: str | None) -> bool:
    """Whether a recorded digest that covers users' functions still holds.

    Format 1 digested only each function's own module. That cannot be upgraded without the user's code.
    """
    return recorded in (present, of_module_alone)
