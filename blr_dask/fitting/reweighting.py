"""The one loop of reweighted passes, which serves families, learned noise and the search for rho."""

from dataclasses import replace

from blr_dask.arrays.block import Block
from blr_dask.errors import BlrError, NoRowsError
from blr_dask.execution.memory import Limits
from blr_dask.features.base import State
from blr_dask.fitted import Fitted
from blr_dask.fitting import preparation
from blr_dask.fitting.expansions import SavedExpansions
from blr_dask.fitting.groups.irls import GroupRounds
from blr_dask.fitting.irls import IrlsRounds
from blr_dask.fitting.passes import Pass, Passes
from blr_dask.fitting.preparation import Prepared
from blr_dask.fitting.solver import Solution
from blr_dask.fitting.survey import Finder, Surveyor
from blr_dask.fitting.training_rows import TrainingRows
from blr_dask.noise.base import MeanFit, MeanModel, NoiseEstimate, Settled
from blr_dask.noise.working import WorkingNoise


def reweighted(
    training: TrainingRows, prepared: Prepared, on_all: Passes, earlier: Fitted | None = None
) -> tuple[State, tuple[Pass, Solution] | None]:
    """The noise model's rounds of `irls`. Most need none, rho needs one, and learned noise or a family several."""
    estimate = _first_estimate(training, prepared, on_all, earlier)
    if estimate.on_sample and not (prepared.sample and prepared.sample.rows):
        raise BlrError(
            "Too few rows are left to learn the noise from. Use constant noise, or keep more rows."
        )
    work = prepared.accumulation(training)
    sample = prepared.sample
    on_sample = Passes(on_all.spec, work, sample, qr_reason=prepared.qr_reason) if sample else None
    return irls(estimate, on_all, on_sample)


def irls(
    estimate: NoiseEstimate, on_all: Passes, on_sample: Passes | None = None
) -> tuple[State, tuple[Pass, Solution] | None]:
    """Iteratively reweighted least squares: rounds of passes, until the estimate has settled the rows' weights.

    Returns its state and, if that is the model's own, the last round's fit.
    """
    last = None
    while estimate.state is None:
        passes = on_sample if on_sample and estimate.on_sample else on_all
        if on_sample and not passes.starts and 2 * on_sample.rows.rows >= on_all.rows.rows:
            passes.starts = on_sample.starts  # a smaller sample may have missed faint terms
        measures = estimate.measures
        if weighting := estimate.weighting():
            may_be_last = estimate.may_be_last
            last = done, solution = passes.fit(*weighting, may_be_last, is_rough=not may_be_last)
            estimate = estimate.given(MeanFit(solution.posteriors, done.sums.totals, solution.groups))
        if measures:
            last = None
            estimate = estimate.concluded(passes.measure(estimate))
    return estimate.state, last


def _first_estimate(
    training: TrainingRows, prepared: Prepared, passes: Passes, earlier: Fitted | None
) -> NoiseEstimate:
    """An update keeps the earlier noise. Only a family's weights depend on the fit, and so go round again."""
    noise = prepared.noise
    work = prepared.accumulation(training)
    mean = MeanModel(work.features, work.target_shifts, training.source.shape)
    if not isinstance(noise, WorkingNoise):
        return Settled(earlier.noise_state) if earlier else noise.estimate(mean, prepared.noise_features)
    saved = SavedExpansions.of(passes, None if passes.spec.per else earlier)
    sample = prepared.sample
    if earlier and (noise.family.free_shapes or passes.spec.per):
        sample = _sample_of(training, saved, noise)
    return (GroupRounds if passes.spec.per else IrlsRounds).first(passes.spec, mean, sample, saved)


def _sample_of(training: TrainingRows, saved: SavedExpansions, noise: WorkingNoise) -> Block | None:
    """Some of the rows that an update reads, on which to estimate the shapes."""
    if not saved.fresh:
        return None
    rows = replace(training.rows, partitions=saved.fresh)
    surveyor = Surveyor(rows.pipeline, Finder(()), Limits.here())
    try:
        found = preparation.sampling_survey(rows, surveyor, noise.sample_rows, None)
    except NoRowsError:  # they are all held out
        return None
    return Block.joined(found.samples) if found.samples else None
