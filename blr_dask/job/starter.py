"""`blr init`: a first job for a table, chosen from a sample of its rows."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import yaml

from blr_dask.core.block import Floats, Levels
from blr_dask.errors import BlrError
from blr_dask.locations import absolute, redact
from blr_dask.sources.opening import open_table
from blr_dask.sources.options import DEFAULTS, ReadOptions
from blr_dask.sources.sampling import sample
from blr_dask.sources.schema import folded
from blr_dask.sources.table import Request, Table

_SPLINE_SIZE = 10
_MOST_SPLINES = 40
_MOST_LEVELS = 500
_MOST_MISSING = 0.2
_FEWEST_ROWS_TO_HOLD_OUT = 50
_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|key|code|zip)$|^(index|row|column0|unnamed.*)$)|[a-z](Id|ID)$")
_NUMBER_OR_DATE = re.compile(r"[-+$€£]?\d[\d.,/: -]*%?")


@dataclass(frozen=True)
class Choice:
    """What becomes of a column. A `counter` numbers the rows, and is an input only for want of others."""

    use: Literal["spline", "linear", "categorical", "id", "counter", "none"]
    reason: str = ""


def _for_numbers(name: str, values: Floats) -> Choice:
    present = values[~np.isnan(values)]
    distinct = np.unique(present)
    if np.isinf(distinct).any():
        return Choice("none", "it has infinite values")
    if unfit := _unfit(len(values), len(present), len(distinct)):
        return unfit
    if (distinct == np.round(distinct)).all():
        if _ID.search(name):
            return _for_levels(len(present), len(distinct))
        if len(distinct) == len(present) and np.mean(np.diff(present) == 1) > 0.9:
            return Choice("counter", "it numbers the rows")
    many = len(distinct) >= _SPLINE_SIZE and len(present) >= 10 * _SPLINE_SIZE
    return Choice("spline" if many else "linear")


def _for_text(levels: Levels) -> Choice:
    labels, present = levels.present(), int((levels.codes >= 0).sum())
    if unfit := _unfit(len(levels.codes), present, len(labels)):
        return unfit
    numeric = [text for text in labels if _NUMBER_OR_DATE.fullmatch(text)]
    is_code = all(text.isdigit() for text in labels)
    if len(labels) > _SPLINE_SIZE and len(numeric) > 0.8 * len(labels) and not is_code:
        example = min(labels.difference(numeric) or labels)
        return Choice(
            "none",
            f"it has text such as {_scalar(example)}. If it holds numbers or dates, set "
            "read.decimal, read.date_format or read.missing_values",
        )
    return _for_levels(present, len(labels))


def _unfit(rows: int, present: int, distinct: int) -> Choice | None:
    if present < (1 - _MOST_MISSING) * rows:
        return Choice(
            "none", f"{1 - present / rows:.0%} of its values are missing, and their rows would be dropped"
        )
    return Choice("none", "it is constant") if distinct < 2 else None


def _for_levels(present: int, distinct: int) -> Choice:
    if distinct > present / 2:
        return Choice("id", "it looks like an id")
    if distinct > _MOST_LEVELS:
        return Choice("none", f"it has {distinct:,} levels or more; add it as categorical if they matter")
    return Choice("categorical")


def _choices(source: Any, targets: Sequence[str], options: ReadOptions) -> tuple[Table, dict[str, Choice]]:
    table = open_table(source, Request(tuple(targets)), options, targets)
    if not table.rows:
        raise BlrError(f"{table.files[0].location} has no rows. Give a table that has some.")
    own = {folded(name) for target in targets for name in table.groups.get(target, [target])}
    inputs = [name for name in table.kinds if folded(name) not in own]
    texts = tuple(name for name in inputs if table.kinds[name] == "text")
    numbers = tuple(name for name in inputs if name not in texts)
    rows = sample(table, Request((*targets, *numbers), texts))
    choices = {
        name: _for_text(rows.levels[name]) if name in texts else _for_numbers(name, rows.numbers[name])
        for name in inputs
    }
    has_inputs = any(choice.use in ("spline", "linear", "categorical") for choice in choices.values())
    too_wide = sum(choice.use == "spline" for choice in choices.values()) > _MOST_SPLINES
    for name, choice in choices.items():
        if (choice.use == "counter" and not has_inputs) or (choice.use == "spline" and too_wide):
            choices[name] = Choice("linear")
    return table, choices


def _scalar(value: Any) -> str:
    """YAML on one line that reads back as the same value: `no` and `007` stay text."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_scalar, value))}]"
    if not isinstance(value, str):
        return str(value).lower()
    if re.fullmatch(r"[A-Za-z_/][\w./-]*", value, re.ASCII) and yaml.safe_load(value) == value:
        return value
    return yaml.safe_dump(value, default_style='"', width=2**30, allow_unicode=True).strip()


def _features(choices: Mapping[str, Choice]) -> Iterator[str]:
    terms = {
        "spline": (
            "A smooth curve for each column; its smoothness is found from the data.",
            f", size: {_SPLINE_SIZE}",
        ),
        "linear": ("A straight line for each column.", ""),
        "categorical": ("A weight for each level.", ""),
    }
    yield "features:" if any(choice.use in terms for choice in choices.values()) else "features: []"
    for kind, (comment, keys) in terms.items():
        if names := [name for name, choice in choices.items() if choice.use == kind]:
            yield f"  # {comment}"
            yield f"  - {{kind: {kind}, columns: {_scalar(names)}{keys}}}"
    for name, choice in choices.items():
        if choice.use not in terms:
            yield f"  # {_scalar(name)} is left out: {choice.reason}."


def starter_job(source: Any, target: str | Sequence[str], options: ReadOptions = DEFAULTS) -> str:
    """The text of a commented job file. Its source is absolute, so it can be saved anywhere."""
    targets = [target] if isinstance(target, str) else list(target)
    table, choices = _choices(source, targets, options)
    is_single = isinstance(source, str | os.PathLike)
    where = _scalar(redact(absolute(source)) if is_single else [redact(absolute(each)) for each in source])
    settings = options.model_dump(exclude_defaults=True)
    ids = [name for name, choice in choices.items() if choice.use in ("id", "counter")]
    keep = [name for name in ids if name not in (*table.row_coordinates, *table.grid_coordinates)]
    holdout = "holdout: 0.1  # the share of rows kept back to measure the model"
    lines = [
        f"# A first job for a table of {table.rows:,} rows. Save it as job.yaml, then: blr run job.yaml",
        f"source: {where}",
        *(["read:"] if settings else []),
        *(f"  {key}: {_scalar(value)}" for key, value in settings.items()),
        f"target: {_scalar(targets[0] if len(targets) == 1 else targets)}",
        "",
        "# Remove any column that will not be known when you predict.",
        *_features(choices),
        "",
        holdout if table.rows >= _FEWEST_ROWS_TO_HOLD_OUT else f"# {holdout}, once there are more rows",
        "model: out/model  # relative paths start at this file",
        "predict:",
        f"  source: {where}  # or new rows with the same columns",
        "  output: out/predictions.zarr",
        "  interval: 0.9",
        *([f"  keep: {_scalar(keep)}  # copied to the output"] if keep else []),
    ]
    return "\n".join(lines) + "\n"
