"""Calibrated intervals: the distribution of a new row's standardised error, estimated on held-out rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from blr_dask.arrays import sketch
from blr_dask.arrays.block import Floats
from blr_dask.errors import HoldoutCaveat
from blr_dask.fitted import Fitted
from blr_dask.fitting.drift_calibration import errors_from_origins
from blr_dask.fitting.training_rows import TrainingRows
from blr_dask.prediction.distribution import Distribution
from blr_dask.prediction.losses import batches
from blr_dask.prediction.scoring import Scorer
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request

FEWEST_TO_CALIBRATE = 200


def calibrated(fitted: Fitted, training: TrainingRows) -> Fitted:
    """The model with the distribution of its errors on half of the holdout, if that has enough rows.

    A drift adds its errors from many origins, since a holdout by time is only one draw of its luck.
    """
    spec = fitted.spec
    pipeline = spec.pipeline(spec.inputs() | Request(spec.target))
    rows = replace(training.rows, pipeline=pipeline).within(fitted.split, fitted.split.calibrating)
    errors = noise_errors = np.zeros((1, 1))
    if rows.partitions:
        work = partial(_error_sketches, Scorer(fitted), Distribution(fitted), rows.pipeline)
        errors, noise_errors = rows.reduced("Calibrating", work, np.add)
    count = int(errors.sum(axis=1).min())
    if fitted.split.time and fitted.features.drift:
        held_out = errors if count >= FEWEST_TO_CALIBRATE else None
        if (from_origins := errors_from_origins(fitted, held_out)) is not None:
            if count:
                from_origins = np.array([*_no_narrower_than_noise(from_origins, noise_errors)])
            return with_unbiased_errors(fitted, from_origins)
    if count < FEWEST_TO_CALIBRATE:
        warning = HoldoutCaveat(
            f"Only {count} held-out rows could calibrate the intervals, and {FEWEST_TO_CALIBRATE} are needed, so "
            "the intervals are normal ones. Raise `holdout`."
        )
        return replace(fitted, warnings=[*fitted.warnings, warning])
    if not (fitted.split.time or fitted.split.groups):
        return replace(fitted, sketches=errors, smearing_sketches=errors)
    return with_unbiased_errors(fitted, np.array([*_no_narrower_than_noise(errors, noise_errors)]))


def with_unbiased_errors(fitted: Fitted, errors: Floats) -> Fitted:
    """The model, calibrated by errors that share their luck, as those of one period or a few groups do.

    Their mean is one draw of that luck, and the next draw may have either sign. So it widens the intervals on
    both sides, and never moves them. The mean of a transformed target takes only the errors' shape.
    """
    intervals = []
    shapes = []
    for counts in errors:
        bias, deviation = sketch.winsorised_moments(counts)
        intervals.append((counts + sketch.moved(counts, -2 * bias)) / 2)
        shapes.append(sketch.moved(counts, -bias / deviation, 1 / deviation))
    return replace(fitted, sketches=np.array(intervals), smearing_sketches=np.array(shapes))


def _no_narrower_than_noise(errors: Floats, noise_errors: Floats) -> Iterator[Floats]:
    """Each target's errors, stretched if only a large model variance made them look small.

    The model variance is large far into a holdout, and small for tomorrow's rows, whose noise is no smaller.
    """
    for counts, over_noise in zip(errors, noise_errors, strict=True):
        size = np.hypot(*sketch.winsorised_moments(counts))
        least = min(np.hypot(*sketch.winsorised_moments(over_noise)), 1.0)
        yield sketch.moved(counts, 0.0, least / size) if size < least else counts


def _error_sketches(
    scorer: Scorer, distribution: Distribution, pipeline: RowPipeline, part: PartitionInput
) -> Floats:
    """Sketches of the rows' normal scores, with the model variance and without it: (2, targets, bins)."""
    sketches = np.zeros((2, len(scorer.targets), 1))
    for block in pipeline.kept(part, RowCounts()):
        for batch in batches(block):
            scores = scorer(batch)
            certain = 0 * scores.model_variance
            of_noise = replace(
                scores, model_variance=certain, level_variance=certain, extrapolation_variance=certain
            )
            standardised = np.array([distribution.normal_scores(each, batch) for each in (scores, of_noise)])
            sketches = sketches + np.apply_along_axis(sketch.sketch, -1, standardised)
    return sketches
