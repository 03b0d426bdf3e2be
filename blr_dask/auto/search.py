"""The greedy search for one target: screen many products roughly, try the best exactly, and prune.

Effort is reckoned from the sizes of the work and never by the clock, so a busy machine gives the same result.
Its unit is about a second of one slow core.
"""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import log

import numpy as np

from blr_dask.arrays.block import Floats
from blr_dask.auto.candidates import Candidates, PartProduct, weights_of
from blr_dask.auto.design import Design
from blr_dask.auto.encodings import Encoding
from blr_dask.auto.prices import Prices
from blr_dask.auto.regression import Regression, SampleTerm, Trial
from blr_dask.auto.screen import Designs, Screen

_ROUNDS = 20
_ADDITIVE_ROUNDS = 2
_EFFORT = 20.0
_FULL_EFFORT_ROWS = 10_000
_SCREENING_EFFORT = 0.7  # in each round
_GROWING_EFFORT = 1.5  # in each round
_PATIENCE = 0.1  # the effort after which the best trial so far is taken
_MOST_FAINT = 100  # columns
_FLOOR = 0.05  # a round takes nothing with less than this share of its best merit


@dataclass(frozen=True)
class SearchLimits:
    """The limits of one search.

    `effort` is a share of the usual effort. The table has `growth` times the sample's rows.
    """

    features: int
    order: int
    effort: float = 1.0
    growth: float = 1.0


@dataclass(frozen=True)
class SearchResult:
    """How many weights each chosen product has, in the order found, and the residuals on the sample."""

    weights: dict[PartProduct, int]
    residuals: Floats


class _Search:
    def __init__(
        self, encodings: Sequence[Encoding], root: Design, target: Floats, limits: SearchLimits
    ) -> None:
        self.limits = limits
        self.designs = Designs(encodings, root)
        self.candidates = Candidates(encodings, limits.order, limits.features)
        self.model = Regression(root, target)
        self.screen = Screen(self.designs, self.model, limits.features)
        self.prices = Prices(len(target), len(encodings))
        self.bar = 0.0  # the merit of what was lately dropped for want of room

    @property
    def spent(self) -> float:
        return self.screen.spent + self.model.spent

    def chosen(self) -> set[PartProduct]:
        return {term.product for term in self.model.terms[1:]}

    def weights(self, term: SampleTerm) -> int:
        """How many weights the fit will give it, counting cells that only rows outside the sample reach."""
        unmet = term.design.lonely * log(self.limits.growth) if len(term.product) > 1 else 0
        return weights_of(term.product, term.design.size + round(unmet))

    def room(self, terms: Iterable[SampleTerm]) -> int:
        return self.limits.features - sum(map(self.weights, terms))

    def merit(self, term: SampleTerm, is_chosen: bool = False) -> float:
        return self.prices.merit(term.product, term.gain, term.inflation, self.weights(term), is_chosen)

    def promise(self, product: PartProduct) -> float:
        estimate = self.screen.estimates[product]
        return self.prices.merit(
            product, estimate.gain * estimate.trust, estimate.inflation, estimate.weights
        )

    def explore(self) -> None:
        """Screen the neighbours of the chosen products, then older hopes, then other sizes of the best."""
        screen = self.screen
        effort = self.limits.effort * _SCREENING_EFFORT
        strongest = [term.product for term in sorted(self.model.terms[1:], key=lambda term: -term.gain)]
        screen.estimate(
            (each for each in self.candidates.around(strongest) if each not in screen.estimates), 0.7 * effort
        )
        screen.estimate(sorted(screen.estimates, key=self.promise, reverse=True), 0.15 * effort)
        for _ in range(2):
            best = heapq.nlargest(60, filter(screen.is_current, screen.estimates), key=self.promise)
            screen.estimate(
                (each for product in best for each in self.candidates.resized(product)), 0.1 * effort
            )

    def tried(self, product: PartProduct, trial: Trial | None) -> Trial:
        """A current trial of the product, made afresh or from an earlier one."""
        if trial:
            self.model.refresh(trial)
        else:
            trial = self.model.trial(SampleTerm(product, self.designs.of_product(product)))
        estimate = self.screen.estimates[product]
        estimate.trust = float(np.clip(trial.term.gain / max(estimate.gain, 1e-9), 0.1, 1.5))
        return trial

    def grow(self) -> int:
        """Add the best products one at a time. A hope is looked at again only when it heads the queue."""
        model = self.model
        chosen = self.chosen()
        queue = sorted((-self.promise(each), each) for each in self.screen.estimates if each not in chosen)
        trials: dict[PartProduct, Trial] = {}
        leaders: dict[PartProduct, float] = {}  # the merits of the current trials that are good enough
        limit = self.spent + self.limits.effort * _GROWING_EFFORT
        hurry = self.spent + _PATIENCE
        added = 0
        floor = self.bar
        while leaders or (queue and -queue[0][0] > floor and self.spent < limit):
            is_hurried = leaders and self.spent > hurry
            if queue and -queue[0][0] > max(leaders.values(), default=floor) and not is_hurried:
                product = heapq.heappop(queue)[1]
                if self.screen.is_current(product):
                    trials[product] = self.tried(product, trials.get(product))
                    if (merit := self.merit(trials[product].term)) > floor:
                        leaders[product] = merit
                else:
                    self.screen.estimate([product], np.inf)
                    heapq.heappush(queue, (-self.promise(product), product))
                continue
            product = max(leaders, key=leaders.__getitem__)
            floor = max(floor, _FLOOR * leaders.pop(product))
            while leaders:
                other, merit = leaders.popitem()
                heapq.heappush(queue, (-merit, other))
            model.add(trials.pop(product))
            self.prices.update(self.chosen())
            added = added + 1
            hurry = self.spent + _PATIENCE
            if model.is_exact or self.room(model.terms[1:]) < -0.1 * self.limits.features:
                break
        return added

    def weakest(self, terms: list[SampleTerm]) -> SampleTerm | None:
        """The term to drop next: one that does not earn its price, or the poorest when room is short."""
        self.prices.update(term.product for term in terms)
        merits = {term: self.merit(term, is_chosen=True) for term in terms}
        if not merits or (min(merits.values()) > 0 and self.room(terms) >= 0):
            return None
        poorest = min(merits, key=merits.__getitem__)
        self.bar = max(self.bar, merits[poorest])
        return poorest

    def step(self) -> bool:
        """One round on the estimates at hand; whether it changed the choice."""
        before = self.chosen()
        added = self.grow()
        self.bar *= 0.7
        if added:
            self.model.settle(self.weakest)
        return self.chosen() != before

    def faint_effects(self) -> list[PartProduct]:
        """The simplest terms of unused columns, which are too faint to earn their prices one by one.

        They are tried as one term with one prior variance. If that earns its price, then small effects are
        common in this table, and each is worth having if it raises the evidence at all.
        """
        used = {part.column for product in self.chosen() for part in product}
        parts = [each for each in self.candidates.simplest if each.column not in used][:_MOST_FAINT]
        room = self.room(self.model.terms[1:])
        if len(parts) < 2 or self.model.is_exact or sum(each.size for each in parts) > room:
            return []
        terms = [SampleTerm((each,), self.designs.of_product((each,))) for each in parts]
        pooled = SampleTerm(terms[0].product, Design.stacked([each.design for each in terms]))
        self.model.trial(pooled)
        if not self.prices.is_earned_by_pool(pooled.gain, pooled.inflation):
            return []
        return [each.product for each in terms if self.model.trial(each).term.gain > 0]

    def run(self) -> SearchResult:
        model = self.model
        effort = self.limits.effort * _EFFORT * min((model.rows / _FULL_EFFORT_ROWS) ** 0.5 + 0.05, 1.0)
        for _ in range(_ADDITIVE_ROUNDS):
            self.screen.estimate(self.candidates.main_effects(alone=False), np.inf)
            self.step()
        # Lines that follow far rows come late, so that the far rows alone must make their case.
        self.screen.estimate(self.candidates.main_effects(alone=True), np.inf)
        idle = 0
        for _ in range(_ROUNDS):
            if model.is_exact:
                break
            self.explore()
            idle = 0 if self.step() else idle + 1
            if idle == 2 or self.spent > effort:
                break
        weights = {term.product: self.weights(term) for term in model.terms[1:]}
        weights |= {product: product[0].size for product in self.faint_effects()}
        self.designs.clear()
        return SearchResult(weights, model.residuals[:, 0] * model.spread)


def search(
    encodings: Sequence[Encoding], target: Floats, weights: Floats, limits: SearchLimits
) -> SearchResult:
    """The products of these encodings' parts that explain `target`. Residuals are times the weights' roots."""
    roots = np.sqrt(weights / weights.mean())
    centred = (target - np.average(target, weights=weights)) * roots
    if np.ptp(target) == 0 or not encodings:
        return SearchResult({}, centred)
    root = Design.of(np.zeros((1, len(target)), int), roots[None])
    found = _Search(encodings, root, centred / np.std(centred), limits).run()
    return SearchResult(found.weights, found.residuals * np.std(centred))
