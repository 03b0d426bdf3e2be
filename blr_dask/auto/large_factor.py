"""One factor with too many levels for the search, or one pair of factors. The fit can eliminate it.

Each candidate predicts each row of the sample from all the other rows of its cell, in the whole table. The best is
the one whose predictions explain the most of what the search left.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from math import prod

import numpy as np

from blr_dask.arrays.block import Floats, Integers
from blr_dask.auto.candidates import Candidates, Part, PartProduct, slots_of
from blr_dask.auto.cell_sums import COPIES, AdditiveFit, CellSums, Grouping, Key, Sums, Work
from blr_dask.auto.columns import are_whole
from blr_dask.auto.copies import Copies
from blr_dask.auto.encodings import Encoding
from blr_dask.auto.menu import SearchSample
from blr_dask.errors import listing
from blr_dask.features import Categorical, Product, Spline
from blr_dask.features.base import Term
from blr_dask.features.map import FeatureMap

FEWEST_CELLS = 1500  # the search itself can hold fewer
_MOST_CELLS = 300_000
_MOST_LINKS = 5e7  # between the cells and the other features; each takes 12 bytes in a statistic
_MOST_SINGLES = 4
_MOST_PAIRS = 24
_MOST_KEYS = 16  # in the pairs
_MOST_LINES = 8
_DAYS = 2000  # the most steps that a spline can have, so that later days get cells of their own
_LEAST_SHARING = 0.25  # the share of rows that must have another row in their cell
_ROWS_TO_REWEIGHT = 4  # in a cell, on average. With fewer, the rounds cannot tell the cells from the noise
_LEAST_GAIN = 0.01  # a share of the squared residuals. It makes the fit slower, so it must matter
_LEAST_SLOPE_GAIN = 0.002
_SIGNIFICANT = 4.0  # standard errors
_RATIOS = np.geomspace(1e-3, 1e4, 15)


@dataclass(frozen=True)
class AllRows:
    """The table behind a sample. `summed` does some work on all its rows, and adds up the results.

    Without it, the sample stands for the table. If it `is_forecast`, the rows that matter share no day with these.
    If the fit `has_robust_errors`, they link every cell to every other feature. One that `is_reweighted` has
    a family or learned noise.
    """

    summed: Callable[[Work], Sums] | None = None
    is_forecast: bool = False
    has_robust_errors: bool = False
    is_reweighted: bool = False


@dataclass(frozen=True)
class LargeFactor:
    """A weight for each of about so many `cells` of the `keys`, with a slope on each of the `lines`.

    `effects` (responses, rows) are what the other rows of their cells say of the sample's rows, and `gain` is the
    share of the search's squared residuals that those explain.
    """

    keys: tuple[Key, ...]
    lines: Mapping[Part, Term]
    cells: int
    effects: Floats
    gain: float

    @property
    def parts(self) -> PartProduct:
        """One for each column that it reads."""
        return (*(key.part for key in self.keys), *self.lines)

    @property
    def terms(self) -> list[Term]:
        """As the fit can eliminate them."""
        own = tuple(key.term for key in self.keys)
        if len(own) > 1:
            return [Product(of=own, cells="seen")]
        return [*own, *(Product(of=(*own, line)) for line in self.lines.values())]

    @property
    def note(self) -> str:
        """A sentence for the model's notes."""
        names = [
            f"the day of {key.part.column}" if key.term.numbers else key.part.column for key in self.keys
        ]
        kind = "pairs" if len(names) > 1 else "levels"
        slopes = f", with a slope on {listing(part.column for part in self.lines)}" if self.lines else ""
        return (
            f"From all the rows, it chose a weight for each of about {round(self.cells, -2):,} {kind} of "
            f"{' and '.join(names)}{slopes}."
        )

    def room(self, most_features: int) -> int:
        """The weights that the other terms get: half the usual, and what the main effects of a pair need."""
        margins = sum(key.part.size for key in self.keys if key.part.size <= most_features)
        return min(most_features, most_features // 2 + (margins if len(self.keys) > 1 else 0))

    def fits_beside(self, products: Sequence[PartProduct], rows: float, links_all: bool) -> bool:
        """Whether the statistic stays small enough. It links each cell to every feature that one of its rows has."""
        own = set() if links_all else {key.part.column for key in self.keys}
        rows = np.inf if links_all else rows
        links = sum(
            min(
                rows * slots_of(product),
                self.cells * prod(part.slots if part.column in own else part.size for part in product),
            )
            for product in products
        )
        return links * (1 + len(self.lines)) <= _MOST_LINKS


@dataclass(frozen=True)
class LargeFactorScreen:
    """What the search of a `sample` found: its `products`, and its weighted `residuals` of the `responses`.

    The responses are linear in the `targets`. The model has the `written` terms too.
    """

    sample: SearchSample
    encodings: Sequence[Encoding]
    products: Sequence[PartProduct]
    written: Sequence[Term]
    targets: Mapping[str, Floats]
    responses: Floats
    residuals: Floats

    def best(self, order: int, weights: Floats, table: AllRows) -> LargeFactor | None:
        """The best candidate of up to `order` inputs, if it is good enough. The table is read only if there are some.

        `weights` are those of the sample, on the scale of the table's.
        """
        block = self.sample.block
        if block.rows < FEWEST_CELLS or not len(self.responses):
            return None
        parts = self._parts()
        keys = [key for own in parts if (key := self._key(own))]
        if table.is_forecast:
            keys = [key for key in keys if self.encodings[key.part.encoding].kind == "levels"]
        if not (groupings := self._groupings(keys, order)):
            return None
        has_slopes = order > 1 and any(len(each.keys) == 1 for each in groupings)
        lines = dict(islice(self._lines(parts), _MOST_LINES * has_slopes))
        features = FeatureMap.learned([*lines.values()], block, intercept=True, keeps_missing=True)
        copies = Copies.of(block, [*dict.fromkeys(own[0].column for own in parts)], self.targets)
        work = CellSums(groupings, self._additive_fit(), features, copies)
        sums = table.summed(work) if table.summed else work(block, self.targets, weights)
        growth = self.sample.growth if table.summed else 1.0

        codes = work.codes(block)
        inputs = work.inputs(block)
        residuals = work.fit.residuals(block, self.targets)
        own = np.array(work.moments(residuals, weights, inputs))
        if copies:
            own = sums[COPIES][1:, copies.places(block)]
        most_cells = min(
            _MOST_CELLS, block.rows * growth / _ROWS_TO_REWEIGHT if table.is_reweighted else np.inf
        )
        found = []
        for number, grouping in enumerate(groupings):
            places = grouping.places(codes)
            counts, *totals = sums[number][:, places]
            cells = round(growth * np.sum(1 / counts[places > 0]))
            if FEWEST_CELLS <= cells <= most_cells:
                others = (np.array(totals) - own[: len(totals)]) * (places > 0) / weights.mean()
                found.append(self._judged(grouping.keys, cells, others, residuals, lines, inputs))
        best = max(found, key=lambda each: each.gain, default=None)
        return best if best and best.gain >= _LEAST_GAIN else None

    def _parts(self) -> list[list[Part]]:
        """Each encoding's parts. Those of the columns that the search found first come first."""
        used = list(dict.fromkeys(part.column for product in self.products for part in product))
        ranks = {column: rank for rank, column in enumerate(used)}
        parts = Candidates(self.encodings, 1, _MOST_CELLS).parts_by_encoding
        return sorted(filter(None, parts), key=lambda own: ranks.get(own[0].column, len(used)))

    def _term(self, part: Part) -> Term:
        return self.encodings[part.encoding].resolutions[part.step].term

    def _key(self, parts: Sequence[Part]) -> Key | None:
        """The encoding as a factor, if it is of levels, of whole numbers or of days."""
        part = parts[-1]
        term = self._term(part)
        kind = self.encodings[part.encoding].kind
        block = self.sample.block
        if kind == "levels" and part.column in block.levels:  # as numbers, long ids would be rounded
            return Key(part, term, np.array([*block.levels[part.column].labels], object))
        numbers = block.numbers[part.column]
        numbers = numbers[~np.isnan(numbers)]
        if kind == "movements" and isinstance(term, Spline) and term.degree == 0 and term.range:
            midnight = float(term.range[0])
            term = term.model_copy(update={"size": _DAYS, "range": (midnight, midnight + _DAYS)})
            return Key(part, term, np.unique(np.floor(numbers - midnight)), midnight)
        if kind == "levels" or (kind == "curve" and are_whole(numbers)):
            return Key(part, Categorical(columns=(part.column,)), np.unique(numbers))
        return None

    def _lines(self, parts: Sequence[Sequence[Part]]) -> Iterator[tuple[Part, Term]]:
        """A line in the value of each number."""
        for own in parts:
            part = next((each for each in own if each.size == 1 and each.role == "plain"), None)
            if part and self.encodings[part.encoding].kind == "curve":
                yield part, self._term(part)

    def _groupings(self, keys: Sequence[Key], order: int) -> list[Grouping]:
        """The candidates: single keys, and pairs of the leading keys."""
        codes = {key: key.codes(self.sample.block) for key in keys}
        singles = [(key,) for key in keys if key.term.levels]
        leading = keys[:_MOST_KEYS] if order > 1 else []
        pairs = [(earlier, key) for count, key in enumerate(leading) for earlier in leading[:count]]
        return [
            *islice(self._large(singles, codes), _MOST_SINGLES),
            *islice(self._large(pairs, codes), _MOST_PAIRS),
        ]

    def _large(self, choices: Sequence[tuple[Key, ...]], codes: Mapping[Key, Integers]) -> Iterator[Grouping]:
        """Those with many cells that rows share. A pair in which one key all but decides the other is no pair."""
        growth = self.sample.growth
        for keys in choices:
            if prod(len(key.values) for key in keys) * (1 + np.log(growth)) <= FEWEST_CELLS:
                continue
            grouping = Grouping.of(keys, codes)
            counts = np.bincount(grouping.places(codes))[1:]
            is_large = len(counts) + round(np.sum(counts == 1) * np.log(growth)) > FEWEST_CELLS
            is_shared = counts[counts > 1].sum() * growth >= _LEAST_SHARING * self.sample.block.rows
            is_nested = len(keys) > 1 and len(counts) < 1.05 * max(len(key.values) for key in keys)
            if is_large and is_shared and not is_nested:
                yield grouping

    def _additive_fit(self) -> AdditiveFit:
        """Of the finest part of each encoding that the search used. So the cells take in their own interactions."""
        used = sorted(
            {part for product in self.products for part in product}, key=lambda part: (part.size, part)
        )
        finest = {part.encoding: part for part in used if part.size <= FEWEST_CELLS}
        terms = [*self.written, *map(self._term, finest.values())]
        return AdditiveFit.of(terms, self.sample.block, self.targets, self.responses, self.sample.weights)

    def _judged(
        self,
        keys: tuple[Key, ...],
        cells: int,
        others: Floats,
        residuals: Floats,
        lines: Mapping[Part, Term],
        inputs: Sequence[Floats],
    ) -> LargeFactor:
        """A candidate, with the slopes that it needs. `others` has the moments of the other rows of each row's cell."""
        count = len(residuals)
        mass, sums = others[0], others[1 : 1 + count]
        variances = self._variances(1.0, mass, sums, residuals)
        effects = variances * sums
        sloped = {}
        left = self._less(self.residuals, effects)
        moments = others[1 + count :].reshape(-1, 2 + count, len(mass))
        for part, values, (total, squares, *products) in zip(lines, inputs, moments, strict=False):
            # What is left of the slope's input and its sums, once the level's intercept is eliminated.
            centred = values - variances * total
            own_sums = np.array(products) - variances * total * sums
            own_mass = np.maximum(squares - variances * total**2, 0.0)
            slopes = self._variances(centred, own_mass, own_sums, residuals - effects) * own_sums * centred
            if self._gain(less := self._less(left, slopes)) > self._gain(left) + _LEAST_SLOPE_GAIN:
                sloped[part] = lines[part]
                effects = effects + slopes
                left = less
        return LargeFactor(keys, sloped, cells, effects, self._gain(left))

    def _variances(self, values: Floats | float, mass: Floats, sums: Floats, residuals: Floats) -> Floats:
        """The posterior variance of each row's weight, at the prior ratio that best predicts each response."""
        errors = [
            (residuals - values * sums / (1 / ratio + mass)) ** 2 @ self.sample.weights for ratio in _RATIOS
        ]
        return 1 / (1 / _RATIOS[np.argmin(errors, axis=0), None] + mass)

    def _less(self, left: Floats, effects: Floats) -> Floats:
        """Weighted residuals after a regression on the effects, where that is beyond the luck of a few rows."""
        weighted = effects * np.sqrt(self.sample.weights)
        products = weighted * left
        overlaps = products.sum(axis=1)
        is_clear = overlaps > _SIGNIFICANT * np.linalg.norm(products, axis=1)
        coefficients = is_clear * overlaps / np.maximum(np.sum(weighted**2, axis=1), 1e-300)
        return left - coefficients[:, None] * weighted

    def _gain(self, left: Floats) -> float:
        """The share of the search's squared residuals that is explained, if these are left."""
        before = np.sum(self.residuals**2, axis=1)
        return float(np.mean((before - np.sum(left**2, axis=1)) / np.maximum(before, 1e-300)))
