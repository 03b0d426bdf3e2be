"""What a job tells the search for a drift: the clock, the horizon, and whether the target's log may be taken."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from blr_dask import auto
from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.arrays.threads import single_threaded
from blr_dask.execution.memory import Limits
from blr_dask.execution.row_sets import RowSet
from blr_dask.features import Auto
from blr_dask.features.base import Term
from blr_dask.fitting import preparation
from blr_dask.fitting.drift_calibration import horizon
from blr_dask.fitting.survey import Finder, Surveyor
from blr_dask.fitting.time_scan import breaks
from blr_dask.model_spec import ModelSpec
from blr_dask.model_spec.pairings import drift_obstacle
from blr_dask.sources import Table

_QUICK = {"max_features": 400, "max_order": 2}
_QUICK_EFFORT = 0.15
_STRAY_SHARE = 0.01
_MOST_TARGETS = 6  # each is fitted to the sample by itself


def chosen_drift(
    spec: ModelSpec,
    term: Auto,
    inputs: auto.Inputs,
    table: Table,
    sample: Block,
    targets: Mapping[str, Floats],
    rows: int,
    weights: Floats | None,
    may_take_log: Callable[[], bool],
) -> auto.DriftChoice | None:
    """The drift beside the `spec`'s written terms, for a sample of so many rows. None if it has or needs none.

    A holdout by time says that the future matters, and so always gets one: its variances may then grow from zero
    in a later update.
    """
    if not (term.drift or spec.drifts):
        return None
    time = _clock(spec, inputs, sample)
    if not time or drift_obstacle(spec) or len(spec.target) > _MOST_TARGETS:
        return None
    is_held = bool(spec.held and spec.held.time == time)
    kept = _without_strays(sample.numbers[time])
    sample = sample[kept]
    ahead = horizon(spec, time, float(np.ptp(sample.numbers[time])))
    weights = np.ones(sample.rows) if weights is None else weights[kept] / weights[kept].mean()
    timed = auto.TimedSample(sample, time, preparation.clocks_of(table, spec), rows, weights, ahead)
    quick = term.model_copy(update={key: min(most, getattr(term, key)) for key, most in _QUICK.items()})
    others = [each for each in spec.features if each not in spec.drifts]

    def search(responses: Mapping[str, Floats]) -> Sequence[Term]:
        return auto.choose(
            quick,
            sample,
            responses,
            inputs=inputs,
            rows=rows,
            weights=weights,
            written=others,
            effort=_QUICK_EFFORT,
        ).terms

    with single_threaded():
        choice = auto.choose_drift(
            timed,
            {name: values[kept] for name, values in targets.items()},
            search,
            written=spec.features,
            columns=tuple(
                name for name, kind in inputs.kinds.items() if kind in ("text", "number", "boolean")
            ),
            may_take_log=is_held and may_take_log(),
            most_levels=term.max_features // 2,
            is_forecast=is_held or bool(spec.drifts and not spec.held),
        )
    return choice and replace(choice, rows=kept[choice.rows])


def _without_strays(times: Floats) -> Integers:
    """The numbers of the rows, but for a few beyond a break in time, which would stretch the range to search."""
    distinct = np.unique(times)
    stretches = np.searchsorted(distinct[1:][breaks(distinct)], times, "right")
    return np.flatnonzero(np.bincount(stretches)[stretches] > _STRAY_SHARE * len(times))


def _clock(spec: ModelSpec, inputs: auto.Inputs, sample: Block) -> str | None:
    """The column of a written drift, or of the holdout, or else the one whose values are a clock's."""
    if spec.drifts:
        return spec.drifts[0].column
    if spec.held and spec.held.time:
        time = spec.held.time
    elif (found := auto.find_time_column(inputs, sample)) and not found.expression:
        time = found.columns[0]
    else:
        return None
    return time if time in inputs.numbers and np.isfinite(sample.numbers[time]).all() else None


def is_positive(spec: ModelSpec, sample: Block, rows: RowSet) -> bool:
    """Whether the targets are above zero in all these rows, which are read only if the sample's are."""
    if any(sample.numbers[name].min() <= 0 for name in spec.target):
        return False
    pipeline = replace(rows.pipeline, audits_all=False)
    found = preparation.survey(rows, Surveyor(pipeline, Finder(()), Limits.here()), None)
    return all(found.counts.ranges[name][0] > 0 for name in spec.target)


def notes(job: ModelSpec, chosen: ModelSpec) -> list[str]:
    """A sentence on the drift that the search added to the job, if it added one."""
    if job.drifts or not chosen.drifts:
        return []
    last = chosen.drifts[-1]
    sentence = f"Auto chose a level that drifts along {last.column}"
    sentence += f" in steps of {last.step}" if last.step else ""
    sentence += f", for all rows and for each {' and '.join(last.by)}" if last.by else ""
    sentence += ", on the log scale" if chosen.transform != job.transform else ""
    return [f"{sentence}."]
