"""The drift that `auto` chooses for a table with a clock: its series, its step, and whether to take the target's log.

Each candidate is fitted to the sample beside a few quickly chosen terms. The evidence would judge them one step
ahead, so they are compared by their errors up to the horizon, from many origins.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from blr_dask import times
from blr_dask.arrays.block import Block, Floats, Integers, Levels
from blr_dask.auto.series import best_series, panel_series, series_candidates
from blr_dask.features import Drift, Product, Spline
from blr_dask.features.base import Survey, Term
from blr_dask.features.map import FeatureMap, cells_of
from blr_dask.features.periods import PeriodGrid
from blr_dask.features.tiler import Tiler, tile_rows
from blr_dask.solvers.drift.origins import histories, origin_times
from blr_dask.solvers.drift.solve import drift_problems, solved
from blr_dask.solvers.priors import Evidence
from blr_dask.statistics.by_cell import CellKernel

_FEWEST_PERIODS = 12
_FEWEST_STEPS_AHEAD = 1  # of a coarser step, in the horizon
_COARSER = 6  # times the step before, at least
_LEAST_GAIN = 2.0  # in log evidence, over a level that stays still
_LONGEST_SPELL = 500  # rows, over which the residuals' autocorrelations are summed
_ROWS_OF_A_SPELL = 2.0
_FEWEST_SEARCHED = 1000
_SINGLE_ROWS = 0.95  # cells for each row, at least, in a table of series
_MARGIN = 0.01  # by which the log must lower the loss, and series may raise it

QuickSearch = Callable[[Mapping[str, Floats]], Sequence[Term]]  # from targets to quickly chosen terms


@dataclass(frozen=True)
class TimedSample:
    """Rows with a `time`, of a table that has so many `rows` and is forecast up to `horizon` ahead.

    `clocks` are as in `Survey`, and `weights` are the rows' relative precisions, with a mean of one.
    """

    block: Block
    time: str
    clocks: Mapping[str, tuple[str | None, str | None]]
    rows: int
    weights: Floats
    horizon: float

    @cached_property
    def survey(self) -> Survey:
        """What terms learn from."""
        return replace(Survey.of(self.block), rows=self.rows, clocks=self.clocks)

    def grid(self, step: float | str | None = None) -> PeriodGrid:
        """The periods of a drift with this step."""
        return PeriodGrid(**Drift(columns=(self.time,), step=step).learn(self.survey)["grid"])

    @property
    def times(self) -> Floats:
        """Each row's time."""
        return self.block.numbers[self.time]


@dataclass(frozen=True)
class DriftChoice:
    """The drift `terms`, and the `targets` less those levels, on the log scale if it `takes_log`.

    The search for the other terms takes the sample's `rows` to be independent, so they may be only some of it.
    The `targets` are those of these rows.
    Unless the job `is_forecast`, its new rows may lie among the old, where passing movements help to predict them.
    """

    terms: tuple[Drift, ...]
    targets: Mapping[str, Floats]
    takes_log: bool
    rows: Integers
    is_forecast: bool


class _DriftFit:
    """A rough fit of some terms and drifts to one target on the sample."""

    def __init__(
        self,
        sample: TimedSample,
        others: Sequence[Term],
        drifts: Sequence[Drift],
        target: Floats,
        is_log: bool,
    ) -> None:
        self.sample = sample
        self.drifts = tuple(drifts)
        self.is_log = is_log
        self.target = target
        series = {drift.by for drift in drifts}
        self.others = [term for term in others if term.numbers or term.levels not in series]
        self.values = np.log(target) if is_log else target
        features = self._features([*self.others, *drifts])
        assert features.drift
        self._levels = features.drift.levels
        encoded = features.encoded(sample.block)
        centre = np.array([np.median(self.values)])
        tiler = Tiler(features, 1)
        step = tile_rows(tiler.width)
        kernel = CellKernel(tiler.empty())
        for rows in (np.s_[start : start + step] for start in range(0, encoded.rows, step)):
            kernel.add(
                tiler(encoded[rows], [self.values[rows] - centre]).scaled(np.sqrt(sample.weights[rows]))
            )
        (problem,) = drift_problems(kernel.statistic(encoded.rows, 0.0), len(drifts) > 1, True, None, centre)
        self.posterior = solved(
            problem, Evidence(), features.structure, features.drift.labels, None, is_rough=True
        )
        assert self.posterior.drift and encoded.cells is not None
        self._drift = self.posterior.drift
        self._cells = encoded.cells
        self.levels = self._drift.means(encoded.cells).sum(axis=0)
        weights = np.append(self.posterior.mean, 0.0)
        self.fitted = np.concatenate(
            [tiler(encoded[start : start + step]).times(weights) for start in range(0, encoded.rows, step)]
        )

    def _features(self, terms: Sequence[Term]) -> FeatureMap:
        survey = self.sample.survey
        states = [term.learn(survey) for term in terms]
        survey = replace(survey, cells=cells_of(terms, states, self.sample.block))
        return FeatureMap(terms, states, True, keeps_missing=True).extended(survey)

    def having(self, drifts: Sequence[Drift]) -> "_DriftFit":
        """With other drifts."""
        return _DriftFit(self.sample, self.others, drifts, self.target, self.is_log)

    @property
    def moves(self) -> bool:
        """Whether the levels take up more than a constant would."""
        return sum(each["effective_dof"] for each in self.posterior.figures["drift"].values()) > _LEAST_GAIN

    @property
    def has_one_row_a_cell(self) -> bool:
        """Whether the rows are a table of series, each with one row in a period, but for a few repeats."""
        return len(np.unique(self._cells[:, :2], axis=0)) > _SINGLE_ROWS * len(self._cells)

    @property
    def residuals(self) -> Floats:
        """What the terms and the levels leave."""
        return self.values - self.fitted - self.levels

    def without_levels(self) -> Floats:
        """The target less the levels. A level takes up part of its own rows' errors, which they get back here.

        That makes them about the leave-one-out errors, in which a missing term shows at its true size.
        """
        left = np.mean(self.sample.weights * self.residuals**2)
        return self.fitted + self.residuals * max(
            self.posterior.noise_variance / max(float(left), 1e-300), 1.0
        )

    def independent_rows(self) -> Integers:
        """A seeded share of the rows, small enough that a spell of luck within a period seldom has many of them."""
        order = np.lexsort((self.sample.times, self._cells[:, 0]))
        residuals = (self.residuals * np.sqrt(self.sample.weights))[order]
        products = np.fft.irfft(np.abs(np.fft.rfft(residuals, 2 * len(order))) ** 2)[
            : min(len(order), _LONGEST_SPELL)
        ]
        spell = 2 * products[np.minimum.accumulate(products) > 0].sum() / max(products[0], 1e-300) - 1
        count = max(int(len(order) * _ROWS_OF_A_SPELL / max(spell, _ROWS_OF_A_SPELL)), _FEWEST_SEARCHED)
        return np.sort(np.random.default_rng(0).permutation(len(order))[:count])

    def head_start(self, common: "_DriftFit") -> float:
        """By how much its loss may pass that of the fit with no series, and it still be the better one.

        That fit's factor has learned each series' mean from all the rows, those after the origins too.
        """
        if self is common:
            return 0.0
        has_lost_a_factor = len(self.others) < len(common.others)
        return _MARGIN + has_lost_a_factor * 3 * len(self._drift.table.series) / len(self.values)

    def loss(self, origins: Floats) -> float:
        """The log score of the forecasts from these origins, at its best scale, plus the log of their RMSE."""
        sample = self.sample
        table = self._drift.table
        places = [
            table.places(self._cells),
            *([table.knots.places(self._cells[:, 2])] if table.knots else []),
        ]
        pasts = histories(self._drift)
        rows = []
        means = []
        variances = []
        for origin in origins:
            ahead = np.flatnonzero((sample.times > origin) & (sample.times <= origin + sample.horizon))
            rows.append(ahead)
            means.append(self.fitted[ahead])
            variances.append(1 / sample.weights[ahead])
            for level, past, at in zip(self._levels, pasts, places, strict=True):
                forecast = past.forecast(level.grid.periods(np.array([origin]))[0])
                means[-1] += forecast.means[at[ahead]]
                variances[-1] += forecast.variances[at[ahead]]
        return self._loss(np.concatenate(rows), np.concatenate(means), np.concatenate(variances))

    def _loss(self, rows: Integers, means: Floats, variances: Floats) -> float:
        if not len(rows):
            return np.inf
        squares = (self.values[rows] - means) ** 2
        scale = np.mean(squares / variances) + 1e-300
        score = np.mean(np.log(scale * variances)) / 2
        if self.is_log:
            score += np.mean(self.values[rows])
            squares = (self.target[rows] - np.exp(means + np.minimum(scale * variances, 1.0) / 2)) ** 2
        return float(score + np.log(np.mean(squares) + 1e-300) / 2)


def follows_time(term: Term, time: str) -> bool:
    """Whether the term is, or has as a part, a curve along time that does not repeat."""
    parts = term.of if isinstance(term, Product) else (term,)
    return any(isinstance(part, Spline) and part.columns == (time,) and not part.period for part in parts)


def choose_drift(
    sample: TimedSample,
    targets: Mapping[str, Floats],
    search: QuickSearch,
    *,
    written: Sequence[Term],
    columns: tuple[str, ...],
    may_take_log: bool,
    most_levels: int,
    is_forecast: bool,
) -> DriftChoice | None:
    """The drift for these targets, which the first decides; None if nothing drifts. Written drifts are kept.

    The series are named by some of `columns`. A factor can have `most_levels` beside a drift. Unless the job
    `is_forecast`, there is a drift only if the `search` finds a curve along time.
    """
    first, target = next(iter(targets.items()))
    given = tuple(term for term in written if isinstance(term, Drift))
    periods = sample.grid().periods(sample.times)
    if not np.ptp(target) or (not given and len(np.unique(periods)) < _FEWEST_PERIODS):
        return None

    def lasting(found: Sequence[Term]) -> list[Term]:
        kept = [term for term in written if term not in given]
        return [*kept, *(term for term in found if not follows_time(term, sample.time))]

    found = search({first: np.log(target) if may_take_log else target})
    if not (is_forecast or given) and not any(follows_time(term, sample.time) for term in found):
        return None
    drifts = given or (Drift(columns=(sample.time,)),)
    best = _DriftFit(sample, lasting(found), drifts, target, is_log=may_take_log)
    steps = [] if given else _coarser_steps(sample)
    origins = _origins(sample, steps)
    if steps:
        coarser = [
            best.having([each.model_copy(update={"step": step}) for each in best.drifts]) for step in steps
        ]
        best = min([best, *coarser], key=lambda each: each.loss(origins))
    if not given:  # after the step, since series cost far more beside a fine one
        periods = sample.grid(best.drifts[0].step).periods(sample.times)
        candidates = series_candidates(sample.block, sample.time, periods, columns)
        common = best
        if with_series := list(_with_series(best, candidates, periods, most_levels, is_forecast)):
            # A factor's levels have seen the rows after the origins. Where series drift apart, that flatters
            # the fit without them by more than any head start, so a table of series always keeps its own.
            rivals = [each for each in with_series if each.has_one_row_a_cell] or [common, *with_series]
            best = min(rivals, key=lambda each: each.loss(origins) - each.head_start(common))
    if may_take_log:
        plain = _DriftFit(best.sample, lasting(search({first: target})), best.drifts, target, is_log=False)
        best = best if best.loss(origins) + _MARGIN < plain.loss(origins) else plain
    if not (is_forecast or given or best.moves):
        return None
    fits = {
        name: best if name == first else _DriftFit(best.sample, best.others, best.drifts, values, best.is_log)
        for name, values in targets.items()
    }
    rows = best.independent_rows() if is_forecast else np.arange(len(target))
    targets = {name: each.without_levels()[rows] for name, each in fits.items()}
    return DriftChoice(best.drifts, targets, best.is_log, rows, is_forecast)


def _with_series(
    common: _DriftFit,
    candidates: Mapping[str, Levels],
    periods: Integers,
    most_levels: int,
    may_wander_later: bool,
) -> Iterator[_DriftFit]:
    """With a level for each series that the residuals show: those of the best column, and of the best several.

    If they show none, the series of a panel `may_wander_later`, when an update would not search again.
    """
    sample = common.sample
    best = best_series(candidates, periods, common.residuals, sample.weights, most_levels)
    if not best and may_wander_later:
        best = panel_series(candidates, periods, sample.rows)
    levels = {**sample.block.levels, **{name: candidates[name] for name in best}}
    sample = replace(sample, block=replace(sample.block, levels=levels))
    for by in dict.fromkeys([best[:1], best] if best else []):
        drifts = [*common.drifts, common.drifts[0].model_copy(update={"by": by})]
        yield _DriftFit(sample, common.others, drifts, common.target, common.is_log)


def _coarser_steps(sample: TimedSample) -> list[str]:
    """For rows that are minutes or hours apart, the hour and the day, if they are short beside the horizon."""
    if sample.time not in sample.clocks:
        return []
    finest = times.span(sample.grid().step)
    longest = min(sample.horizon / _FEWEST_STEPS_AHEAD, np.ptp(sample.times) / (2 * _FEWEST_PERIODS))
    return [step for step in ("1h", "1D") if _COARSER * finest <= times.span(step) <= longest]


def _origins(sample: TimedSample, steps: Sequence[str]) -> Floats:
    """Each ends a period of every step, or else a forecast would know the period that it is for."""
    origins = origin_times(sample.times.min(), sample.times.max(), sample.horizon)
    grid = sample.grid(steps[-1] if steps else None)
    return np.unique(grid.middles(grid.periods(origins))) - (0.5 + 1e-5) * times.span(grid.step)
