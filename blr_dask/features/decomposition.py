"""A functional ANOVA decomposition: the fitted function as a sum of main effects and interactions.

Overlapping terms can divide a function among them in many ways. Here an interaction gives up all that the effects
of lower order can fit of it, by least squares over the training rows, and keeps only the rest.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.features.basis import Basis, distinct
from blr_dask.features.map import FeatureMap

Gram = Callable[[Integers, Integers], Floats | sparse.sparray]  # the mean over the rows of φ[these]·φ[those]ᵀ

_DAMPING = 0.01  # of one row's weight, so that a curve does not swing to fit a row that barely touches it
_LARGEST_DENSE = 4000


@dataclass(frozen=True)
class Effect:
    """A main effect or an interaction: the bases at some `positions` of a map, which are shown as one."""

    name: str
    features: FeatureMap
    positions: tuple[int, ...]

    @cached_property
    def bases(self) -> list[Basis]:
        """Those that were written come first."""
        return [self.features.bases[each] for each in self.positions]

    @cached_property
    def columns(self) -> Integers:
        """Its features."""
        return _columns(self.features, self.positions)

    @cached_property
    def order(self) -> tuple[int, int]:
        """How many inputs and cycles it reads, and the most parts of any of its bases."""
        return len(views_of(self.bases[0])), max(len(basis.parts) for basis in self.bases)

    def is_part_of(self, other: "Effect") -> bool:
        """Whether the other is a product, and this is of lower order in the same inputs."""
        is_within = views_of(self.bases[0]) <= views_of(other.bases[0])
        return other.order[1] > 1 and self.order < other.order and is_within and self.order[0] > 0


@dataclass(frozen=True)
class EffectWeights:
    """An effect as a linear combination of features: `weights` (features, functions) on the bases at `positions`."""

    effect: Effect
    positions: tuple[int, ...]
    weights: Floats
    is_as_fitted: bool  # the decomposition moved nothing to it or from it

    @cached_property
    def columns(self) -> Integers:
        """The features that the weights are for."""
        return _columns(self.effect.features, self.positions)

    def design(self, encoded: Block) -> Floats | sparse.csr_array:
        """Those features in these rows, as (rows, features): sparse, unless much of it is filled."""
        bases = self.effect.features.bases
        design = sparse.hstack([bases[each].matrix(encoded) for each in self.positions], format="csr")
        return design.toarray() if 4 * design.nnz > encoded.rows * design.shape[1] else design


def inputs_of(basis: Basis) -> tuple[str, ...]:
    """The columns that a basis reads, in the order of its parts."""
    return tuple(dict.fromkeys(name for part in basis.parts for name in (*part.levels, *part.numbers)))


def views_of(basis: Basis) -> frozenset[tuple[str, float | None]]:
    """Each input with its period, if it has one: the hour and the weekday of one column are read apart."""
    return frozenset((name, part.periods.get(name)) for part in basis.parts for name in inputs_of(part))


def _columns(features: FeatureMap, positions: Sequence[int]) -> Integers:
    return np.concatenate(
        [np.arange(features.places[each].start, features.places[each].stop) for each in positions]
    )


def _effects(features: FeatureMap, key: Callable[[int], Hashable]) -> list[Effect]:
    """Written bases with one key are read together. An implied one joins its like, or else its product."""
    members: dict[Hashable, list[int]] = {}
    alike: dict[Hashable, Hashable] = {}
    for position in range(int(features.intercept), len(features.bases)):
        owner = features.owners[position]
        views = views_of(features.bases[position])
        own = alike.get(views, key(owner)) if owner != position else key(position)
        members.setdefault(own, []).append(position)
        if owner == position:
            alike.setdefault(views, own)
    names = distinct(features.bases[each[0]].label for each in members.values())
    return [Effect(name, features, tuple(each)) for name, each in zip(names, members.values(), strict=True)]


def by_basis(features: FeatureMap) -> list[Effect]:
    """One for each basis that the job's terms make."""
    return _effects(features, lambda position: position)


def by_view(features: FeatureMap) -> list[Effect]:
    """One for each set of inputs and their periods."""
    return _effects(features, lambda position: views_of(features.bases[position]))


def by_term(effects: Sequence[Effect]) -> dict[str, list[Effect]]:
    """Effects by their set of inputs. A term is named for its one written basis, or else for those inputs."""
    by_inputs: dict[frozenset[str], list[Effect]] = {}
    for effect in effects:
        by_inputs.setdefault(frozenset(inputs_of(effect.bases[0])), []).append(effect)
    names = []
    for members in by_inputs.values():
        first = members[0].bases[0]
        owners = members[0].features.owners
        written = sum(owners[position] == position for each in members for position in each.positions)
        is_piece = written > 1 or any(part.is_local and part.numbers for part in first.parts)
        names.append("*".join(inputs) if is_piece and (inputs := inputs_of(first)) else first.label)
    return dict(zip(distinct(["intercept", *names])[1:], by_inputs.values(), strict=True))


def decomposed(
    effects: Sequence[Effect], weights: Floats, gram: Gram | None, rows: int
) -> Iterator[EffectWeights]:
    """Each effect's part of the functions with these `weights` (features, functions), highest order first.

    The parts and a constant sum to the functions. Without a `gram`, of so many `rows`, nothing is moved.
    """
    weights = weights.copy()
    for effect in sorted(effects, key=lambda each: each.order, reverse=True):
        features = effect.features
        own = weights[effect.columns]
        lower = [position for each in effects if each.is_part_of(effect) for position in each.positions]
        if not lower or gram is None:
            yield EffectWeights(
                effect, effect.positions, own, gram is None or not any(map(effect.is_part_of, effects))
            )
            continue
        if features.intercept:
            lower.append(0)
        columns = _columns(features, lower)
        damping = np.concatenate([_damping(features.bases[each]) for each in lower]) / rows
        solve = _solver(gram(columns, columns), damping)
        cross = gram(columns, effect.columns)
        moved = solve(_dense(cross)) @ own if own.shape[1] > len(own) else solve(cross @ own)
        weights[columns] += moved
        yield EffectWeights(effect, (*effect.positions, *lower), np.vstack([own, -moved]), False)


def _dense(matrix: Floats | sparse.sparray) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _damping(basis: Basis) -> Floats:
    is_curve = any(part.is_smoother or part.slots > 1 for part in basis.parts) and not np.any(basis.unbounded)
    return np.full(basis.size, _DAMPING if is_curve else 0.0)


def _solver(gram: Floats | sparse.sparray, damping: Floats) -> Callable[[Floats], Floats]:
    """For the normal equations. A faint ridge picks among the solutions that dependent features allow."""
    squares = gram.diagonal()
    ridge = np.where(squares > 0, 1e-9 * squares + damping, 1.0)
    if len(squares) > _LARGEST_DENSE:
        return splu(
            sparse.csc_array(gram) + sparse.diags_array(ridge, format="csc"), diag_pivot_thresh=0.0
        ).solve
    factor = linalg.cho_factor(_dense(gram) + np.diag(ridge))
    return lambda right: linalg.cho_solve(factor, right)
