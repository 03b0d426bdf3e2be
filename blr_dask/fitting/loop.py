"""The fit loop: from a set of rows to the posterior. Every pass and every solve starts in this file."""

from dataclasses import dataclass, replace

from blr_dask.errors import BlrError
from blr_dask.features.base import State
from blr_dask.fitted import Fitted, Placement
from blr_dask.fitting import preparation, staleness
from blr_dask.fitting.accumulate import UNWHITENED
from blr_dask.fitting.groups.layout import shape_of
from blr_dask.fitting.passes import Pass, Passes, loss_warnings
from blr_dask.fitting.preparation import Prepared
from blr_dask.fitting.solver import Solution
from blr_dask.fitting.training_rows import TrainingRows
from blr_dask.noise.base import MeanModel
from blr_dask.per import GroupModels
from blr_dask.rows.counts import RowCounts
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
    noise_state = earlier.noise_state if earlier else estimate_noise(training, prepared, passes)
    done, solution = passes.fit(noise.whitener(noise_state), noise.known_variance, noise.whitens)
    fitted = assembled(training, prepared, noise_state, done, solution, passes.qr_reason)
    inventory = replace(fitted.inventory, generation=cache.generation if cache else None)
    return Fit(replace(fitted, inventory=inventory), done.rows_read)


def prepare(training: TrainingRows, cache: StatisticsCache | None, earlier: Fitted | None) -> Prepared:
    """The features, placed on the rows or taken from the earlier fit, and under `per` the groups."""
    spec = training.source.spec
    prepared = preparation.carried_over(earlier, spec) if earlier else preparation.place(training, cache)
    if spec.per:
        from blr_dask.fitting.groups.preparation import by_group  # which loads the compiler

        prepared = by_group(prepared, training, cache)
    return preparation.extend(prepared, training, earlier.noise_state, cache) if earlier else prepared


def estimate_noise(training: TrainingRows, prepared: Prepared, on_all: Passes) -> State:
    """The noise model's state, after the rounds that it needs: none, one for rho, or several for learned noise."""
    spec = training.source.spec
    work = prepared.accumulation(training)
    estimate = prepared.noise.estimate(
        MeanModel(work.features, work.target_shifts, shape_of(training.source.table)), prepared.noise_features
    )
    if estimate.on_sample and not (prepared.sample and prepared.sample.rows):
        raise BlrError(
            "Too few rows are left to learn the noise from. Use constant noise, or keep more rows."
        )
    on_sample = prepared.sample and Passes(spec, work, prepared.sample, qr_reason=prepared.qr_reason)
    while estimate.state is None:
        passes = on_sample if on_sample and estimate.on_sample else on_all
        if weighting := estimate.weighting():
            estimate = estimate.given(passes.fit(*weighting)[1].posteriors)
        estimate = estimate.concluded(passes.measure(estimate))
    return estimate.state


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
    warnings += [*noise_state.get("warnings", ()), *solution.warnings, *loss_warnings(solution.loss)]
    for target, posterior in zip(spec.target, solution.posteriors, strict=not spec.per):
        found = posterior.warnings + spec.noise.doubts(posterior)
        warnings += [each if len(spec.target) == 1 else f"{target}: {each}" for each in found]
    derived, stored = spec.derivation.divided(training.source.request)
    return Fitted(
        spec=spec,
        features=prepared.features,
        noise_state=noise_state,
        centres=prepared.centres,
        statistics=solution.statistics,
        unwhitened=next(iter(done.sums.folds(UNWHITENED)), None),
        posteriors=solution.posteriors,
        groups=solution.groups,
        counts=counts,
        split=training.split,
        traits={
            name: table.traits[name] for name in (*stored.names, *spec.derivation.of(derived.names).inputs)
        },
        dates=tuple(name for name in training.source.request.numbers if table.kinds[name] == "date"),
        inventory=replace(training.inventory(), cache_keys=done.cache_keys),
        placement=Placement(counts.ranges, staleness.noise_levels(solution.posteriors)),
        qr_reason=qr_reason,
        warnings=warnings,
    )


def _counts_warnings(counts: RowCounts, groups: GroupModels | None) -> list[str]:
    """The empty cells of a grid have a warning of their own, so their rows do not count as dropped here."""
    masked = round(groups.masked_share * counts.seen) if groups else 0
    return replace(counts, dropped=max(counts.dropped - masked, 0)).warnings()
