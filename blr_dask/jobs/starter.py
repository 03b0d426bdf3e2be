"""`blr init`: a first job for a table, chosen from a sample of its rows."""

import math
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, combinations
from typing import Any

import numpy as np
import pandas as pd
import yaml

from blr_dask.arrays.block import Block, Floats, Levels
from blr_dask.auto.clock import TimeColumn, find_time_column, free_date_name, is_named_for_time
from blr_dask.auto.columns import IDENTIFIER, Inputs, are_bounds, unfit
from blr_dask.errors import BlrError
from blr_dask.fitting.classes import with_classes
from blr_dask.locations import absolute, redact
from blr_dask.model_spec import ModelSpec
from blr_dask.rows.timeline import Timeline
from blr_dask.sources.grid.file import GridFile
from blr_dask.sources.opening import open_table
from blr_dask.sources.options import DEFAULTS, ReadOptions
from blr_dask.sources.sampling import sample
from blr_dask.sources.table import Request
from blr_dask.times import MEAN_MONTH, months, span

_FEWEST_ROWS_TO_HOLD_OUT = 50
_FEW_ROWS = 5000  # a tenth of fewer might not be enough to calibrate the intervals
_FEWEST_HELD_TO_CALIBRATE = 500  # about half of them calibrate, and that must be safely over 200
_FEWEST_TIMES_TO_CALIBRATE = 60  # a drift calibrates on its own past, which needs 100 errors ahead
_MOST_KEYS = 12
_ROWS_TO_TRY = 5000
_SKEWED = 1.5
_NUMBER_OR_DATE = re.compile(r"[-+$€£]?\d[\d.,/: -]*%?")
_ROW_NUMBER = "it numbers the rows"


def _scalar(value: Any) -> str:
    """YAML on one line that reads back as the same value: `no` and `007` stay text."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_scalar, value))}]"
    if not isinstance(value, str):
        return str(value).lower()
    if re.fullmatch(r"[A-Za-z_/][\w./-]*", value, re.ASCII) and yaml.safe_load(value) == value:
        return value
    return yaml.safe_dump(value, default_style='"', width=2**30, allow_unicode=True).strip()


def _last_span(time: TimeColumn, share: float) -> str:
    """A round span at the end that holds about this share of the rows, and never them all."""
    times = time.values[~np.isnan(time.values)]
    middle, late = np.quantile(times, [0.5, 0.99], method="lower")
    times = times[times <= late + (late - middle) / 2]  # a stray date is no part of the span
    distinct = np.unique(times)
    cut = min(np.quantile(times, 1 - share, method="lower"), distinct[-2])
    length = float(distinct[-1] - cut)
    whole = float(distinct[-1] - distinct[0])
    if time.is_date and np.diff(distinct).min() > 27.9:
        count = round(length / MEAN_MONTH)
        return f"{count}M" if count % 12 else f"{count // 12}Y"
    units = (("D", 1), ("h", 24), ("min", 1440), ("s", 86_400), ("ms", 86_400_000)) if time.is_date else ()
    for unit, count in units:
        rounded = math.ceil(length * count - 1e-4)
        if length * count >= 1 - 1e-4 and rounded / count < whole:
            return f"{rounded}{unit}"
    return np.format_float_positional(length, precision=6, fractional=False, trim="-")


def _time_name(time: TimeColumn, taken: Collection[str]) -> str:
    """The clock's column, or a free name for it if it must be derived."""
    return free_date_name(taken) if time.expression else time.columns[0]


def _holdout(time: TimeColumn | None, name: str | None, count: int) -> Iterator[str]:
    share = 0.2 if count < _FEW_ROWS else 0.1
    if time:
        if time.expression:
            yield f"derive: {{{name}: {_scalar(time.expression)}}}"
        last = _last_span(time, share)
        line = f"holdout: {{by: {_scalar(name)}, last: {last}, rejoin: true}}"
        line += "  # measure the model on the latest rows, then publish it with them"
    else:
        line = f"holdout: {share}  # the share of rows kept back to measure the model"
    if count < _FEWEST_ROWS_TO_HOLD_OUT:
        yield f"# {line}, once there are more rows"
        return
    yield line
    has_a_past = time is not None and pd.Series(time.values).nunique() >= _FEWEST_TIMES_TO_CALIBRATE
    if has_a_past or count * share >= _FEWEST_HELD_TO_CALIBRATE:
        yield "intervals: calibrated  # by the model's errors on rows that it did not fit"
    else:
        yield f"# intervals: calibrated  # once the holdout has {_FEWEST_HELD_TO_CALIBRATE} rows"


def _transform(targets: Sequence[Floats]) -> Iterator[str]:
    lowest = min(np.nanmin(values, initial=np.inf) for values in targets)
    if lowest >= 0 and all(pd.Series(values).skew() > _SKEWED for values in targets):
        name = "log" if lowest > 0 else "log1p"
        yield f"# transform: {name}  # the target is skewed: this sets its scale, which `auto` otherwise chooses"


def _misread(levels: Levels) -> str | None:
    """Why this text looks like numbers or dates that were not understood, if it does."""
    labels = levels.present()
    numeric = [text for text in labels if _NUMBER_OR_DATE.fullmatch(text)]
    if len(labels) <= 10 or len(numeric) <= 0.8 * len(labels) or all(text.isdigit() for text in labels):
        return None
    return (
        f"it has text such as {_scalar(min(labels.difference(numeric) or labels))}. If it holds numbers or "
        "dates, set read.decimal, read.date_format or read.missing_values"
    )


def _numbers_rows(name: str, kind: str, values: Floats) -> bool:
    if kind != "number" or is_named_for_time(name):
        return False
    return len(values) > 1 and len(np.unique(values)) == len(values) and np.mean(np.diff(values) == 1) > 0.9


def _excluded(inputs: Inputs, rows: Block, unsearched: Mapping[str, str]) -> dict[str, str]:
    """The columns that the search would wrongly take, with the reasons. A row number stays if it is alone."""
    excluded = {}
    for name, kind in inputs.kinds.items():
        if kind == "text" and (reason := _misread(rows.levels[name])):
            excluded[name] = reason
        elif name not in unsearched and kind != "text" and _numbers_rows(name, kind, rows.numbers[name]):
            excluded[name] = _ROW_NUMBER
    if set(inputs.kinds) <= {*excluded, *unsearched}:
        return {name: reason for name, reason in excluded.items() if reason != _ROW_NUMBER}
    return excluded


def _features(excluded: Mapping[str, str], unsearched: Mapping[str, str]) -> Iterator[str]:
    yield "# A search chooses curves, levels, cycles and interactions; `blr show out/model --terms` prints them."
    yield "# Leave out any column that will not be known when you predict: {kind: auto, exclude: [a, b]}."
    yield f"features: {{kind: auto, exclude: {_scalar(list(excluded))}}}" if excluded else "features: auto"
    for name, reason in excluded.items():
        yield f"# {_scalar(name)} is excluded: {reason}."
    for name, reason in unsearched.items():
        if name not in excluded:
            yield f"# The search will leave out {_scalar(name)} ({reason})."


def _holidays(time: TimeColumn | None, name: str | None) -> Iterator[str]:
    """An offer of the term, where the rows are of most days. No table says which country it is of."""
    if time and time.is_date and np.nanmedian(np.diff(np.unique(time.values))) <= 1:
        yield "# For public holidays, make `features` a list, and add this term with your country's code:"
        yield f"# {{kind: holidays, columns: {_scalar([name])}, country: US, window: [-1, 1]}}"


def _series_columns(time: TimeColumn, inputs: Inputs, rows: Block) -> tuple[str, ...] | None:
    """The fewest columns, two at most, that tell apart the rows of one time. None if there are no such columns."""
    columns: dict[str, Any] = {name: rows.levels[name].codes for name in inputs.levels}
    for name in inputs.numbers:
        if name not in (*columns, *time.columns) and inputs.kinds[name] == "number":
            values = rows.numbers[name]
            if (values % 1 == 0).all() and len(np.unique(values)) <= len(values) / 4:
                columns[name] = values
    names = list(columns)[:_MOST_KEYS]
    keys = pd.DataFrame({place: columns[name] for place, name in enumerate(names)} | {-1: time.values})
    for places in chain.from_iterable(combinations(range(len(names)), count) for count in range(3)):
        if (
            not keys[:_ROWS_TO_TRY].duplicated([-1, *places]).any()
            and not keys.duplicated([-1, *places]).any()
        ):
            return tuple(names[place] for place in places)
    return None


def _is_attribute(name: str, series: Sequence[str], rows: Block) -> bool:
    """Whether a column of text never changes within a series, as a store's region does not."""
    if name not in rows.levels or not series:
        return False
    keys = [rows.levels[each].codes if each in rows.levels else rows.numbers[each] for each in series]
    return bool(pd.Series(rows.levels[name].codes).groupby(keys).nunique().max() == 1)


def _ahead(time: TimeColumn, kind: str) -> str | None:
    """A usual span to forecast, of a fifth of the table's steps at most. None unless its times are evenly spaced."""
    distinct = np.unique(time.values[~np.isnan(time.values)])
    step = Timeline("", "", kind, None, None).spacing(distinct)
    if step is None:
        return None
    most = max(len(distinct) // 5, 1)
    if count := months(step):
        return f"{count * min(max(12 // count, 3), most)}M"
    if kind != "date":
        return f"{span(step) * min(10, most):.12g}"
    if span(step) >= 1:
        return f"{span(step) * min(14, most):g}D"
    minutes = math.ceil(1440 * span(step) * min(168, most))
    return f"{minutes // 1440}D" if minutes >= 1440 else f"{minutes}min"


def _predict(where: str, ahead: str | None, keep: Sequence[str], is_gridded: bool) -> Iterator[str]:
    yield "predict:"
    if ahead:
        yield f"  ahead: {ahead}  # forecasts each series from its last row; or give a `source` of rows in its place"
    else:
        yield f"  source: {where}  # or new rows with the same columns"
        yield "  # rows: new  # keeps earlier predictions as they were made, and predicts only the rows that arrive"
    yield f"  output: out/predictions.{'zarr' if is_gridded else 'parquet'}"
    yield "  interval: 0.9"
    if keep:
        yield f"  keep: {_scalar(keep)}  # copied to the output"


def starter_job(source: Any, target: str | Sequence[str], options: ReadOptions = DEFAULTS) -> str:
    """The text of a commented job file. Its source is absolute, so it can be saved anywhere."""
    targets = [target] if isinstance(target, str) else list(target)
    spec = with_classes(source, ModelSpec.parse({"target": targets, "features": "auto", "read": options}))
    request = Request(levels=spec.target) if spec.has_classes else Request(spec.target)
    table = open_table(source, request, options, targets, every_row=False)
    outputs = tuple(name for each in targets for name in table.matrices.get(each, [each]))
    own = set(map(table.own_name, outputs))
    kinds = {
        name: kind
        for name, kind in table.kinds.items()
        if table.own_name(name) not in own and not are_bounds(name)
    }
    inputs = Inputs(kinds)
    # Rows without a target are neither searched nor held out.
    if spec.has_classes:
        rows = sample(table, Request(inputs.numbers, (*outputs, *inputs.levels)))
        known = np.all([rows.levels[name].codes >= 0 for name in outputs], axis=0)
    else:
        rows = sample(table, Request((*outputs, *inputs.numbers), inputs.levels))
        known = np.all([~np.isnan(rows.numbers[name]) for name in outputs], axis=0)
    if not known.any():
        raise BlrError(f"No sampled row has a value of {', '.join(targets)}. Name a target that has some.")
    count = round(table.rows * known.mean())
    rows = rows.where(known)

    unsearched = {name: reason for name in kinds if (reason := unfit(name, inputs, rows))}
    excluded = _excluded(inputs, rows, unsearched)
    time = find_time_column(inputs, rows)
    time_name = _time_name(time, table.kinds) if time else None
    series = _series_columns(time, inputs, rows) if time else None
    of_time = (*time.columns, *(series or ())) if time else ()
    others = [name for name in kinds if name not in (*of_time, *unsearched, *excluded)]
    ahead = None
    is_plain_panel = series is not None and all(_is_attribute(name, series, rows) for name in others)
    if time and is_plain_panel and len(table.sizes) == 1 and count >= _FEWEST_ROWS_TO_HOLD_OUT:
        ahead = _ahead(time, "date" if time.is_date else "number")
    if time and time.expression:
        excluded |= dict.fromkeys(time.columns, f"the derived column {time_name} takes its place")
    reasons = unsearched | excluded
    keys = [name for name in kinds if name in of_time or reasons.get(name) in (IDENTIFIER, _ROW_NUMBER)]
    keep = [name for name in keys if name not in (*table.row_coordinates, *table.grid_coordinates)]
    if ahead:  # a forecast always has the time, and the columns that the model tells series apart by
        keep = []
    is_gridded = isinstance(table.files[0], GridFile)
    is_single = isinstance(source, str | os.PathLike)
    where = _scalar(redact(absolute(source)) if is_single else [redact(absolute(each)) for each in source])
    settings = options.model_dump(exclude_defaults=True)
    lines = [
        f"# A first job for a table of {table.rows:,} rows. Save it as job.yaml, then: blr run job.yaml",
        f"source: {where}",
        *(["read:"] if settings else []),
        *(f"  {key}: {_scalar(value)}" for key, value in settings.items()),
        f"target: {_scalar(targets[0] if len(targets) == 1 else targets)}",
        *(() if spec.has_classes else _transform([rows.numbers[name] for name in outputs])),
        "",
        *_features(excluded, unsearched),
        *_holidays(time, time_name),
        "",
        *_holdout(time, time_name, count),
        "",
        "model: out/model  # relative paths start at this file",
        *_predict(where, ahead, keep, is_gridded),
    ]
    return "\n".join(lines) + "\n"
