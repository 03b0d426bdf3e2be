"""A fit or an update of a job's model: the terms, the holdout, the calibration and the rejoin."""

import logging
import re
from dataclasses import replace
from typing import Any

import numpy as np

from blr_dask.fitted import Fitted
from blr_dask.fitting.automatic import Searched, searched
from blr_dask.fitting.groups.layout import least_group_rows, shape_of
from blr_dask.fitting.loop import Fit, fit_rows
from blr_dask.fitting.training_rows import Source, TrainingRows, all_rows, least_rows, without_holdout
from blr_dask.model_spec import ModelSpec
from blr_dask.prediction.evaluation import residual_sketches
from blr_dask.sources import Request
from blr_dask.storage.cache import StatisticsCache

log = logging.getLogger("blr_dask")
FEWEST_TO_CALIBRATE = 200


def fit(
    source: Any, spec: ModelSpec, cache: StatisticsCache | None = None, earlier: Fitted | None = None
) -> Fit:
    """The job's model. With `earlier` this is an update, which keeps its terms and reuses what is saved."""
    if earlier and spec.is_automatic:
        terms = Searched(earlier.spec, tuple(earlier.notes))
    else:
        terms = searched(source, spec, cache)
    opened = Source.opened(source, terms.spec, earlier)
    if earlier and not spec.per and not spec.noise.suits(earlier.noise_state, shape_of(opened.table)):
        log.info("The series of the noise no longer run as they did, so this is a full fit.")
        earlier = None
    done = _judged_and_published(opened, cache, earlier)
    if done.fitted is earlier:
        return done
    if (counts := done.fitted.counts).dropped:
        log.info("Dropped %s rows that lack a value: %s.", f"{counts.dropped:,}", counts.drops())
    warnings = [*terms.warnings, *done.fitted.warnings]
    return replace(done, fitted=replace(done.fitted, notes=terms.notes, warnings=warnings))


def _judged_and_published(opened: Source, cache: StatisticsCache | None, earlier: Fitted | None) -> Fit:
    """The model of the rows that are not held out, calibrated; and under `rejoin`, that of all rows beside it."""
    spec = opened.spec
    before = earlier and replace(earlier.judged or earlier, notes=earlier.notes)
    least, cuts = (least_rows(earlier.features), earlier.inventory.cuts) if earlier else (0, None)
    everything = all_rows(opened, cache is not None, least_group_rows(opened) if spec.per else least, cuts)
    if earlier and earlier.inventory.spans and [*everything.extents] == [*earlier.inventory.spans]:
        return Fit(earlier, 0)
    training = without_holdout(everything, before.inventory.spans if before else {})
    judged = fit_rows(training, cache, before)
    if spec.intervals == "calibrated":
        judged = replace(judged, fitted=_calibrated(judged.fitted, training))
    if not (spec.held and spec.held.rejoin):
        return judged
    whole = fit_rows(everything, cache, earlier)
    told = set(map(_without_figures, whole.fitted.warnings))
    more = [each for each in judged.fitted.warnings if _without_figures(each) not in told]
    warnings = [*whole.fitted.warnings, *more]
    fitted = replace(whole.fitted, judged=judged.fitted, sketches=judged.fitted.sketches, warnings=warnings)
    return Fit(fitted, whole.rows_read)


def _without_figures(warning: str) -> str:
    """The two fits of a `rejoin` tend to give the same warning, with slightly different figures."""
    return re.sub(r"-?\b\d[\d.,e+-]*", "", warning)


def _calibrated(fitted: Fitted, training: TrainingRows) -> Fitted:
    """With the quantiles of its standardised errors on half of the holdout, if that has enough rows."""
    spec = fitted.spec
    rows = replace(training.rows, pipeline=spec.pipeline(spec.inputs() | Request(spec.target)))
    sketches = residual_sketches(fitted, rows.within(fitted.split, fitted.split.calibrating))
    if (count := int(np.min(sketches.sum(axis=1)))) >= FEWEST_TO_CALIBRATE:
        return replace(fitted, sketches=sketches)
    warning = (
        f"Only {count} held-out rows could calibrate the intervals, and {FEWEST_TO_CALIBRATE} are needed, so "
        "the intervals are normal ones. Raise `holdout`."
    )
    return replace(fitted, warnings=[*fitted.warnings, warning])
