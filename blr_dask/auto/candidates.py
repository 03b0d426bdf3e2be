"""Which products of factors the search looks at, given those that it has chosen."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from math import prod
from typing import NamedTuple

from blr_dask.auto.scales import Scale

_MOST_SLOTS = 8  # of one product: a row costs the square of all the terms' slots
_WIDE, _MOST_PAIRED = 150, 300  # scales


class Factor(NamedTuple):
    """The rung at `step` of the scale at `scale`, with what the search asks of it most often."""

    scale: int
    step: int
    column: str
    size: int
    slots: int
    role: str


Product = tuple[Factor, ...]  # in the order of their scales


def slots_of(product: Product) -> int:
    """The most features of the product that one row touches."""
    return prod(factor.slots for factor in product)


def columns_of(product: Product) -> set[str]:
    """The inputs of the product."""
    return {factor.column for factor in product}


def weights_of(product: Product, cells: int) -> int:
    """A product has a weight for each of the `cells` with rows, and a lone factor for all of its own."""
    return max(product[0].size, cells) if len(product) == 1 else cells


class Candidates:
    """The products of up to `order` factors, each on a scale of its own."""

    def __init__(self, scales: Sequence[Scale], order: int, most_size: int) -> None:
        self.order = order
        self.ladders = [
            [
                Factor(place, step, scale.column, rung.size, rung.slots, rung.role)
                for step, rung in enumerate(scale.rungs)
                if rung.size <= most_size
            ]
            for place, scale in enumerate(scales)
        ]
        self.openers = [[factor for factor in ladder if factor.role == "opener"] for ladder in self.ladders]

    def main_effects(self, loners: bool) -> Iterator[Product]:
        """Each factor by itself: the loners, or the others. A very wide table begins with its openers."""
        ladders = self.ladders if loners or len(self.ladders) <= _WIDE else self.openers
        return ((each,) for ladder in ladders for each in ladder if (each.role == "loner") == loners)

    def resized(self, product: Product) -> Iterator[Product]:
        """With one factor a step or two finer or coarser."""
        for place, factor in enumerate(product):
            nearby = (other for other in self.ladders[factor.scale] if 0 < abs(other.step - factor.step) <= 2)
            yield from self._extended(product[:place] + product[place + 1 :], nearby)

    def around(self, chosen: Sequence[Product]) -> Iterator[Product]:
        """The neighbours of the `chosen`, which come strongest first, in turns with every coarse pair."""
        used = dict.fromkeys(factor.scale for product in chosen for factor in product)
        unused = [scale for scale in range(len(self.ladders)) if scale not in used]
        partners = [factor for scale in used for factor in self.openers[scale]]
        strangers = [factor for scale in unused for factor in self.openers[scale][:1]]
        neighbours = chain(
            *(self._neighbours(product, partners) for product in chosen),
            *(self._extended(product, strangers) for product in chosen),
        )
        return filter(None, chain.from_iterable(zip_longest(neighbours, self._pairs([*used, *unused]))))

    def _neighbours(self, product: Product, partners: Sequence[Factor]) -> Iterator[Product]:
        yield from self.resized(product)
        if len(product) > 1:
            yield from (product[:place] + product[place + 1 :] for place in range(len(product)))
        yield from self._extended(product, partners)

    def _pairs(self, scales: Sequence[int]) -> Iterator[Product]:
        openers = [self.openers[scale] for scale in scales[:_MOST_PAIRED] if self.openers[scale]]
        for count, own in enumerate(openers):
            for earlier in openers[:count]:
                for end in (0, -1):
                    yield from self._extended((earlier[end],), [own[end]])

    def _extended(self, product: Product, factors: Iterable[Factor]) -> Iterator[Product]:
        if len(product) >= self.order or any(factor.role == "loner" for factor in product):
            return
        spare = _MOST_SLOTS // slots_of(product)
        taken = {factor.scale for factor in product}
        for factor in factors:
            if (
                factor.slots <= spare
                and factor.scale not in taken
                and not (product and factor.role == "loner")
            ):
                yield tuple(sorted((*product, factor)))
