"""The rounds of iteratively reweighted least squares (IRLS) that fit a family other than the normal.

Each round expands the log likelihood about the latest weights, sums that in an ordinary pass, and solves it under
the job's prior, whose precisions are chosen anew (as mgcv's `bam` does). The round in which the rows' η has
all but stopped moving is the last, and its solution is the Laplace approximation to the posterior.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from blr_dask.arrays.block import Block, Floats
from blr_dask.errors import BlrError, listing
from blr_dask.families.base import Family, Shapes
from blr_dask.families.shapes import FittedRows, estimated_shapes
from blr_dask.features.base import State
from blr_dask.features.map import FeatureMap
from blr_dask.fitting.expansions import SavedExpansions
from blr_dask.model_spec import ModelSpec
from blr_dask.noise.base import MeanFit, MeanModel, NoiseEstimate, Settled, Whitener
from blr_dask.noise.working import FitSums, IrlsStep, StepSums, WorkingNoise, WorkingWhitener
from blr_dask.prediction.scoring import tiles
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.predictor import Predictor
from blr_dask.solvers.priors import Evidence
from blr_dask.storage.packing import digest

log = logging.getLogger("blr_dask")
MOST_ROUNDS = 100
_SAMPLE_ROUNDS = 8
_PATIENCE = 15  # rounds, after which a step that goes on is taken to be there to stay
_NIGHTLY_CHANGE = 4.0  # the factor by which one night's rows may put a shape higher or lower


@dataclass(frozen=True)
class IrlsRounds(NoiseEstimate):
    """A family's fit on its way to the mode.

    `shapes` are estimated on the `sample`. Where `is_large` says that the table has many more rows, the first
    rounds see only that sample. In an update, `saved` has the partitions that are not read again.
    """

    spec: ModelSpec
    mean: MeanModel
    sample: Block | None
    saved: SavedExpansions
    shapes: Sequence[Shapes]
    rates: Sequence[float] = ()
    steps: Sequence[IrlsStep] = ()
    latest: Sequence[Floats] = ()  # the last fit's weights
    is_large: bool = False
    is_on_sample: bool = False
    finds_mode: bool = False
    share: float = 1.0
    # Whether every row took the step before the last in full, so that the walk can start there.
    was_in_full: bool = False
    rounds: int = 0

    @classmethod
    def first(cls, spec: ModelSpec, mean: MeanModel, sample: Block | None, saved: SavedExpansions) -> Self:
        """The first round. An update starts from the earlier model, and a fit from each row's own target."""
        noise = _noise(spec)
        finds_mode = noise.family.has_safer_weights
        if earlier := saved.earlier:
            steps = [IrlsStep(_predictors(earlier.posteriors, 0), features=earlier.features)]
            shapes = earlier.noise_state["shapes"]
            return cls(spec, mean, sample, saved, shapes, steps=steps, finds_mode=finds_mode)
        if not (sample and sample.rows):
            raise BlrError(f"Too few rows are left to fit `family: {noise.family.name}`. Keep more rows.")
        exposure = noise.exposures(sample).sum()
        is_large = not spec.per and 2 * saved.rows > 3 * sample.rows > 30 * mean.features.size
        return cls(
            spec,
            mean,
            sample,
            saved,
            shapes=[{}] * len(spec.target),
            rates=[float(sample.numbers[name].sum() / exposure) or 0.5 / exposure for name in spec.target],
            is_large=is_large,
            is_on_sample=is_large,
            finds_mode=finds_mode,
        )

    @property
    def state(self) -> None:
        return None

    @property
    def on_sample(self) -> bool:
        return self.is_on_sample

    @property
    def measures(self) -> bool:
        return False

    @property
    def may_be_last(self) -> bool:
        return not self.is_large or (not self.is_on_sample and len(self.steps) > 1)

    @property
    def _families(self) -> list[Family]:
        return [self.spec.likelihood.having(each) for each in self.shapes]

    @property
    def _stamp(self) -> str:
        return digest([self.latest, self.shapes, self.rounds, self.finds_mode, self.saved.night])

    def weighting(self) -> tuple[Whitener, float | None]:
        noise = _noise(self.spec)
        whitener = WorkingWhitener(
            noise=noise,
            families=self._families,
            shifts=self.mean.target_shifts.tolist(),
            typical=self.rates,
            steps=self.steps,
            finds_mode=self.finds_mode,
            stamp=self._stamp,
            kept=self.saved.kept,
        )
        is_least_squares = self.finds_mode and not self.steps  # which knows no scale yet
        return whitener, None if is_least_squares else noise.known_variance

    def given(self, fit: MeanFit) -> NoiseEstimate:
        """The next round, or the end."""
        steps = []
        if len(self.steps) > 1:
            names = [f"step {target} {self._stamp}" for target in range(len(self.shapes))]
            steps = [StepSums(*fit.totals.get(name, ())) for name in names]
        has_settled = bool(steps) and all(map(self._is_small, steps, fit.posteriors))
        if self.is_on_sample:
            following = self._following(fit, steps)
            if has_settled or self.rounds + 1 == _SAMPLE_ROUNDS:
                return replace(following, is_on_sample=False, steps=following.steps[-1:], share=1.0, rounds=0)
            return following
        if steps:
            self._refuse_constant(fit)
        if steps and self.spec.likelihood.has_safer_weights and not self.finds_mode:
            has_settled = True  # this round has summed the information at the mode
        if not has_settled:
            self._refuse_endless(fit.posteriors, steps)
            return self._following(fit, steps)
        if self.finds_mode:
            return replace(self._following(fit, steps), finds_mode=False)
        saved = self.saved.moved_to(self.mean.features, fit.posteriors)
        if saved.are_outdated:
            log.info(
                "Reading every row again, since the weights have moved too far for the saved statistics to "
                "hold."
            )
            return replace(self._following(fit, steps), saved=saved.emptied())
        return Settled(self._state(fit, saved))

    def _is_small(self, step: StepSums, posterior: Posterior) -> bool:
        """Whether an expansion that has moved by only this step is as good as one at the mode.

        The solution has taken one more step since, which leaves far less. Users of a prior that has no search
        compare digits with other programs. The precisions of one that has may never quite come to rest.
        """
        size = np.sqrt(step.squares / step.weight)
        if self.is_on_sample:
            return bool(size <= 0.2)
        if not isinstance(self.spec.prior, Evidence):
            return not step.far and size <= (1e-3 if self.is_large else 1e-6)
        deviations = (
            0.1 if self.rounds < _PATIENCE else max(1, 0.1 * np.sqrt(posterior.figures["effective_dof"]))
        )
        if step.squares <= deviations**2 * posterior.noise_variance:
            return True
        # Two of Newton's steps leave the fourth power, which must be small beside the deviation of the mean level.
        tolerance = (
            min(0.1, 0.7 * (posterior.noise_variance / step.weight) ** (1 / 8)) if self.is_large else 0.01
        )
        return not step.far and size <= tolerance

    def _following(self, fit: MeanFit, steps: Sequence[StepSums]) -> "IrlsRounds":
        """With a step towards the fit. Steps are halved once one has undone half of the step before."""
        overshoots = any(each.product_with_earlier < -0.5 * each.earlier_squares for each in steps)
        share = max(self.share / 2, 0.25) if overshoots else self.share
        step = IrlsStep(_predictors(fit.posteriors, len(self.shapes)), share)
        walked = self.steps[-2:] if self.was_in_full else self.steps
        is_fit = self.saved.earlier is None and (self.is_on_sample or not self.is_large or self.rounds == 0)
        return replace(
            self,
            steps=[*walked, step],
            was_in_full=self.share == 1 and not any(each.far for each in steps),
            latest=[each.mean for each in fit.posteriors],
            shapes=self._shapes_at(fit.posteriors) if is_fit else self.shapes,
            share=share,
            rounds=self.rounds + 1,
        )

    def _shapes_at(self, posteriors: Sequence[Posterior]) -> list[Shapes]:
        if not (self.sample and self.spec.likelihood.free_shapes):
            return list(self.shapes)
        rows = self.sample.rows if self.is_on_sample else self.saved.rows
        leverages = [each.figures["effective_dof"] / rows for each in posteriors]
        return self.shapes_of(linear_predictors(self.mean.features, posteriors, self.sample), leverages)

    def shapes_of(self, linear: Floats, leverages: Sequence[float]) -> list[Shapes]:
        """Each target's shapes, from its η on the sample. Only the evidence prior allows for the mean leverage."""
        assert self.sample
        noise = _noise(self.spec)
        shapes = []
        for target, name in enumerate(self.spec.target):
            is_fitted = ~np.isnan(linear[target])
            rows = self.sample.where(is_fitted)
            fitted = FittedRows(
                rows.numbers[name], linear[target, is_fitted], noise.exposures(rows), noise.weights(rows)
            )
            leverage = min(leverages[target], 0.9) if isinstance(self.spec.prior, Evidence) else 0.0
            shapes.append(estimated_shapes(noise.family, fitted, leverage, self.shapes[target]))
        return shapes

    def _updated_shapes(self, posteriors: Sequence[Posterior]) -> list[Shapes]:
        """The earlier shapes, moved towards those of tonight's rows by the share of all rows that is new."""
        updated = []
        for earlier, tonight in zip(self.shapes, self._shapes_at(posteriors), strict=True):
            ratios = {name: tonight[name] / earlier[name] for name in earlier}
            changes = {
                name: np.clip(each, 1 / _NIGHTLY_CHANGE, _NIGHTLY_CHANGE) for name, each in ratios.items()
            }
            updated.append(
                {name: float(earlier[name] * changes[name] ** self.saved.new_share) for name in earlier}
            )
        return updated

    def _state(self, fit: MeanFit, saved: SavedExpansions) -> State:
        sums = [FitSums(*fit.totals[f"fit {target}"]) for target in range(len(self.shapes))]
        return {
            "shapes": self._updated_shapes(fit.posteriors) if saved.earlier else list(self.shapes),
            "expansions": saved.listed(self.weighting()[0]),
            "night": saved.night,
            "information": [float(each.information) for each in sums],
            "target_figures": list(map(_figures, sums, fit.posteriors)),
        }

    def _refuse_constant(self, fit: MeanFit) -> None:
        """Refuse a target that has one outcome, at an end of its range, which no finite η gives."""
        family = self.spec.likelihood
        for target, name in enumerate(self.spec.target if family.link != "identity" else ()):
            sums = FitSums(*fit.totals[f"fit {target}"])
            if sums.target == 0 or (family.link == "logit" and sums.target == sums.exposure):
                raise BlrError(
                    f"The target {name!r} is {'at its most' if sums.target else 0} in every row, so `family: "
                    f"{family.name}` has nothing to fit. Check the target, `where` and `holdout`."
                )

    def _refuse_endless(self, posteriors: Sequence[Posterior], steps: Sequence[StepSums]) -> None:
        """Refuse rounds that have no end. Separated rows go on moving, while their information vanishes."""
        if self.rounds < _PATIENCE:
            return
        for target, step in enumerate(steps):
            is_separated = step.far and step.squares < 1e-4 * posteriors[target].noise_variance
            if not is_separated and (self.rounds < MOST_ROUNDS or self._is_small(step, posteriors[target])):
                continue
            name = self.spec.target[target]
            moving = _moving(self.mean.features, posteriors[target].mean - self.latest[target])
            if is_separated:
                raise BlrError(
                    f"The target {name!r} is separated: {moving} can fit {step.far:,.0f} rows perfectly, so "
                    "its weights would grow without limit. Use the `evidence` prior or a `normal` one, or "
                    "leave out that term."
                )
            raise BlrError(
                f"The fit of {name!r} had not converged after {MOST_ROUNDS} rounds of IRLS. The weights of {moving} "
                f"still move. Check that `family: {self.spec.likelihood.name}` suits the target, or simplify that term."
            )


def _noise(spec: ModelSpec) -> WorkingNoise:
    noise = spec.working_noise
    assert isinstance(noise, WorkingNoise)
    return noise


def _predictors(posteriors: Sequence[Posterior], further: int) -> list[Predictor]:
    return [Predictor(each.without_covariance(), False, further) for each in posteriors]


def linear_predictors(features: FeatureMap, posteriors: Sequence[Posterior], block: Block) -> Floats:
    """Each target's η at rows that were fitted: (targets, rows)."""
    predictors = _predictors(posteriors, 0)
    linear = np.empty((len(posteriors), block.rows))
    for rows, tile in tiles(features, features.encoded(block)):
        linear[:, rows] = [each.mean(tile) for each in predictors]
    return linear


def _moving(features: FeatureMap, change: Floats) -> str:
    """The features whose weights have changed most, for a message."""
    sizes = np.abs(change)
    if features.intercept and features.size > 1:
        sizes[0] = 0
    order = np.argsort(-sizes, kind="stable")
    return listing([features.names[each] for each in order if sizes[each] >= 0.5 * sizes.max()], most=5)


def _figures(sums: FitSums, posterior: Posterior) -> dict[str, float | None]:
    """The summary's figures, in place of those that the solver gave for the working response."""
    scatter = sums.target_squares - sums.target**2 / sums.weight
    return {
        "deviance": float(max(sums.deviance + posterior.figures["noise_variance_ml"] * sums.rows, 0.0)),
        "r_squared": float(1 - sums.error_squares / scatter) if scatter > 0 else None,
        "variance_is_approximate": True,
        "log_likelihood": None,
        "log_evidence": None,
    }
