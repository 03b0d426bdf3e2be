"""The pass that scores predictions against the targets, overall and by segment."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import erf

from blr_dask.core import sketch
from blr_dask.core.block import Floats
from blr_dask.engine import judged_rows
from blr_dask.engine.apply.scoring import Scorer, Scores, unpredicted_warning
from blr_dask.engine.apply.segments import MOST_SEGMENTS, Segmenter, segmenters
from blr_dask.engine.apply.settings import EvaluateSettings
from blr_dask.engine.fitted import Fitted
from blr_dask.engine.judged_rows import JudgedRows
from blr_dask.engine.row_sets import RowSet
from blr_dask.errors import BlrError, NoRowsError
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request
from blr_dask.store.packing import jsonable

GRID = 60
_BATCH_ROWS = 65_536
_MEANS = ("mae", "nlpd", "crps", "coverage", "width", "model_variance", "noise_variance", "squared_loss")


@dataclass(frozen=True)
class Evaluation:
    """`figures` is what users see. The arrays, with the target first, are what a report plots.

    `sketches` count the standardised residuals (see core.sketch), and `calibration` is the model's own.
    `scatter` counts rows by (predicted, observed) bin of `edges`. `residuals` has, for each bin of the
    prediction, the count of rows and the sums of the residual, of its square and of the predicted variance.
    """

    figures: dict[str, Any]
    edges: Floats
    scatter: Floats
    residuals: Floats
    sketches: Floats
    calibration: Floats | None


@dataclass
class _Sums:
    counts: RowCounts = field(default_factory=RowCounts)
    arrays: dict[Any, Any] = field(default_factory=dict)  # segments are under (column, label)

    def add(self, key: Any, value: Any) -> None:
        self.arrays[key] = self.arrays.get(key, 0) + value

    def __add__(self, other: "_Sums") -> "_Sums":
        result = _Sums(self.counts + other.counts, dict(self.arrays))
        for key, value in other.arrays.items():
            result.add(key, value)
        return result


@dataclass(frozen=True)
class _Judge:
    scorer: Scorer
    pipeline: RowPipeline
    centres: Floats
    edges: Floats
    bounds: Floats
    by: Sequence[Segmenter] = ()

    def __call__(self, part: PartitionInput) -> _Sums:
        sums = _Sums()
        for whole in self.pipeline.kept(part, sums.counts):
            for start in range(0, whole.rows, _BATCH_ROWS):
                block = whole[start : start + _BATCH_ROWS]
                scores = self.scorer(block)
                observed = np.array([block.numbers[name] for name in self.scorer.targets])
                with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit has no variance
                    terms = self._terms(scores, observed, sums)
                    sums.add("all", terms.sum(axis=2))
                for segmenter in self.by:
                    levels = segmenter(block)
                    used, codes = np.unique(levels.codes, return_inverse=True)
                    _refuse_many(segmenter.column, len(used))
                    totals = np.array([[np.bincount(codes, each) for each in term] for term in terms])
                    for place, code in enumerate(used):
                        sums.add((segmenter.column, levels.labels[code]), totals[:, :, place])
        return sums

    def _terms(self, scores: Scores, observed: Floats, sums: _Sums) -> Floats:
        """What each row adds to each sum: (sums, targets, rows)."""
        residual, deviation = observed - scores.mean, np.sqrt(scores.variance)
        z, centred = residual / deviation, observed - self.centres[:, None]
        low, high = self.bounds * deviation
        crps = residual * erf(z / np.sqrt(2)) + deviation * (np.sqrt(2) * np.exp(-z * z / 2) - 1) / np.sqrt(
            np.pi
        )
        terms = np.array([
            np.abs(residual),
            0.5 * (np.log(2 * np.pi * scores.variance) + z * z),
            np.where(deviation == 0, np.abs(residual), crps),
            np.where(np.isnan(deviation), np.nan, (low <= residual) & (residual <= high)),
            high - low,
            scores.model_variance,
            scores.noise_variance,
            residual**2,
            centred,
            centred**2,
            np.ones_like(z),
        ])  # fmt: skip
        predicted = ~np.isnan(residual)
        terms[:, ~predicted] = 0.0
        sums.add("unpredicted", scores.unpredicted)
        sums.add("sketches", np.array([sketch.sketch(each) for each in z]))
        pictures = [
            _pictures(
                edges, *(each[target, predicted[target]] for each in (scores.mean, observed, scores.variance))
            )
            for target, edges in enumerate(self.edges)
        ]
        for name, each in zip(("scatter", "residuals"), zip(*pictures, strict=True), strict=True):
            sums.add(name, np.array(each))
        return terms


def _pictures(edges: Floats, mean: Floats, observed: Floats, variance: Floats) -> tuple[Floats, Floats]:
    across, up = (np.searchsorted(edges[1:-1], each) for each in (mean, observed))
    scatter = np.bincount(across * GRID + up, minlength=GRID**2).reshape(GRID, GRID).astype(float)
    residual = observed - mean
    return scatter, np.array(
        [np.bincount(across, w, GRID) for w in (None, residual, residual**2, variance)], float
    )


def _refuse_many(column: str, count: int) -> None:
    if count > MOST_SEGMENTS:
        raise BlrError(
            f"Column {column!r} makes {count:,} segments or more, and the limit is {MOST_SEGMENTS:,}. "
            "Evaluate by a coarser column, or give `evaluate.bins`."
        )


def _figures(sums: Floats) -> dict[str, Any]:
    *totals, centred, squares, rows = sums
    with np.errstate(divide="ignore", invalid="ignore"):
        means = dict(zip(_MEANS, np.array(totals) / rows, strict=True))
        spread = squares / rows - (centred / rows) ** 2
        explained = 1 - means["squared_loss"] / spread if spread > 1e-14 * squares / rows else None
    return {"rows": int(rows), "rmse": np.sqrt(means["squared_loss"]), "r_squared": explained, **means}


def _judge(fitted: Fitted, rows: RowSet, level: float, by: Sequence[Segmenter] = ()) -> _Judge:
    scorer = Scorer(fitted)
    spans = [fitted.counts.ranges[name] for name in fitted.spec.target]
    edges = np.array([np.linspace(low, high if high > low else low + 1, GRID + 1) for low, high in spans])
    return _Judge(scorer, rows.pipeline, fitted.centres, edges, scorer.bounds(level), by)


def residual_sketches(fitted: Fitted, rows: RowSet) -> Floats:
    """Each target's sketch of its standardised errors on these rows."""
    none = np.zeros((len(fitted.posteriors), 1))
    if not rows.partitions:
        return none
    return rows.reduced("Calibrating", _judge(fitted, rows, 0.5), _Sums.__add__).arrays.get("sketches", none)


def evaluate(fitted: Fitted, source: Any, held_out: bool, settings: EvaluateSettings) -> Evaluation:
    """The model's figures on the holdout of its own source, or on every row of another."""
    choose = judged_rows.held_out if held_out else judged_rows.whole_source
    return evaluate_rows(choose(fitted, source, settings.request()), settings)


def evaluate_new_rows(fitted: Fitted, source: Any, settings: EvaluateSettings) -> Evaluation:
    """The model's figures on the rows of its own source that are new since its fit."""
    return evaluate_rows(judged_rows.new_rows(fitted, source, settings.request()), settings)


def evaluate_rows(judged: JudgedRows, settings: EvaluateSettings) -> Evaluation:
    """One pass over the rows. NoRowsError if none can be scored."""
    fitted, rows, level = judged.model, judged.rows, settings.interval
    spec, more = fitted.spec, Request()
    judge = _judge(
        fitted, rows, level, segmenters(settings.columns, settings.bins, spec.request().levels, rows)
    )
    for segmenter in judge.by:
        more |= segmenter.request()
    sums = rows.reduced("Evaluating", judge, _Sums.__add__, more)
    arrays, counts = sums.arrays, sums.counts
    if not counts.rows:
        raise NoRowsError(f"No rows are left to evaluate. {counts.why_empty()}.")
    targets: dict[str, Any] = {
        name: _figures(arrays["all"][:, t]) | {"by": {}} for t, name in enumerate(spec.target)
    }
    for segmenter in judge.by:
        column = segmenter.column
        labels = [key[1] for key in arrays if isinstance(key, tuple) and key[0] == column]
        _refuse_many(column, len(labels))
        for t, figures in enumerate(targets.values()):
            figures["by"][column] = {
                each: _figures(arrays[column, each][:, t]) for each in segmenter.ordered(labels)
            }
    warnings = counts.warnings() + [unpredicted_warning(arrays["unpredicted"])] * bool(arrays["unpredicted"])
    if not all(np.isfinite(each["nlpd"]) for each in targets.values() if each["rows"]):
        warnings.append("The predictive variance is zero or undefined, so some figures are undefined too.")
    warnings += judged.warnings
    figures = {
        "on": judged.on,
        "interval": level,
        "intervals": "normal" if fitted.sketches is None else "calibrated",
        "rows_dropped": counts.dropped,
        "rows_unpredicted": arrays["unpredicted"],
        "targets": targets,
        "warnings": warnings,
    }
    scatter, residuals, sketches = (arrays[name] for name in ("scatter", "residuals", "sketches"))
    return Evaluation(jsonable(figures), judge.edges, scatter, residuals, sketches, fitted.sketches)
