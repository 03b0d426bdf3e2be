"""A backtest: each of the last spans of time, scored by the model of all the rows up to its start."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from blr_dask.arrays import sketch
from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.arrays.keyed import added_by_key
from blr_dask.errors import NoRowsError
from blr_dask.execution.row_sets import RowSet, by_fold
from blr_dask.fitted import Fitted
from blr_dask.fitting.automatic import searched
from blr_dask.fitting.calibration import FEWEST_TO_CALIBRATE, with_unbiased_errors
from blr_dask.fitting.drift_calibration import with_widened_drift
from blr_dask.fitting.prefixes import prefix_models
from blr_dask.fitting.time_scan import TimeScan, scanned
from blr_dask.fitting.training_rows import OpenedSource, TrainingRows, all_rows
from blr_dask.model_spec import ModelSpec
from blr_dask.prediction.losses import LossScorer, LossSums, batches
from blr_dask.prediction.outcome import Outcome
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.holdout import Holdout
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.rows.timeline import Timeline
from blr_dask.sources import Request
from blr_dask.spec import Fraction, Spec
from blr_dask.storage.packing import jsonable
from blr_dask.times import WrittenSpan, repeated, span

log = logging.getLogger("blr_dask")
MOST_FOLDS = 400
MOST_STEPS = 400
_COARSE_STEPS = 10


class BacktestSettings(Spec):
    """The last `folds` spans of length `horizon`, along the column `by`."""

    by: str
    horizon: WrittenSpan
    folds: Annotated[int, Field(ge=1, le=MOST_FOLDS)] = 5
    interval: Fraction = 0.9


@dataclass(frozen=True)
class _FoldScores:
    """What some rows of one span add up to, in all and for each of their `steps` ahead."""

    losses: LossSums
    outcome: Outcome
    sketches: Floats
    steps: Mapping[int, LossSums]

    def __add__(self, other: "_FoldScores") -> "_FoldScores":
        steps = added_by_key(self.steps, other.steps)
        return _FoldScores(
            self.losses + other.losses, self.outcome + other.outcome, self.sketches + other.sketches, steps
        )


@dataclass(frozen=True)
class _Steps:
    """How far ahead of its fold's start a row lies, in steps of this `length` along the column `time`."""

    time: str
    starts: Sequence[float]
    length: float
    slack: float  # of a step, since months and local days are not all of one length

    @staticmethod
    def of(timeline: Timeline, scan: TimeScan, starts: Sequence[float]) -> "_Steps":
        """A step is the rows' spacing. If they have none, or it is too fine, it is a day or a share of the span."""
        spacing = timeline.spacing(scan.times)
        if spacing and scan.length / span(spacing) <= MOST_STEPS:
            return _Steps(timeline.column, starts, span(spacing), 0.1)
        is_in_days = timeline.kind == "date" and 2 <= scan.length <= MOST_STEPS
        return _Steps(timeline.column, starts, 1.0 if is_in_days else scan.length / _COARSE_STEPS, 1e-6)

    def members(self, fold: int, batch: Block) -> dict[int, Integers]:
        """The rows of each step."""
        ahead = (batch.numbers[self.time] - self.starts[fold]) / self.length
        steps = pd.Series(np.maximum(np.ceil(ahead - self.slack), 1).astype(int))
        return steps.groupby(steps).indices


def backtest(source: Any, spec: ModelSpec, settings: BacktestSettings) -> dict[str, Any]:
    """The figures of each fold, oldest first, and of all together. The job's holdout plays no part.

    Calibrated intervals come from the errors of the folds before, so they take one fold more.
    """
    extra = int(spec.intervals == "calibrated")
    count = settings.folds + extra
    # `auto` searches without the rows of any fold, which this holdout keeps back.
    holdout = Holdout(by=settings.by, last=repeated(settings.horizon, count))
    spec = spec.model_copy(update={"holdout": holdout})
    opened = OpenedSource.opened(source, searched(source, spec, None).spec)
    timeline = Timeline.of(opened.table, settings.by, "backtest", spec.timezone)
    rows = all_rows(opened, is_saved=False)
    scan = scanned(rows.rows, settings.by, opened.spec.target, {}, span(settings.horizon))
    rows = replace(rows, rows=scan.rows)
    edges = [timeline.before(scan.end(timeline), settings.horizon, back) for back in range(count, -1, -1)]
    if scan.earliest > edges[0]:
        raise NoRowsError(
            f"{count} spans of {settings.horizon} reach back to {timeline.shown(edges[0])}, and no row is that "
            "early. Lower `backtest.folds` or `backtest.horizon`."
        )
    models = list(map(with_widened_drift, prefix_models(rows, settings.by, edges[:-1])))
    scored = _scored_rows(rows, settings.by, edges)
    steps = _Steps.of(timeline, scan, edges)
    if models[0].spec.is_calibrated:
        models = list(_calibrated(models, _scores(scored, models, settings.interval, steps)))
    scores = _scores(scored, models, settings.interval, steps)[extra:]
    folds = [
        {
            "start": timeline.shown(start),
            "end": timeline.shown(end),
            "rows_fitted": model.counts.rows,
            "targets": _figures(spec, each.losses),
        }
        for start, end, model, each in zip(
            edges[extra:-1], edges[extra + 1 :], models[extra:], scores, strict=True
        )
    ]
    pooled = reduce(add, scores)
    warnings = [*dict.fromkeys(warning for model in models[extra:] for warning in model.warnings)][:5]
    return jsonable(
        {
            "by": settings.by,
            "interval": settings.interval,
            "intervals": "normal" if models[-1].sketches is None else "calibrated",
            "folds": folds,
            "step": steps.length,
            "steps": [
                {"step": step, "targets": _figures(spec, pooled.steps[step])} for step in sorted(pooled.steps)
            ],
            "targets": _figures(spec, pooled.losses),
            "warnings": [*warnings, *pooled.outcome.doubts()],
        }
    )


def _scored_rows(rows: TrainingRows, time: str, edges: Sequence[float]) -> RowSet:
    """The rows past the first edge. Fold k + 1 of them is the span that model k predicts."""
    spec = rows.source.spec
    return rows.periods(time, edges, spec.pipeline(spec.inputs() | Request((*spec.target, time))))


def _scores(rows: RowSet, models: Sequence[Fitted], level: float, steps: _Steps) -> list[_FoldScores]:
    """One pass, in which each span's rows go to its own model."""
    scorers = [LossScorer(model, level) for model in models]
    work = partial(_partition_scores, scorers, steps, rows.pipeline)
    return rows.reduced("Backtesting", work, lambda left, right: list(map(add, left, right)))


def _partition_scores(
    scorers: Sequence[LossScorer], steps: _Steps, pipeline: RowPipeline, part: PartitionInput
) -> list[_FoldScores]:
    targets = len(scorers[0].scorer.targets)
    scores = [_FoldScores(LossSums.empty(targets), Outcome(), np.zeros((targets, 1)), {})] * len(scorers)
    for block in pipeline.kept(part, RowCounts()):
        for fold, own in by_fold(block):
            for batch in batches(own):
                scores[fold - 1] += _batch_scores(scorers[fold - 1], batch, steps.members(fold - 1, batch))
    return scores


def _batch_scores(scorer: LossScorer, batch: Block, steps: Mapping[int, Integers]) -> _FoldScores:
    found = scorer.losses(batch)
    sketches = np.array([sketch.sketch(each) for each in found.standardised])
    return _FoldScores(
        found.sums(), found.outcome, sketches, {step: found.sums(rows) for step, rows in steps.items()}
    )


def _calibrated(models: Sequence[Fitted], scores: Sequence[_FoldScores]) -> Iterator[Fitted]:
    """Each model with the quantiles of all the errors made before its start, once there are enough."""
    yield models[0]
    sketches = np.zeros((1, 1))
    for model, before in zip(models[1:], scores, strict=False):
        sketches = sketches + before.sketches
        if sketches.sum(axis=1).min() >= FEWEST_TO_CALIBRATE:
            yield with_unbiased_errors(model, sketches)
        else:
            too_few = (
                f"Folds with fewer than {FEWEST_TO_CALIBRATE} scored rows before them have normal intervals."
            )
            yield replace(model, warnings=[*model.warnings, too_few])


def _figures(spec: ModelSpec, losses: LossSums) -> dict[str, Any]:
    return {name: losses.figures(target) for target, name in enumerate(spec.target)}
