"""Rough gains for thousands of products, each from one pass over the residuals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from blr_dask.auto.candidates import Part, PartProduct, slots_of, weights_of
from blr_dask.auto.design import Design
from blr_dask.auto.encodings import Encoding
from blr_dask.auto.regression import Regression

_CACHE_BYTES = 2**27
_LARGEST_SHARE = 0.6  # of the features, for one product
_MOST_CELLS = 40_000  # with rows or without


@dataclass
class RoughGain:
    """A product's rough gain at one `version` of the model. `trust` is the share that a trial bore out."""

    gain: float
    inflation: float
    weights: int
    version: int
    trust: float


class Designs:
    """The designs of products, each row scaled by `root`. Recent ones are kept."""

    def __init__(self, encodings: Sequence[Encoding], root: Design) -> None:
        self._encodings = encodings
        self._root = root
        count = max(8, _CACHE_BYTES // (16 * root.index.size))
        self.of_product = lru_cache(count // 2)(self._of_product)
        self.of_part = lru_cache(count)(self._of_part)

    def clear(self) -> None:
        """Free the memory now: the caches refer to their owner, so only a collection would."""
        self.of_product.cache_clear()
        self.of_part.cache_clear()

    def _of_part(self, part: Part) -> Design:
        return self._encodings[part.encoding].design(part.step)

    def _of_product(self, product: PartProduct) -> Design:
        return self.of_product(product[:-1]).times(self.of_part(product[-1])) if product else self._root


class Screen:
    """The latest estimate of each product that has been looked at, and the effort `spent` on them."""

    def __init__(self, designs: Designs, model: Regression, most_features: int) -> None:
        self._designs = designs
        self._model = model
        self._most_features = most_features
        self.estimates: dict[PartProduct, RoughGain] = {}
        self.spent = 0.0

    def is_current(self, product: PartProduct) -> bool:
        """Whether it has an estimate for the model as it now is."""
        return product in self.estimates and self.estimates[product].version == self._model.version

    def estimate(self, products: Iterable[PartProduct], effort: float) -> None:
        """Bring these products' estimates up to date, in their order, until the effort is spent."""
        batch = set()
        limit = self.spent + effort
        for product in products:
            if product not in batch and not self.is_current(product):
                batch.add(product)
                self.spent += 5e-9 * self._model.rows * slots_of(product) + 1e-4
                if self.spent > limit:
                    break
        for product in sorted(batch):  # neighbours in this order share a parent's design
            self.estimates[product] = self._estimated(product)

    def _estimated(self, product: PartProduct) -> RoughGain:
        designs = self._designs
        gain = 0.0
        inflation = 1.0
        cells = 0
        sizes = (designs.of_product(product[:place]).size * each.size for place, each in enumerate(product))
        if all(size <= _MOST_CELLS for size in sizes):
            parent = designs.of_product(product[:-1])
            last = designs.of_part(product[-1])
            gain, inflation, cells = parent.rough_gain(last, self._model.residuals)
        if len(product) > 1 and cells > _LARGEST_SHARE * self._most_features:
            gain = 0.0
        # Until a trial says better: overlapping hats count the same signal more than once.
        trust = self.estimates[product].trust if product in self.estimates else 0.7 / slots_of(product) ** 0.5
        return RoughGain(gain, inflation, weights_of(product, cells), self._model.version, trust)
