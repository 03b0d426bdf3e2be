"""The fit loop: from a set of rows to the posterior. Every pass and every solve starts in this file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from blr_dask.arrays.block import Block
from blr_dask.errors import BlrError, NoRowsError
from blr_dask.execution.memory import Limits
from blr_dask.features.base import State
from blr_dask.fitted import Fitted, Placement
from blr_dask.fitting import mean_correction, preparation, staleness
from blr_dask.fitting.accumulate import UNWHITENED
from blr_dask.fitting.expansions import SavedExpansions
from blr_dask.fitting.groups.irls import GroupRounds
from blr_dask.fitting.groups.layout import shape_of
from blr_dask.fitting.irls import IrlsRounds
from blr_dask.fitting.passes import Pass, Passes
from blr_dask.fitting.preparation import Prepared
from blr_dask.fitting.solver import Solution
from blr_dask.fitting.survey import Finder, Surveyor
from blr_dask.fitting.training_rows import TrainingRows
from blr_dask.noise.base import MeanFit, MeanModel, NoiseEstimate, Settled
from blr_dask.noise.working import WorkingNoise
from blr_dask.per import GroupModels
from blr_dask.rows.counts import RowCounts
from blr_dask.solvers.posterior import Posterior
from blr_dask.storage.cache import StatisticsCache


@dataclass(frozen=True)
class Fit:
    """A fit's model, and how many source rows its last pass read. If nothing was new, it is the earlier model."""

    fitted: Fitted
    rows_read: int


def fit_rows(training: TrainingRows, cache: StatisticsCache | None, earlier: Fitted | None) -> Fit:
    """Survey, estimate the noise, accumulate and solve. An update keeps the `earlier` knots and noise."""
    prepared = prepare(training, cache, earlier)
    if not earlier:
        training = prepared.partitioned(training)
    prepared.checked(training)
    passes = prepared.passes(training, cache)
    noise = prepared.noise
    noise_state, last = reweighted(training, prepared, passes, earlier)
    done, solution = last or passes.fit(noise.whitener(noise_state), noise.known_variance, noise.whitens)
    fitted = assembled(training, prepared, noise_state, done, solution, passes.qr_reason)
    inventory = replace(fitted.inventory, generation=cache.generation if cache else None)
    return with_mean_correction(Fit(replace(fitted, inventory=inventory), done.rows_read), training, earlier)


def prepare(training: TrainingRows, cache: StatisticsCache | None, earlier: Fitted | None) -> Prepared:
    """The features, placed on the rows or taken from the earlier fit, and under `per` the groups."""
    spec = training.source.spec
    prepared = preparation.carried_over(earlier, spec) if earlier else preparation.place(training, cache)
    if spec.per:
        from blr_dask.fitting.groups.preparation import by_group  # which loads the compiler

        prepared = by_group(prepared, training, cache)
    return preparation.extend(prepared, training, earlier.noise_state, cache) if earlier else prepared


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
        measures = estimate.measures
        if weighting := estimate.weighting():
            last = done, solution = passes.fit(*weighting, also_sum_unwhitened=not measures)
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
    mean = MeanModel(work.features, work.target_shifts, shape_of(training.source.table))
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


def with_mean_correction(done: Fit, training: TrainingRows, earlier: Fitted | None) -> Fit:
    """With any correction that its mean needs. An update keeps the earlier one for a while."""
    fitted = done.fitted
    if not mean_correction.applies_to(fitted):
        return done
    if (state := mean_correction.carried_over(earlier, fitted)) is None:
        state, _ = irls(*mean_correction.first_round(fitted, training))
        done = replace(done, rows_read=training.rows.rows)
    return replace(done, fitted=replace(fitted, noise_state={**fitted.noise_state, "mean_correction": state}))


def assembled(
    training: TrainingRows,
    prepared: Prepared,
    noise_state: State,
    done: Pass,
    solution: Solution,
    qr_reason: str | None,
) -> Fitted:
    """The model that a last pass and its solution make, with their warnings."""
    spec = training.source.spec
    table = training.source.table
    counts = done.findings.counts
    warnings = [
        *spec.noise.check(table.sizes),
        *prepared.warnings,
        *_counts_warnings(counts, solution.groups),
    ]
    warnings += [
        *noise_state.get("warnings", ()),
        *solution.warnings,
        *solution.amplification.warnings(spec.solver),
    ]
    for target, posterior in zip(spec.target, solution.posteriors, strict=not spec.per):
        found = posterior.warnings + prepared.noise.doubts(posterior)
        warnings += [each if len(spec.target) == 1 else f"{target}: {each}" for each in found]
    return Fitted(
        spec=spec,
        features=prepared.features,
        noise_state=noise_state,
        centres=prepared.centres,
        statistics=solution.statistics,
        unwhitened=next(iter(done.sums.folds(UNWHITENED)), None),
        posteriors=_with_figures(solution.posteriors, noise_state),
        groups=solution.groups,
        counts=counts,
        split=training.split,
        traits={name: table.traits[name] for name in table.requested},
        dates=tuple(name for name in training.source.request.numbers if table.kinds[name] == "date"),
        inventory=replace(training.inventory(), cache_keys=done.cache_keys),
        placement=Placement(counts.ranges, staleness.noise_levels(solution.posteriors)),
        qr_reason=qr_reason,
        warnings=warnings,
    )


def _with_figures(posteriors: Sequence[Posterior], noise_state: State) -> list[Posterior]:
    """With a family's own figures, where the solver gave those of the working response."""
    figures = noise_state.get("target_figures") or [{}] * len(posteriors)
    pairs = zip(posteriors, figures, strict=True)
    return [replace(posterior, figures={**posterior.figures, **own}) for posterior, own in pairs]


def _counts_warnings(counts: RowCounts, groups: GroupModels | None) -> list[str]:
    """The empty cells of a grid have a warning of their own, so their rows do not count as dropped here."""
    masked = round(groups.masked_share * counts.seen) if groups else 0
    return replace(counts, dropped=max(counts.dropped - masked, 0)).warnings()
