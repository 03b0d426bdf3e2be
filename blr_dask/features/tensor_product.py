"""The row-wise tensor product of some bases."""

from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import product
from math import prod

import numpy as np
from scipy import sparse
from scipy.linalg import helmert

from blr_dask.arrays.block import Block, Flags, Floats, Integers
from blr_dask.features.basis import Basis, Entries, Index, Labels, OtherBases
from blr_dask.solvers.structure import FEW_LEVELS, Scales, VarianceComponent

# More levels stay independent, and so sparse. The evidence then resists a huge curve that they share.
_MOST_TIED_LEVELS = 200


class TensorProduct(Basis):
    """Each feature of the first part times each of the second, and so on. The last part varies fastest.

    With x shifted to x − c, the user's g·x is g·(x − c) + c·g. So g is a margin, which the map must hold.
    """

    def __init__(self, parts: Sequence[Basis]) -> None:
        self._parts = tuple(parts)
        self.shape = tuple(part.size for part in parts)
        self.label = "*".join(part.label for part in parts)
        self.key = tuple(part.key for part in parts)
        self.size = prod(self.shape)
        self.numbers = tuple(dict.fromkeys(name for part in parts for name in part.numbers))
        self.levels = {name: labels for part in parts for name, labels in part.levels.items()}
        self.periods = common_periods(parts)
        self.missing = [name for part in parts for name in part.missing]
        if any(part.slots for part in parts):
            self.slots = prod(part.slots or part.size for part in parts)
        self.unbounded = any(np.any(part.unbounded) for part in parts)
        self.amplification = prod(part.amplification for part in parts)

    @property
    def parts(self) -> tuple[Basis, ...]:
        return self._parts

    @cached_property
    def _subsets(self) -> list[tuple[int, ...]]:
        """The parts that are left when any of the shifted ones are taken out: the fewest first, and all last."""
        choices = product(*([(), (k,)] if part.is_shifted else [(k,)] for k, part in enumerate(self.parts)))
        return [sum(choice, ()) for choice in choices]

    @cached_property
    def margins(self) -> tuple[Basis, ...]:
        return tuple(product_of([self.parts[k] for k in subset]) for subset in self._subsets[:-1] if subset)

    @property
    def extrapolated(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.parts for name in part.extrapolated))

    def names(self) -> list[str]:
        return ["*".join(names) for names in product(*(part.names() for part in self.parts))]

    def labels(self, chosen: Integers) -> Labels:
        pairs = zip(self.parts, np.unravel_index(chosen, self.shape), strict=True)
        return [part.labels(indices)[0] for part, indices in pairs]

    def find(self, labels: Labels) -> Integers:
        found = np.array([part.find([each]) for part, each in zip(self.parts, labels, strict=True)])
        return np.where(
            (found < 0).any(axis=0), -1, np.ravel_multi_index(tuple(found), self.shape, mode="clip")
        )

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        self.combine([part.entries(block) for part in self.parts], value, index)

    def combine(self, entries: Sequence[Entries], value: Floats, index: Index) -> None:
        indices, values = zip(*entries, strict=True)
        _combine(np.multiply, values, value)
        if self.slots:
            _combine(np.add, self._strided(indices, np.uint32), index)

    def _strided(self, indices: Sequence[Index], dtype: type) -> list[np.ndarray]:
        return [each * dtype(prod(self.shape[k + 1 :])) for k, each in enumerate(indices)]

    def joined(self, entries: Sequence[Entries]) -> Entries:
        """The products of these entries of the parts."""
        indices, values = zip(*entries, strict=True)
        dtype = np.uint32 if self.size < 2**32 else np.int64
        return _combine(np.add, self._strided(indices, dtype)), _combine(np.multiply, values)

    def lacks(self, block: Block) -> Flags:
        return np.logical_or.reduce([part.lacks(block) for part in self.parts])

    def stand_in(self, block: Block) -> Entries:
        return self.joined([part.stand_in(block) for part in self.parts])

    def stand_in_beyond(self, block: Block, part: int, values: Floats) -> Entries:
        entries = [each.stand_in(block) for each in self.parts]
        entries[part] = self.parts[part].stand_in_beyond(block, 0, values)
        return self.joined(entries)

    def _expanded(self, factors: Sequence[sparse.sparray]) -> sparse.csc_array:
        """The Kronecker product of the parts' matrices. All have the rows that `shift` describes."""
        matrices = [sparse.csr_array(each) for each in factors]
        blocks = []
        for subset in self._subsets:
            chosen = [each[1:] if k in subset else each[:1] for k, each in enumerate(matrices)]
            blocks.append(reduce(lambda left, right: sparse.kron(left, right, format="csr"), chosen))
        if self._subsets[0]:
            blocks.insert(0, sparse.csr_array((1, blocks[0].shape[1])))
        return sparse.vstack(blocks, format="csc")

    def shift(self, sign: int) -> sparse.csc_array:
        if len(self._subsets) == 1:
            return super().shift(sign)
        return self._expanded([part.shift(sign) for part in self.parts])

    def _means(self, place: int, scales: Scales | None) -> Floats | None:
        """A shifted part's means over the rows, if they can be summed from those of the product or a margin."""
        fixed = self._subsets[0]
        if scales is None or place in fixed or not all(self.parts[k].sums_to_one for k in fixed):
            return None
        subset = tuple(sorted((*fixed, place)))
        subsets = [each for each in self._subsets if each]
        start = sum(prod(self.shape[k] for k in each) for each in subsets[: subsets.index(subset)])
        shape = [self.shape[k] for k in subset]
        means = scales.means[start : start + prod(shape)].reshape(shape)
        return means.sum(axis=tuple(axis for axis, k in enumerate(subset) if k != place))

    def components(self, scales: Scales | None) -> list[VarianceComponent]:
        return self.own_components(scales, OtherBases())

    def own_components(self, scales: Scales | None, others: OtherBases) -> list[VarianceComponent]:
        """One for each choice of a component from every part. A shifted part is taken about its mean."""
        means = [self._means(place, scales) for place in range(len(self.parts))]
        choices = [
            part.components(None if mean is None else Scales(mean, np.ones(part.size)))
            for part, mean in zip(self.parts, means, strict=True)
        ]
        components = []
        for choice in product(*choices):
            varying = [k for k, component in enumerate(choice) if not component.is_constant]
            parts = [self.parts[k] for k in varying]
            if 0 < len(parts) < len(choice) and product_of(parts).key in others.keys:
                continue  # that basis has the very same component
            factor = self._expanded([_centred(*pair) for pair in zip(choice, means, strict=True)])[1:]
            curves = [k for k in varying if not self.parts[k].levels]
            superseded = [
                k for k in curves if self.parts[k].key in others.superseded and choice[k] is choices[k][0]
            ]
            if len(curves) == len(superseded) == 1:
                factor = _summing_to_zero(factor, [each.factor.shape[1] for each in choice], curves[0])
            if factor.shape[1]:
                components.append(_product_of(choice, factor))
        return components


def _product_of(parts: Sequence[VarianceComponent], factor: sparse.csc_array) -> VarianceComponent:
    return VarianceComponent(
        "*".join(each.label for each in parts),
        factor,
        is_constant=all(each.is_constant for each in parts),
        is_plain=factor.shape[1] <= FEW_LEVELS and all(each.is_plain or each.is_constant for each in parts),
        extent=prod(each.extent for each in parts),
    )


def _centred(component: VarianceComponent, means: Floats | None) -> sparse.sparray:
    """The component's factor, below the row of constants that gives each of its functions a mean of zero."""
    weights = sparse.csr_array((1, component.factor.shape[0]) if means is None else -means[None])
    return sparse.vstack([weights @ component.factor, component.factor])


def _summing_to_zero(factor: sparse.csc_array, shape: Sequence[int], axis: int) -> sparse.csc_array:
    """Without the curve that the levels share. The columns are a grid, with one level's curve along `axis`."""
    levels = prod(shape) // shape[axis]
    if levels > _MOST_TIED_LEVELS:
        return factor
    order = np.moveaxis(np.arange(prod(shape)).reshape(shape), axis, -1).ravel()
    contrasts = sparse.csc_array(helmert(levels).T)
    return factor[:, order] @ sparse.kron(contrasts, sparse.eye_array(shape[axis]), format="csc")


def product_of(parts: Sequence[Basis]) -> Basis:
    """The product of one part or more."""
    return parts[0] if len(parts) == 1 else TensorProduct(parts)


def common_periods(bases: Sequence[Basis]) -> dict[str, float]:
    """The period of each number in which all the bases that read it repeat alike."""
    periods = {name: period for basis in bases for name, period in basis.periods.items()}
    return {
        name: period
        for name, period in periods.items()
        if all(basis.periods.get(name) == period for basis in bases if name in basis.numbers)
    }


def _combine(operation: np.ufunc, arrays: Sequence[np.ndarray], out: np.ndarray | None = None) -> np.ndarray:
    """For arrays (k, rows), the operation on every choice of one line from each: (Πk, rows)."""
    result = arrays[0]
    rows = arrays[0].shape[1]
    for place, array in enumerate(arrays[1:], 2):
        shape = (len(result), len(array), rows)
        into = out.reshape(shape) if out is not None and place == len(arrays) else None
        result = operation(result[:, None], array, out=into).reshape(shape[0] * shape[1], rows)
    return result
