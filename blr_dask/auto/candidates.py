"""Which products of parts the search looks at, given those that it has chosen."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from math import prod
from typing import NamedTuple, TypeGuard

from blr_dask.auto.encodings import Encoding

_MOST_SLOTS = 8  # of one product: a row costs the square of all the terms' slots
_OVERLAPPING = [{"dates", kind} for kind in ("year", "month", "movements")]
_FEW_LEVELS = 20
_WIDE = 150  # encodings
_MOST_PAIRED = 300  # encodings


class Part(NamedTuple):
    """One part of a candidate term: the resolution at `step` of the encoding at index `encoding`."""

    encoding: int
    step: int
    column: str
    size: int
    slots: int
    role: str


PartProduct = tuple[Part, ...]  # in the order of their encodings


def slots_of(product: PartProduct) -> int:
    """The most features of the product that one row touches."""
    return prod(part.slots for part in product)


def columns_of(product: PartProduct) -> set[str]:
    """The inputs of the product."""
    return {part.column for part in product}


def weights_of(product: PartProduct, cells: int) -> int:
    """A product has a weight for each of the `cells` with rows, and a lone part for all of its own."""
    return max(product[0].size, cells) if len(product) == 1 else cells


def _rivals(encodings: Sequence[Encoding]) -> list[list[int]]:
    """The encodings that cannot share a product with each: itself, and those that a fixed date all but decides."""
    by_column = defaultdict(list)
    for place, each in enumerate(encodings):
        by_column[each.column].append(place)
    return [
        [at for at in by_column[own.column] if at == place or {own.kind, encodings[at].kind} in _OVERLAPPING]
        for place, own in enumerate(encodings)
    ]


class Candidates:
    """The products of up to `order` parts, each on an encoding of its own."""

    def __init__(self, encodings: Sequence[Encoding], order: int, most_size: int) -> None:
        self.order = order
        self._rivals = _rivals(encodings)
        self._beside_drift = {place for place, each in enumerate(encodings) if each.is_beside_drift}
        self._daily_cycles = {place for place, each in enumerate(encodings) if each.kind == "day"}
        self.parts_by_encoding = [
            [
                Part(place, step, encoding.column, resolution.size, resolution.slots, resolution.role)
                for step, resolution in enumerate(encoding.resolutions)
                if resolution.size <= most_size
            ]
            for place, encoding in enumerate(encodings)
        ]
        self.starters = [
            [part for part in parts if part.role == "starter"] for parts in self.parts_by_encoding
        ]
        self.simplest = [  # a line, or a few levels
            own[0]
            for own, encoding in zip(self.starters, encodings, strict=True)
            if own and own[0].size <= _FEW_LEVELS and encoding.kind in ("curve", "levels")
        ]

    def main_effects(self, alone: bool) -> Iterator[PartProduct]:
        """Each part as a main effect: those that must stand "alone", or the others.

        A very wide table begins with its starters.
        """
        parts_by_encoding = (
            self.parts_by_encoding if alone or len(self.parts_by_encoding) <= _WIDE else self.starters
        )
        wanted = ((each,) for parts in parts_by_encoding for each in parts if (each.role == "alone") == alone)
        return filter(self._is_allowed, wanted)

    def _is_allowed(self, product: PartProduct | None) -> TypeGuard[PartProduct]:
        if product is None:
            return False
        others = [part.encoding for part in product if part.encoding not in self._beside_drift]
        return len(others) == len(product) or (len(others) == 1 and others[0] in self._daily_cycles)

    def resized(self, product: PartProduct) -> Iterator[PartProduct]:
        """With one part a step or two finer or coarser."""
        for place, part in enumerate(product):
            nearby = (
                other
                for other in self.parts_by_encoding[part.encoding]
                if 0 < abs(other.step - part.step) <= 2
            )
            yield from self._extended(product[:place] + product[place + 1 :], nearby)

    def around(self, chosen: Sequence[PartProduct]) -> Iterator[PartProduct]:
        """The neighbours of the `chosen`, which come strongest first, in turns with every coarse pair."""
        used = dict.fromkeys(part.encoding for product in chosen for part in product)
        unused = [encoding for encoding in range(len(self.parts_by_encoding)) if encoding not in used]
        partners = [part for encoding in used for part in self.starters[encoding]]
        strangers = [part for encoding in unused for part in self.starters[encoding][:1]]
        neighbours = chain(
            *(self._neighbours(product, partners) for product in chosen),
            *(self._extended(product, strangers) for product in chosen),
        )
        return filter(
            self._is_allowed, chain.from_iterable(zip_longest(neighbours, self._pairs([*used, *unused])))
        )

    def _neighbours(self, product: PartProduct, partners: Sequence[Part]) -> Iterator[PartProduct]:
        yield from self.resized(product)
        if len(product) > 1:
            yield from (product[:place] + product[place + 1 :] for place in range(len(product)))
        yield from self._extended(product, partners)

    def _pairs(self, encodings: Sequence[int]) -> Iterator[PartProduct]:
        starters = [
            self.starters[encoding] for encoding in encodings[:_MOST_PAIRED] if self.starters[encoding]
        ]
        for count, own in enumerate(starters):
            for earlier in starters[:count]:
                for end in (0, -1):
                    yield from self._extended((earlier[end],), [own[end]])

    def _extended(self, product: PartProduct, parts: Iterable[Part]) -> Iterator[PartProduct]:
        if len(product) >= self.order or any(part.role == "alone" for part in product):
            return
        spare = _MOST_SLOTS // slots_of(product)
        taken = {place for part in product for place in self._rivals[part.encoding]}
        for part in parts:
            if part.slots <= spare and part.encoding not in taken and not (product and part.role == "alone"):
                yield tuple(sorted((*product, part)))
