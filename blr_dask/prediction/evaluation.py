"""The pass that scores predictions against the targets, overall and by segment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from blr_dask.arrays import sketch
from blr_dask.arrays.block import Block, Floats
from blr_dask.arrays.keyed import added_by_key
from blr_dask.errors import NoRowsError
from blr_dask.fitted import Fitted
from blr_dask.prediction import evaluation_rows
from blr_dask.prediction.deciles import binned, deciles
from blr_dask.prediction.evaluation_rows import EvaluationRows
from blr_dask.prediction.level_coverage import LevelCoverage
from blr_dask.prediction.losses import LossScorer, LossSums, RowLosses, batches
from blr_dask.prediction.outcome import Outcome
from blr_dask.prediction.segments import Segmenter, refuse_many, segmenters
from blr_dask.prediction.settings import EvaluateSettings
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request
from blr_dask.storage.packing import jsonable

GRID = 60


@dataclass(frozen=True)
class Evaluation:
    """A model's `figures` on some rows, and the arrays that a report plots, each with the target first.

    `sketches` count the standardised residuals (see arrays.sketch), and `calibration` is the model's own.
    `scatter` counts rows by (predicted, observed) bin of `edges`. `residuals` has, for each bin of the
    prediction, the count of rows and the sums of the residual, of its square and of the predicted variance.
    The edges are in the targets' units, and evenly spaced after the `transform`. A model whose `scale`
    is not the target's own has `deciles` (see prediction.deciles).
    """

    figures: dict[str, Any]
    edges: Floats
    scatter: Floats
    residuals: Floats
    sketches: Floats
    calibration: Floats | None
    transform: str | None = None
    scale: str | None = None
    deciles: Sequence[Floats] = ()


@dataclass(frozen=True)
class _EvaluationSums:
    """What some rows add to an evaluation. `segments` are by column, and then by label."""

    counts: RowCounts
    outcome: Outcome
    overall: LossSums
    segments: Mapping[str, Mapping[str, LossSums]]
    levels: sparse.csr_array
    scatter: Floats
    residuals: Floats
    sketches: Floats
    by_prediction: Floats

    def __add__(self, other: "_EvaluationSums") -> "_EvaluationSums":
        segments = {name: added_by_key(own, other.segments[name]) for name, own in self.segments.items()}
        for column, own in segments.items():
            refuse_many(column, len(own))
        return _EvaluationSums(
            counts=self.counts + other.counts,
            outcome=self.outcome + other.outcome,
            overall=self.overall + other.overall,
            segments=segments,
            levels=self.levels + other.levels,
            scatter=self.scatter + other.scatter,
            residuals=self.residuals + other.residuals,
            sketches=self.sketches + other.sketches,
            by_prediction=self.by_prediction + other.by_prediction,
        )


@dataclass(frozen=True)
class _EvaluationPass:
    scorer: LossScorer
    pipeline: RowPipeline
    edges: Floats
    by: Sequence[Segmenter]
    levels: LevelCoverage
    has_deciles: bool

    def __call__(self, part: PartitionInput) -> _EvaluationSums:
        counts = RowCounts()
        targets = len(self.edges)
        sums = _EvaluationSums(
            counts=RowCounts(),
            outcome=Outcome(),
            overall=LossSums.empty(targets),
            segments={each.column: {} for each in self.by},
            levels=self.levels.empty(),
            scatter=np.zeros((targets, GRID, GRID)),
            residuals=np.zeros((targets, 4, GRID)),
            sketches=np.zeros((targets, 1)),
            by_prediction=np.zeros(1),
        )
        for block in self.pipeline.kept(part, counts, self.scorer.scorer.unmasked):
            for batch in batches(block):
                sums += self._of_batch(batch)
        return replace(sums, counts=counts)

    def _of_batch(self, block: Block) -> _EvaluationSums:
        found = self.scorer.losses(block)
        pictures = [_pictures(edges, found, target) for target, edges in enumerate(self.edges)]
        by_prediction = np.zeros(1)
        if self.has_deciles:
            by_prediction = np.array([*map(binned, found.mean, found.observed, self.edges[:, -1])])
        return _EvaluationSums(
            counts=RowCounts(),
            outcome=found.outcome,
            overall=found.sums(),
            segments={
                each.column: {label: found.sums(rows) for label, rows in each.members(block).items()}
                for each in self.by
            },
            levels=self.levels.counts(block, found),
            scatter=np.array([scatter for scatter, _ in pictures]),
            residuals=np.array([residuals for _, residuals in pictures]),
            sketches=np.array([sketch.sketch(each) for each in found.standardised]),
            by_prediction=by_prediction,
        )


def _pictures(edges: Floats, found: RowLosses, target: int) -> tuple[Floats, Floats]:
    """One target's part of `Evaluation.scatter` and `Evaluation.residuals`."""
    rows = found.is_predicted[target]
    mean, observed, variance = (each[target, rows] for each in (found.mean, found.observed, found.variance))
    across, up = (np.searchsorted(edges[1:-1], each) for each in (mean, observed))
    scatter = np.bincount(across * GRID + up, minlength=GRID**2).reshape(GRID, GRID).astype(float)
    with np.errstate(over="ignore"):
        summed = (None, observed - mean, (observed - mean) ** 2, variance)
    return scatter, np.array([np.bincount(across, each, GRID) for each in summed], float)


def evaluate(fitted: Fitted, source: Any, held_out: bool, settings: EvaluateSettings) -> Evaluation:
    """The model's figures on the holdout of its own source, or on every row of another."""
    choose = evaluation_rows.held_out if held_out else evaluation_rows.whole_source
    return evaluate_rows(choose(fitted, source, settings.request()), settings)


def evaluate_rows(chosen: EvaluationRows, settings: EvaluateSettings) -> Evaluation:
    """One pass over the rows. NoRowsError if none can be scored."""
    fitted = chosen.model
    rows = chosen.rows
    scorer = LossScorer(fitted, settings.interval)
    by = segmenters(settings, fitted.spec, rows)
    more = Request()
    for segmenter in by:
        more |= segmenter.request()
    ranges = [fitted.counts.ranges[name] for name in fitted.spec.target]
    even = np.array([np.linspace(low, high if high > low else low + 1, GRID + 1) for low, high in ranges])
    edges = scorer.distribution.untransformed(even)
    levels = LevelCoverage(fitted, settings.columns)
    evaluator = _EvaluationPass(scorer, rows.pipeline, edges, by, levels, has_deciles=bool(fitted.spec.scale))
    sums = rows.reduced("Evaluating", evaluator, _EvaluationSums.__add__, more)
    if not sums.counts.rows:
        raise NoRowsError(f"No rows are left to evaluate. {sums.counts.why_empty()}.", sums.counts.dropped)
    targets = {name: _figures(sums, by, target) for target, name in enumerate(fitted.spec.target)}
    warnings = [*sums.counts.warnings(), *sums.outcome.doubts()]
    if not all(np.isfinite(each["nlpd"]) for each in targets.values() if each["rows"]):
        warnings.append(
            "Some figures are undefined. The predictive variance is zero or undefined, or some target has a "
            "value that the model's family or transform rules out. Check the fit's warnings, and the "
            "targets of these rows."
        )
    figures = {
        "on": chosen.on,
        "interval": settings.interval,
        "intervals": scorer.distribution.intervals,
        "rows_dropped": sums.counts.dropped,
        "rows_unpredicted": sums.outcome.unpredicted + sums.outcome.inestimable + sums.outcome.groupless,
        "targets": targets,
        "coverage_by_level": {
            name: levels.lowest(sums.levels, target, settings.interval) for target, name in enumerate(targets)
        },
        "warnings": [*warnings, *chosen.warnings],
    }
    return Evaluation(
        figures=jsonable(figures),
        edges=edges,
        scatter=sums.scatter,
        residuals=sums.residuals,
        sketches=sums.sketches,
        calibration=fitted.sketches,
        transform=fitted.spec.transform,
        scale=fitted.spec.scale,
        deciles=[deciles(each) for each in sums.by_prediction] if fitted.spec.scale else (),
    )


def _figures(sums: _EvaluationSums, by: Sequence[Segmenter], target: int) -> dict[str, Any]:
    segments = {}
    for segmenter in by:
        own = sums.segments[segmenter.column]
        segments[segmenter.column] = {
            label: own[label].figures(target) for label in segmenter.ordered([*own])
        }
    return {**sums.overall.figures(target), "by": segments}
