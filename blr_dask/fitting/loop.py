"""The outline of one fit: from a set of rows, through its passes and solves, to the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from blr_dask.features.base import State
from blr_dask.fitted import Fitted, Placement
from blr_dask.fitting import mean_correction, preparation, staleness
from blr_dask.fitting.accumulate import UNWHITENED
from blr_dask.fitting.passes import Pass
from blr_dask.fitting.preparation import Prepared
from blr_dask.fitting.reweighting import irls, reweighted
from blr_dask.fitting.solver import Solution
from blr_dask.fitting.training_rows import TrainingRows
from blr_dask.per import GroupModels
from blr_dask.rows.counts import RowCounts
from blr_dask.solvers.posterior import Posterior
from blr_dask.storage.cache import StatisticsCache


@dataclass(frozen=True)
class Fit:
    """A fit's model, and how many source rows its last pass read. If nothing was new, it is the earlier model."""

    fitted: Fitted
    rows_read: int


def fit_rows(
    training: TrainingRows, cache: StatisticsCache | None, earlier: Fitted | None, start: Fitted | None = None
) -> Fit:
    """Survey, estimate the noise, accumulate and solve. An update keeps the `earlier` knots and noise.

    A `start` is a model of the same terms on a random part of the rows. The fit keeps its noise, and begins at its
    weights and prior variances.
    """
    prepared = prepare(training, cache, earlier)
    if not earlier:
        training = prepared.partitioned(training)
    prepared.checked(training)
    passes = prepared.passes(training, cache)
    passes.starts = start.posteriors if start else ()
    noise = prepared.noise
    noise_state, last = reweighted(training, prepared, passes, earlier or start)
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
