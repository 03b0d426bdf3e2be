"""How `auto` chooses the family, the transform and learned noise, and the scale on which it then searches.

Small searches on a part of the sample give each candidate its terms. The candidates are fitted there, and scored
on the rest by their log predictive density. One replaces a simpler one only on clear evidence, and never if its
mean predicts worse than the normal's does.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import pdtrc

from blr_dask import auto
from blr_dask.arrays.block import Block, Floats
from blr_dask.errors import BlrError
from blr_dask.execution.row_sets import RowSet
from blr_dask.families import Binomial, Family, Gamma, NegativeBinomial, Poisson, StudentT, Tweedie
from blr_dask.families.distribution import Predictive
from blr_dask.features import Auto
from blr_dask.features.base import Term
from blr_dask.fitting.sample_fit import SampleFit
from blr_dask.model_spec import ModelSpec
from blr_dask.model_spec.pairings import drift_obstacle
from blr_dask.noise import LearnedNoise
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline

_QUICK = {"max_features": 300, "max_order": 2}
_QUICK_EFFORT = 0.1
_BOUNDED = (Poisson(), Binomial(), NegativeBinomial(), Gamma(), Tweedie())  # the simplest first
_LEAD = "Auto chose `"
_FEWEST_ROWS = 150
_MISSING_ROWS = 2.0  # so many expected beyond a bound, and none there, show that the bound is real
_LARGE_COUNT = 100
_MOST_FITTED = 16_384
_MOST_SCORED = 32_768
_MANY_ZEROS = 0.05  # a share of the rows, which a normal cannot describe
_LARGEST_GAIN = 10.0  # nats; one row cannot decide the choice
_LEAST_GAIN = 0.1  # nats a row, that are worth a slower fit of another shape
_LEAST_GAIN_FOR_COUNTS = 0.005  # whose families give bounds that they can take
_LEAST_GAIN_IN_A_FORECAST = 0.25  # for the shape of the noise, which is mixed here with the level's moves


@dataclass(frozen=True)
class FamilyChoice:
    """The job's `keys` as chosen, and a sentence on why. If the terms are to be searched on another scale than the
    targets' own, it has the sample's `responses` on that scale, and their `weights`. Under a family those
    are the working response of `fit`.
    """

    keys: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    responses: Mapping[str, Floats] | None = None
    weights: Floats | None = None
    fit: SampleFit | None = None


@dataclass(frozen=True)
class _FamilyTrial:
    """A candidate's `keys` and `fit`, and its `log_scores` and `errors` (targets, rows) on rows that it did not fit."""

    keys: Mapping[str, Any]
    fit: SampleFit
    log_scores: Floats
    errors: Floats

    @property
    def label(self) -> str:
        ((key, value),) = self.keys.items()
        return f"{key}: {value if key == 'transform' else value.written()['kind']}"

    def gains(self, other: "_FamilyTrial") -> Floats:
        return np.clip(self.log_scores - other.log_scores, -_LARGEST_GAIN, _LARGEST_GAIN)

    def beats(self, other: "_FamilyTrial", least: float, standard_errors: float) -> bool:
        """Whether its log score is higher for every target: by at least so much a row, and by so many errors."""
        gain, error = _mean_and_error(self.gains(other))
        return bool((gain > np.maximum(least, standard_errors * error)).all())

    def keeps_the_mean(self, normal: "_FamilyTrial", has_zeros: bool) -> bool:
        """Whether its squared errors are no larger than the normal's, as far as these rows can tell.

        Where there are many zeros the normal is plainly wrong, so it must show that its mean is better.
        """
        excess, error = _mean_and_error(self.errors**2 - normal.errors**2)
        usual = np.mean(normal.errors**2, axis=1)
        allowed = 2 * error if has_zeros else np.minimum(error, 0.05 * usual)
        bias, bias_error = _mean_and_error(self.errors)
        is_off_centre = (
            isinstance(self.keys.get("family"), StudentT) and (np.abs(bias) > 2.5 * bias_error).any()
        )
        return bool((excess <= np.maximum(allowed, 0.005 * usual)).all() and not is_off_centre)


def _mean_and_error(values: Floats) -> tuple[Floats, Floats]:
    """Each target's mean, and its standard error."""
    return values.mean(axis=1), values.std(axis=1) / np.sqrt(values.shape[1])


@dataclass(frozen=True)
class FamilySearch:
    """The choice for a `spec` that has its written terms alone, and an `auto` `term` over some `inputs`.

    The job's `open_keys` are those of `family`, `transform` and `noise` that may be chosen.
    """

    spec: ModelSpec
    open_keys: Collection[str]
    sample: Block
    term: Auto
    inputs: auto.Inputs

    def chosen(self, rows: RowSet) -> FamilyChoice:
        """The best of the choices that are open, and that suit all these rows."""
        families = self._possible(rows) if "family" in self.open_keys else []
        if Binomial() in families and not self.spec.exposure:
            return self._on_scale_of(
                {"family": Binomial()}, f"{_LEAD}family: binomial`, since the target is a yes or no."
            )
        varies = all(np.ptp(each) for each in self._targets(self.sample))
        can_try = families if self.spec.exposure else self.spec.suits_trials
        if not (self.open_keys and varies and can_try):
            return self._on_scale_of({})
        if self.sample.rows < _FEWEST_ROWS:
            return self._by_values(families)
        first, *others = self._trials(families)
        best = first
        for trial in others:
            is_sound = bool(first.keys) or trial.keeps_the_mean(first, self._has_zeros)
            if is_sound and trial.beats(best, self._least_gain(trial), self._least_proof(trial, best)):
                best = trial
        if not best.keys or self._is_left_to_drift(best):
            return FamilyChoice()
        scored = f"{self._scored.rows:,} rows that it did not fit"
        reason = f"no other family clearly beat it on {scored}"
        if not first.keys:
            gain = best.gains(first).mean()
            reason = f"its log score on {scored} beat that of constant normal noise by {gain:.2f} a row"
        notes = (f"{_LEAD}{best.label}`, since {reason}.",)
        if transform := best.keys.get("transform") and best.fit.spec.target_transform:
            logs = transform.applied(self.sample).numbers
            return FamilyChoice(best.keys, notes, {name: logs[name] for name in self.spec.target})
        if best.fit.spec.is_normal:
            return FamilyChoice(best.keys, notes)
        return FamilyChoice(best.keys, notes, *best.fit.working_response(self.sample), best.fit)

    def _by_values(self, families: Sequence[Family]) -> FamilyChoice:
        """For too few rows to score a trial: a family with a shape for the spread, if the normal plainly fails."""
        family = next((each for each in families if not isinstance(each, Poisson | Binomial)), None)
        if Binomial() in families and self._poisson_exceeds_exposure():
            family = Binomial()
        if not (family and (self.spec.exposure or self._normal_goes_below_zero())):
            return self._on_scale_of({})
        note = (
            f"{_LEAD}family: {family.name}` by the target's values, since the rows are too few for a trial."
        )
        return self._on_scale_of({"family": family}, note)

    def _poisson_exceeds_exposure(self) -> bool:
        """Whether a Poisson at each target's overall rate expects several counts above their exposure."""
        assert self.spec.exposure
        trials = self.sample.numbers[self.spec.exposure]
        rates = (each.sum() / trials.sum() for each in self._targets(self.sample))
        return all(pdtrc(trials, rate * trials).sum() >= _MISSING_ROWS for rate in rates)

    def _normal_goes_below_zero(self) -> bool:
        """Whether a normal model of the sample expects several negative values of every target."""
        rows = self.sample
        responses = {name: rows.numbers[name] for name in self.spec.target}
        fit = SampleFit.of(self._with({}, self._search(rows, responses, np.ones(rows.rows)).terms), rows)
        distributions = (fit.predictive(target, rows).distribution for target in range(len(responses)))
        return all(np.sum(1 - each.above(np.zeros(rows.rows))) >= _MISSING_ROWS for each in distributions)

    def _on_scale_of(self, keys: Mapping[str, Any], *notes: str) -> FamilyChoice:
        """The choice of these keys. Under a family it has the working response of a small model."""
        spec = self.spec.model_copy(update=keys)
        if spec.is_normal:
            return FamilyChoice(keys, notes)
        rows = self.sample[np.sort(self._order[:_MOST_FITTED])]
        try:
            fit = SampleFit.of(spec.model_copy(update={"features": ()}), rows)
            fit = SampleFit.of(self._with(keys, self._search(rows, *fit.working_response(rows)).terms), rows)
        except BlrError:
            # These rows may have no success. The fit of all rows will say if it has none either.
            return FamilyChoice(keys, notes)
        return FamilyChoice(keys, notes, *fit.working_response(self.sample), fit)

    @property
    def _is_forecast(self) -> bool:
        return bool(self.spec.held and self.spec.held.time)

    def _least_gain(self, trial: _FamilyTrial) -> float:
        if isinstance(trial.keys.get("family"), Poisson | Binomial | NegativeBinomial) and not self._is_large:
            return _LEAST_GAIN_FOR_COUNTS
        return _LEAST_GAIN_IN_A_FORECAST if self._is_forecast and not trial.fit.spec.scale else _LEAST_GAIN

    def _least_proof(self, trial: _FamilyTrial, best: _FamilyTrial) -> float:
        """In standard errors. A few large values make those wide, just where the simpler model fails.

        So none are asked where a choice by chance does no harm: the normal puts rows below a bound that many
        reach, and the negative binomial includes the Poisson.
        """
        is_nested = (trial.keys.get("family"), best.keys.get("family")) == (NegativeBinomial(), Poisson())
        leaves_normal = not best.keys and self._has_zeros and trial.fit.spec.likelihood.link == "log"
        return 0.0 if is_nested or leaves_normal else 2.5

    def _is_left_to_drift(self, best: _FamilyTrial) -> bool:
        """Whether it takes the log of large, positive values in a forecast, which only errors ahead can judge."""
        is_count = isinstance(best.keys.get("family"), Poisson | NegativeBinomial)
        takes_log = (
            "transform" in best.keys
            or isinstance(best.keys.get("family"), Gamma)
            or (is_count and self._is_large)
        )
        return takes_log and self._is_forecast and not (self.spec.exposure or drift_obstacle(self.spec))

    @property
    def _written(self) -> tuple[Term, ...]:
        return tuple(each for each in self.spec.features if each not in self.spec.drifts)

    def _search(
        self, rows: Block, responses: Mapping[str, Floats], weights: Floats, noise: Auto | None = None
    ) -> auto.Choice:
        """The terms of a small model of these rows."""
        limits = {key: min(most, getattr(self.term, key)) for key, most in _QUICK.items()}
        return auto.choose(
            self.term.model_copy(update=limits),
            rows,
            responses,
            inputs=self.inputs,
            rows=rows.rows,
            weights=weights,
            written=self._written,
            noise=noise,
            noise_inputs=self.inputs,
            effort=_QUICK_EFFORT,
        )

    def _targets(self, rows: Block) -> list[Floats]:
        return [rows.numbers[name] for name in self.spec.target]

    @cached_property
    def _order(self) -> Any:
        """The sample's rows in a seeded order. The wildest come first, since they harm only a fit that has them."""
        order = np.random.default_rng(0).permutation(self.sample.rows)
        wildest = [np.argmax(np.abs(each - np.median(each))) for each in self._targets(self.sample)]
        return order[np.argsort(~np.isin(order, wildest), kind="stable")]

    @cached_property
    def _fitted(self) -> Block:
        return self.sample[np.sort(self._order[: min(2 * self.sample.rows // 3, _MOST_FITTED)])]

    @cached_property
    def _scored(self) -> Block:
        return self.sample[np.sort(self._order[self._fitted.rows :][:_MOST_SCORED])]

    @cached_property
    def _has_zeros(self) -> bool:
        return all(np.mean(each == 0) >= _MANY_ZEROS for each in self._targets(self.sample))

    @cached_property
    def _is_large(self) -> bool:
        return all(each.min() > 0 and np.median(each) > _LARGE_COUNT for each in self._targets(self.sample))

    def _possible(self, rows: RowSet) -> list[Family]:
        """The families of bounded targets that no row rules out. The rows are read only if the sample leaves some."""
        families = list(_BOUNDED) if self.spec.exposure or self.spec.suits_trials else [Binomial()]
        is_ruled_out = _ruled_out(families, self.spec, self.sample)
        is_ruled_out |= not all(np.ptp(each) for each in self._targets(self.sample))
        if not is_ruled_out.all():
            work = partial(_ruled_out_in, families, self.spec, rows.pipeline)
            is_ruled_out |= rows.reduced("Checking the targets", work, np.logical_or)
        families = [each for each, is_out in zip(families, is_ruled_out, strict=True) if not is_out]
        if self._is_large:  # such whole numbers are more likely to be amounts than counts
            families.sort(key=lambda each: not isinstance(each, Gamma))
        has_gamma = any(isinstance(each, Gamma) for each in families)
        return [each for each in families if not (has_gamma and isinstance(each, Tweedie))]

    def _trials(self, families: Sequence[Family]) -> Iterator[_FamilyTrial]:
        """Each candidate's trial, the simplest first. One that cannot be fitted is left out."""
        spec = self.spec
        rows = self._fitted
        ones = np.ones(rows.rows)
        exposure = rows.numbers[spec.exposure] if spec.exposure else ones
        responses = {name: _tamed(rows.numbers[name] / exposure) for name in spec.target}
        plain = self._search(rows, responses, exposure, Auto() if "noise" in self.open_keys else None)
        candidates: list[tuple[Mapping[str, Any], tuple[Term, ...]]] = []
        if families:
            pilot = SampleFit.of(self._with({"family": families[-1]}, plain.terms), rows)
            terms = self._search(rows, *pilot.working_response(rows)).terms
            candidates += [({"family": each}, terms) for each in families]
            if "transform" in self.open_keys and any(isinstance(each, Gamma) for each in families):
                candidates.append(({"transform": "log"}, terms))
        if not spec.exposure:
            yield self._trial({}, plain.terms)
        if not (spec.exposure or (families and self._has_zeros)):  # those below would go under zero
            if plain.noise_terms:
                candidates.append(({"noise": LearnedNoise(features=plain.noise_terms)}, plain.terms))
            if "family" in self.open_keys:
                candidates.append(({"family": StudentT()}, plain.terms))
        for keys, own in candidates:
            with suppress(*(() if spec.exposure else (BlrError,))):
                yield self._trial(keys, own)

    def _with(self, keys: Mapping[str, Any], terms: tuple[Term, ...]) -> ModelSpec:
        """The spec of a candidate. The sample's targets have had any transform of the job's already."""
        return self.spec.model_copy(update={"transform": None, **keys, "features": self._written + terms})

    @np.errstate(all="ignore")
    def _trial(self, keys: Mapping[str, Any], terms: tuple[Term, ...]) -> _FamilyTrial:
        fit = SampleFit.of(self._with(keys, terms), self._fitted)
        observed = self._targets(self._scored)
        predictives = [fit.predictive(target, self._scored) for target in range(len(observed))]
        log_scores = np.array([*map(_log_scores, predictives, observed)])
        errors = np.array([each.mean for each in predictives]) - observed
        keys = {"noise": LearnedNoise(features=(Auto(),))} if "noise" in keys else keys
        return _FamilyTrial(keys, fit, log_scores, errors)


def reasons_among(notes: Sequence[str]) -> tuple[str, ...]:
    """The sentence, among a model's notes, that says why `auto` chose its family, transform or noise."""
    return tuple(each for each in notes if each.startswith(_LEAD))


def _tamed(values: Floats) -> Floats:
    """With any wild values pulled in, so that they cannot hide the terms from a search."""
    low, high = np.quantile(values, [0.01, 0.99])
    return np.clip(values, low - 3 * (high - low), high + 3 * (high - low)) if high > low else values


def _log_scores(predictive: Predictive, observed: Floats) -> Floats:
    """Each row's log predictive density, or its log chance where values have one, so that families can be compared.

    A whole number stands for all that rounds to it. Zero also stands for all below it, if no value is lower.
    """
    distribution = predictive.distribution
    reach = 0.5 if (observed == np.round(observed)).all() else 0.0
    is_floor = (observed == 0) & (observed.min() == 0)
    chance = np.zeros(len(observed))
    if reach or is_floor.any():
        chance = np.where(is_floor, 1.0, distribution.above(observed - reach)) - distribution.above(
            observed + reach
        )
    scores = np.where(chance > 1e-10, np.log(chance), distribution.log_density(observed))
    return np.nan_to_num(scores, nan=-1e300, neginf=-1e300)


def _ruled_out(families: Sequence[Family], spec: ModelSpec, rows: Block) -> Any:
    exposure = rows.numbers[spec.exposure] if spec.exposure else np.ones(rows.rows)
    return np.array(
        [
            any(
                faulty.any()
                for name in spec.target
                for faulty, _ in family.faults(rows.numbers[name], exposure)
            )
            for family in families
        ]
    )


def _ruled_out_in(
    families: Sequence[Family], spec: ModelSpec, pipeline: RowPipeline, part: PartitionInput
) -> Any:
    """Which families some row of a partition rules out."""
    found = np.zeros(len(families), bool)
    for block in pipeline.kept(part, RowCounts()):
        found |= _ruled_out(families, spec, block)
    return found
