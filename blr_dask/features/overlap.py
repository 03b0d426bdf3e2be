"""What keeps overlapping terms harmless under the evidence prior.

Two curves of one input, on different knots, can almost cancel. Their small difference, blown up, fits fine
detail, so the evidence would let both be huge, and a new level's curve with them. So only the finest curve of
an input bends for all rows alike, and a product holds only what differs between its levels.
"""

from collections.abc import Hashable, Sequence

from blr_dask.features.basis import Basis
from blr_dask.features.tensor_product import product_of


def superseded_curves(bases: Sequence[Basis]) -> frozenset[Hashable]:
    """The keys of the curves, alone or in products, that another spline of the same curve has more knots than."""
    finest: dict[Hashable, int] = {}
    for basis in bases:
        if basis.curve_key:
            finest[basis.curve_key] = max(basis.size, finest.get(basis.curve_key, 0))
    parts = (part for basis in bases for part in basis.parts)
    return frozenset(part.key for part in parts if part.size < finest.get(part.curve_key, 0))


def implied_bases(written: Sequence[Basis], origin_free: bool) -> list[tuple[int, Basis]]:
    """The lower-order bases that products need and no term supplies, each with its product's position."""
    keys = {basis.key for basis in written}
    implied = []
    for owner, basis in enumerate(written):
        wanted = list(basis.margins)
        if origin_free and (shared := _shared_curve(basis, written)):
            wanted += [shared, *shared.margins]
        for each in wanted:
            if each.key not in keys:
                keys.add(each.key)
                implied.append((owner, each))
    return implied


def _shared_curve(basis: Basis, written: Sequence[Basis]) -> Basis | None:
    """What the levels of a curve per level have in common, if a term comes close to it but is not as fine."""
    curve = [part for part in basis.parts if not part.levels]
    if not basis.levels or not any(part.is_smoother for part in curve):
        return None
    keys = {part.key for part in curve}
    others = (part for each in written for part in each.parts if part.key not in keys)
    rivals = [part for part in others if part.is_smoother and set(part.numbers) & set(basis.numbers)]
    if not rivals or (len(curve) == 1 and keys <= superseded_curves(written)):
        return None
    return product_of(curve)
