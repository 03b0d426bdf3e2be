"""Whether what an earlier fit placed (knots, centres, the noise function) still suits the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from blr_dask.arrays.block import Integers
from blr_dask.execution.row_sets import RowSet
from blr_dask.features.base import Term
from blr_dask.features.calendar import DayTerm
from blr_dask.features.drift import Drift
from blr_dask.fitted import Fitted
from blr_dask.prediction.range_gate import RangeGate
from blr_dask.rows.counts import Ranges, RowCounts
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.rows.timeline import Timeline
from blr_dask.solvers.posterior import Posterior
from blr_dask.sources import Request

_MOVED = 0.25  # of the width of the range that the features were placed on
_WILD = 1.0  # widths; a value this far outside the range may well be an error
_FEW_ROWS = 2
_FEW_SHARE = 0.05
_FAR = 100.0  # widths; a shift by a value this far from the rows begins to cost digits
_NOISE_CHANGE = 1.25


def placed_columns(terms: Sequence[Term]) -> Iterator[str]:
    """The numeric columns on whose range some of the terms were placed."""
    for term in terms:
        if parts := getattr(term, "of", ()):
            yield from placed_columns(parts)
        elif term.needs_survey and not (isinstance(term, Drift | DayTerm) or getattr(term, "period", None)):
            yield from term.numbers


def _has_spread(placed: Sequence[float], now: Sequence[float], widths: float = _MOVED) -> bool:
    return max(placed[0] - now[0], now[1] - placed[1]) > widths * (placed[1] - placed[0])


def outgrown(terms: Sequence[Term], placed: Ranges, now: Ranges) -> bool:
    """Whether some column lies far outside the range on which its knots were placed."""
    return any(_has_spread(placed[name], now[name]) for name in placed_columns(terms))


def new_rows(rows: RowSet, earlier: Fitted) -> RowSet:
    """The spans that the earlier model was not given."""
    spans = (span for span in rows.spans if span.key not in earlier.inventory.spans)
    return replace(rows, partitions=[(span,) for span in spans])


def why_outdated(fitted: Fitted, is_automatic: bool, new: RowSet) -> str | None:
    """The reason to fit afresh after an update, if there is one. `is_automatic` says that a search chose the terms."""
    spec = fitted.spec
    placed = set(placed_columns(spec.all_terms))
    for name, then, now in _ranges(fitted):
        vacated = max(now[0] - then[0], 0) + max(then[1] - now[1], 0)
        tolerated = _MOVED * (then[1] - then[0]) if name in placed else _FAR * (now[1] - now[0])
        if vacated > tolerated or (name in placed and _needs_wider_knots(fitted, name, new)):
            return f"{name!r} spans {_shown(fitted, name, now)} now, and spanned {_shown(fitted, name, then)} then"
    # Each group's noise is estimated again at every update.
    if fitted.groups:
        return None
    if spec.noise.passes and (ratio := _noise_change(fitted)):
        return f"the squared residuals are {ratio:.3g} times what they were when the noise was estimated"
    if not fitted.placement.has_lost_rows:
        return None
    if spec.noise.passes or spec.likelihood.free_shapes or fitted.mean_correction is not None:
        return "some of the rows from which the noise was estimated have changed or left"
    if is_automatic and _noise_change(fitted):
        return (
            "some of the rows on which `auto` chose the terms have changed or left, and the size of the "
            "errors has changed too"
        )
    return None


def _needs_wider_knots(fitted: Fitted, name: str, new: RowSet) -> bool:
    """Whether a time has outgrown its knots, or more than a few of the new values of another column have.

    A long tail often sets a record, which is not worth reading every row. Knots that reached a wild value would
    leave the curve flat where the rows are.
    """
    then, now = fitted.placement.ranges[name], fitted.counts.ranges[name]
    if not _has_spread(then, now):
        return False
    if name in fitted.dates or (fitted.spec.held and fitted.spec.held.time == name):
        return True
    if not new.partitions:
        return False
    pipeline = RowPipeline(Request((name,)), where=new.pipeline.where)
    counting = partial(_count_outside, pipeline, name, then)
    outside, rows = replace(new, pipeline=pipeline).reduced("Checking ranges", counting, np.add)
    may_be_errors = outside <= _FEW_ROWS and _has_spread(then, now, _WILD)
    return outside > _FEW_SHARE * rows and not may_be_errors


def _count_outside(
    pipeline: RowPipeline, name: str, placed: Sequence[float], part: PartitionInput
) -> Integers:
    """How many rows lie well outside the range that a column's knots were placed on, and how many there are."""
    low, high = placed
    margin = _MOVED * (high - low)
    counts = RowCounts()
    columns = (block.numbers[name] for block in pipeline.kept(part, counts))
    outside = sum(np.count_nonzero((values < low - margin) | (values > high + margin)) for values in columns)
    return np.array([outside, counts.rows])


def _ranges(fitted: Fitted) -> Iterator[tuple[str, Sequence[float], Sequence[float]]]:
    """Each target and numeric input, with its range when the features were placed and its range now."""
    # A drift follows its column.
    terms = [term for term in fitted.spec.all_terms if not isinstance(term, Drift)]
    for name in dict.fromkeys([*fitted.spec.target, *(name for term in terms for name in term.numbers)]):
        if name in fitted.placement.ranges and name in fitted.counts.ranges:
            yield name, fitted.placement.ranges[name], fitted.counts.ranges[name]


def _shown(fitted: Fitted, name: str, ends: Sequence[float]) -> str:
    if name not in fitted.dates:
        return f"{ends[0]:g} to {ends[1]:g}"
    timeline = Timeline("", name, "date", fitted.calendar(name), None)
    return " to ".join(str(timeline.shown(end)).removesuffix("T00:00:00") for end in ends)


def warnings(earlier: Fitted, fitted: Fitted) -> list[str]:
    """One for each input, other than a time, in which an update's rows lie far outside the earlier range."""
    found = []
    for name, then in RangeGate.of(earlier, 0.0).ranges.items():
        now = fitted.counts.ranges.get(name, then)
        if _has_spread(then, now, _WILD):
            found.append(
                f"Column {name!r} now spans {_shown(fitted, name, now)}, and it spanned "
                f"{_shown(fitted, name, then)} before this update. Check the units of the new rows."
            )
    return found


def noise_levels(posteriors: Sequence[Posterior]) -> list[float]:
    """Each target's mean squared whitened residual."""
    return [each.figures["noise_variance_ml"] for each in posteriors]


def _noise_change(fitted: Fitted) -> float | None:
    """By what factor the whitened residuals have changed since the placement, if by more than chance."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.nan_to_num(
            np.log(np.divide(noise_levels(fitted.posteriors), fitted.placement.noise_levels))
        )
    largest = float(np.clip(logs[np.argmax(np.abs(logs))], -700, 700))
    chance = 6 / np.sqrt(fitted.counts.rows)  # three standard errors of the log of a ratio of two variances
    return float(np.exp(largest)) if abs(largest) > max(np.log(_NOISE_CHANGE), chance) else None


def with_rows_withdrawn(fitted: Fitted) -> Fitted:
    """The model, noting that some of the rows that it saw have been corrected or have left the source."""
    inner = fitted.model_without_holdout
    return replace(
        fitted,
        placement=replace(fitted.placement, has_lost_rows=True),
        model_without_holdout=inner and with_rows_withdrawn(inner),
    )
