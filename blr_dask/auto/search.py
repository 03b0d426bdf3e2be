"""The greedy search for one target: screen many products roughly, try the best exactly, and prune.

Its effort is counted in operations and never in seconds, so the result is the same on a busy machine.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import log

import numpy as np

from blr_dask.auto.candidates import Candidates, Factor, Product, columns_of, slots_of, weights_of
from blr_dask.auto.design import Design
from blr_dask.auto.regression import Piece, Regression, Trial
from blr_dask.auto.scales import Scale
from blr_dask.core.block import Floats

_ROUNDS = 20
_ADDITIVE_ROUNDS = 2
_CACHE_BYTES = 2**27
_EFFORT = 22.0  # in all; a unit is about a second of one slow core
_SCREENING_EFFORT = 0.7  # in each round
_GROWING_EFFORT = 1.5
_FLOOR = 0.05
_PATIENCE = 0.1
# What a term must earn, in log evidence.
_COLUMN_PRICE = 3.0
_MAIN_PRICE = 1.0
_PRODUCT_PRICE = 3.0
_ROW_PRICE = 1e-4  # times the rows: a term must lower the error by about this share
_WEIGHT_PRICE = 0.02
_KEEPING = 0.3  # the part of its price that a term must go on earning
_SLOT_COST = 10  # in weights, when terms compete for room


@dataclass(frozen=True)
class Limits:
    """`effort` is a share of the usual effort. The table has `growth` times the sample's rows."""

    features: int
    order: int
    effort: float = 1.0
    growth: float = 1.0


@dataclass(frozen=True)
class Found:
    """How many weights each chosen product has, and the residuals on the sample."""

    weights: dict[Product, int]
    residuals: Floats


@dataclass
class _Estimate:
    """A product's rough gain, and the share of such a gain that its last exact trial bore out."""

    gain: float
    doubt: float
    weights: int
    version: int
    trust: float = 1.0


class _Search:
    def __init__(self, scales: Sequence[Scale], root: Design, target: Floats, limits: Limits) -> None:
        self.candidates, self.root, self.limits = (
            Candidates(scales, limits.order, limits.features),
            root,
            limits,
        )
        self.scales = scales
        self.model = Regression(root, target)
        self.estimates: dict[Product, _Estimate] = {}
        self.design = lru_cache(max(8, _CACHE_BYTES // (24 * len(target))))(self._design)
        self.factor_design = lru_cache(max(8, _CACHE_BYTES // (12 * len(target))))(self._factor_design)
        self.version = 0  # counts the changes to the model
        self.spent = 0.0
        self.bar = 0.0  # the merit of the best term that was dropped for want of room
        self.uses: Counter[str] = Counter()

    def _factor_design(self, factor: Factor) -> Design:
        return self.scales[factor.scale].design(factor.step)

    def _design(self, product: Product) -> Design:
        return self.design(product[:-1]).times(self.factor_design(product[-1])) if product else self.root

    def chosen(self) -> list[Product]:
        return [piece.key for piece in self.model.pieces[1:]]

    def weights(self, piece: Piece) -> int:
        """How many weights the fit will give it, counting cells that only rows outside the sample reach."""
        unmet = piece.design.lonely * log(self.limits.growth)
        return weights_of(piece.key, piece.design.size + round(unmet))

    def room(self, pieces: Iterable[Piece]) -> int:
        return self.limits.features - sum(map(self.weights, pieces))

    def merit(
        self, product: Product, gain: float, doubt: float, weights: int, is_chosen: bool = False
    ) -> float:
        """The gain beyond its price, for each weight that it takes."""
        new_columns = sum(self.uses[column] <= is_chosen for column in columns_of(product))
        own = _MAIN_PRICE if len(product) == 1 else _PRODUCT_PRICE + len(product) - 2
        price = max(own * doubt, _ROW_PRICE * self.model.rows) + _WEIGHT_PRICE * weights
        price = price * (_KEEPING if is_chosen else 1.0) + _COLUMN_PRICE * new_columns * doubt
        return (gain - price) / (weights + _SLOT_COST * (2 + slots_of(product)))

    def exact_merit(self, piece: Piece, is_chosen: bool = False) -> float:
        return self.merit(piece.key, piece.gain, piece.doubt, self.weights(piece), is_chosen)

    def promise(self, product: Product) -> float:
        estimate = self.estimates[product]
        return self.merit(product, estimate.gain * estimate.trust, estimate.doubt, estimate.weights)

    def count_uses(self, pieces: Iterable[Piece]) -> None:
        self.uses = Counter(column for piece in pieces for column in columns_of(piece.key))

    def estimate(self, product: Product) -> None:
        parent, last = self.design(product[:-1]), self.factor_design(product[-1])
        gain, doubt, cells = 0.0, 1.0, 0
        if parent.size * last.size <= 12 * self.limits.features:
            gain, doubt, cells = parent.rough_gain(last, self.model.residuals)
        weights = weights_of(product, cells)
        if weights > self.limits.features * (1.0 if len(product) == 1 else 0.6):
            gain = 0.0
        # Overlapping hats count the same signal more than once.
        trust = self.estimates[product].trust if product in self.estimates else 0.7 / slots_of(product) ** 0.5
        self.estimates[product] = _Estimate(gain, doubt, weights, self.version, trust)
        self.spent += self.estimating_effort(product)

    def estimating_effort(self, product: Product) -> float:
        return 5e-9 * self.model.rows * slots_of(product) + 1e-4

    def is_estimated(self, product: Product) -> bool:
        return product in self.estimates and self.estimates[product].version == self.version

    def screen(self, products: Iterable[Product], effort: float) -> None:
        """Estimate the gains of these products, in their order, until the effort is spent."""
        batch = set()
        for product in products:
            if product not in batch and not self.is_estimated(product):
                batch.add(product)
                if (effort := effort - self.estimating_effort(product)) < 0:
                    break
        for product in sorted(batch):  # neighbours in this order share a parent's design
            self.estimate(product)

    def ranked(self) -> list[Product]:
        return sorted(self.estimates, key=self.promise, reverse=True)

    def explore(self) -> None:
        """Screen the neighbours of the chosen products, then older hopes, then other sizes of the best."""
        effort = self.limits.effort * _SCREENING_EFFORT
        strongest = [piece.key for piece in sorted(self.model.pieces[1:], key=lambda piece: -piece.gain)]
        self.screen(
            (each for each in self.candidates.around(strongest) if each not in self.estimates), 0.7 * effort
        )
        self.screen(self.ranked(), 0.15 * effort)
        for _ in range(2):
            best = filter(self.is_estimated, self.ranked()[:60])
            self.screen([each for product in best for each in self.candidates.resized(product)], 0.1 * effort)

    def tried(self, product: Product, trial: Trial | None) -> Trial:
        """A current trial of the product, made afresh or from an earlier one."""
        model, design = self.model, trial.piece.design if trial else self.design(product)
        if trial:
            model.refresh(trial)
        else:
            trial = model.trial(Piece(product, design))
            self.spent += (
                1.5e-9 * model.rows * design.slots * model.slots + 5e-11 * (design.size + 10) * model.size**2
            )
        self.spent += 3e-8 * model.rows * design.slots + 2e-10 * design.size**3 + 2e-3
        estimate = self.estimates[product]
        estimate.trust = float(np.clip(trial.piece.gain / max(estimate.gain, 1e-9), 0.1, 1.5))
        return trial

    def grow(self) -> int:
        """Add the best products one at a time. A hope is looked at again only when it heads the queue."""
        model, chosen, limit = (
            self.model,
            set(self.chosen()),
            self.spent + self.limits.effort * _GROWING_EFFORT,
        )
        queue = [(-self.promise(each), each) for each in self.estimates if each not in chosen]
        heapq.heapify(queue)
        trials: dict[Product, Trial] = {}
        added, floor, hurried = 0, self.bar, self.spent + _PATIENCE
        leaders: dict[Product, float] = {}  # the merits of current trials
        while leaders or (queue and -queue[0][0] > floor and self.spent < limit):
            merit = max(leaders.values(), default=floor)
            if queue and -queue[0][0] > merit and not (leaders and self.spent > hurried):
                product = heapq.heappop(queue)[1]
                if not self.is_estimated(product):
                    self.estimate(product)
                    heapq.heappush(queue, (-self.promise(product), product))
                    continue
                trials[product] = self.tried(product, trials.get(product))
                if (merit := self.exact_merit(trials[product].piece)) > floor:
                    leaders[product] = merit
                continue
            product = max(leaders, key=leaders.__getitem__)
            del leaders[product]
            for other, hope in leaders.items():
                heapq.heappush(queue, (-hope, other))
            leaders.clear()
            model.add(trials.pop(product))
            self.count_uses(model.pieces)
            self.version, self.spent = self.version + 1, self.spent + 3e-9 * model.rows * model.slots
            added, floor, hurried = added + 1, max(floor, _FLOOR * merit), self.spent + _PATIENCE
            if model.is_exact or self.room(model.pieces[1:]) < -0.1 * self.limits.features:
                break
        return added

    def weakest(self, pieces: list[Piece]) -> Piece | None:
        """The piece to drop next: one that does not earn its price, or the poorest when room is short."""
        self.count_uses(pieces)
        merits = {piece: self.exact_merit(piece, is_chosen=True) for piece in pieces}
        if not merits:
            return None
        poorest = min(merits, key=merits.__getitem__)
        if merits[poorest] > 0 and self.room(pieces) >= 0:
            return None
        self.bar = max(self.bar, merits[poorest])
        return poorest

    def run(self) -> Found:
        idle = 0
        for turn in range(_ROUNDS):
            if turn < _ADDITIVE_ROUNDS:
                self.screen(self.candidates.main_effects(), np.inf)
            else:
                self.explore()
            before = set(self.chosen())
            added = self.grow()
            self.bar *= 0.7
            if added:
                self.spent += 5e-11 * self.model.size**3 + 4e-8 * self.model.size**2
                self.model.settle(self.weakest)
                self.version += 1
            idle = 0 if set(self.chosen()) != before or turn < _ADDITIVE_ROUNDS else idle + 1
            if idle == 2 or self.model.is_exact or self.spent > self.limits.effort * _EFFORT:
                break
        weights = {piece.key: self.weights(piece) for piece in self.model.pieces[1:]}
        return Found(weights, self.model.residuals[:, 0] * self.model.spread)


def search(scales: Sequence[Scale], target: Floats, weights: Floats, limits: Limits) -> Found:
    """The products of these scales' factors that explain `target`. Residuals are weighted and standardised."""
    roots = np.sqrt(weights / weights.mean())
    centred = (target - np.average(target, weights=weights)) * roots
    if np.ptp(target) == 0 or not scales:
        return Found({}, centred / (np.std(centred) or 1.0))
    root = Design.of(np.zeros((1, len(target)), int), roots[None])
    return _Search(scales, root, centred / np.std(centred), limits).run()
