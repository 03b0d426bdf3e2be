"""Treatment contrasts: the weights restated so that each level is compared with a reference level."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product

import numpy as np
from scipy import sparse

from blr_dask.features.basis import Basis, distinct
from blr_dask.features.cells import SeenCells

Reference = Callable[[Basis], int]  # the feature of a basis with which its others are compared
_NamedContrasts = tuple[list[str], sparse.csr_array]  # some coefficients' names, and each as a sum of weights


@dataclass(frozen=True)
class Contrasts:
    """The coefficients with these `names` are `matrix` (coefficients, features) times the weights."""

    names: list[str]
    matrix: sparse.csr_array

    @staticmethod
    def of(bases: Sequence[Basis], places: Sequence[slice], reference: Reference) -> "Contrasts":
        """A basis that sums to one loses its reference, whose weight goes to the term of next lower order.

        So a factor's goes to the intercept, and that of a slope for each level goes to the common slope.
        """
        blocks: dict[Hashable, _NamedContrasts] = {}
        identity = sparse.eye_array(places[-1].stop, format="csr")
        for basis, place in zip(bases, places, strict=True):
            parts = [basis] if isinstance(basis, SeenCells) else basis.parts
            for key, (names, matrix) in _blocks(parts, reference):
                matrix = matrix @ identity[place]
                blocks[key] = names, blocks[key][1] + matrix if key in blocks else matrix
        names = distinct(name for own, _ in blocks.values() for name in own)
        return Contrasts(names, sparse.vstack([matrix for _, matrix in blocks.values()], format="csr"))


def _blocks(parts: Sequence[Basis], reference: Reference) -> Iterator[tuple[Hashable, _NamedContrasts]]:
    """For each choice of parts to hold at their reference: the keys of the other parts, and their coefficients."""
    for choice in product(*(_choices(part, reference) for part in parts)):
        varying = [(part, names) for part, (names, _) in zip(parts, choice, strict=True) if names is not None]
        names = ["*".join(each) or "intercept" for each in product(*(names for _, names in varying))]
        matrix = reduce(partial(sparse.kron, format="csr"), (matrix for _, matrix in choice))
        yield tuple(part.key or id(part) for part, _ in varying), (names, matrix)


def _choices(part: Basis, reference: Reference) -> list[tuple[list[str] | None, sparse.csr_array]]:
    """The part at its reference, which has no name, and its differences from that; or else the part as it is."""
    names = part.names()
    identity = sparse.eye_array(part.size, format="csr")
    if not part.sums_to_one:
        return [(names, identity)]
    base = reference(part)
    others = np.delete(np.arange(part.size), base)
    differences = identity[others] - identity[np.full(len(others), base)]
    return [(None, identity[[base]]), ([names[each] for each in others], differences)]
