"""From a sample of rows to ordinary terms: the columns are vetted, searched, and accounted for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from blr_dask.arrays.block import Block, Floats, Levels
from blr_dask.arrays.threads import single_threaded
from blr_dask.auto.candidates import Part, Product
from blr_dask.auto.columns import Inputs, copy_warnings, unfit
from blr_dask.auto.encodings import Encoding, encodings_of
from blr_dask.auto.large_factor import best_factor, large_places
from blr_dask.auto.notes import described
from blr_dask.auto.search import SearchLimits, search
from blr_dask.features import Product as ProductTerm
from blr_dask.features.auto import Auto
from blr_dask.features.base import Term
from blr_dask.features.map import FeatureMap

_MOST_SEARCHES = 6
_FEWEST_ROWS = 3
_LARGE_LEVELS = 500
_NOISE_LIMITS = {"max_features": 150, "max_order": 1}
_NOISE_KNOTS = 12


@dataclass(frozen=True)
class Choice:
    """The terms for the mean and for the log variance, a few lines on them, and any warnings."""

    terms: tuple[Term, ...] = ()
    noise_terms: tuple[Term, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Sample:
    """The rows to search. The table has `growth` times as many."""

    block: Block
    weights: Floats
    growth: float
    timezone: str

    def vetted(self, inputs: Inputs) -> tuple[list[Encoding], dict[str, str]]:
        """The encodings of the usable columns, and why the others are not."""
        reasons = {name: reason for name in inputs.kinds if (reason := unfit(name, inputs, self.block))}
        encodings = [
            encoding
            for name in inputs.kinds
            if name not in reasons
            for encoding in encodings_of(name, inputs, self.block, self.timezone, self.growth)
        ]
        return encodings, reasons

    def searched(
        self, encodings: Sequence[Encoding], responses: Floats, term: Auto, effort: float
    ) -> tuple[list[Product], Floats]:
        """The products that any of the responses (count, rows) needs, and the residuals. They share the limits."""
        products: dict[Product, int] = {}
        residuals = []
        for done, response in enumerate(responses):
            room = (term.max_features - sum(products.values())) // (len(responses) - done)
            limits = SearchLimits(room, term.max_order, effort / len(responses), self.growth)
            found = search(encodings, response, self.weights, limits)
            products |= found.weights
            residuals.append(found.residuals)
        return list(products), np.array(residuals)

    def searched_with_large_factor(
        self, encodings: Sequence[Encoding], responses: Floats, term: Auto
    ) -> tuple[list[Product], Floats]:
        """One factor comes beside the limits if a quick additive model needs it. The rest then get half."""
        half = term.max_features // 2
        places = large_places(encodings, half)
        if places and len(responses):
            others = [
                replace(encoding, resolutions=()) if at in places else encoding
                for at, encoding in enumerate(encodings)
            ]
            _, residuals = self.searched(others, responses, Auto(max_features=half, max_order=1), effort=0.15)
            if large := best_factor(encodings, places, residuals, self.weights):
                rest = term.model_copy(update={"max_features": half})
                products, residuals = self.searched(others, responses - large.effects, rest, effort=0.85)
                encoding = encodings[large.place]
                factor = Part(
                    large.place, 0, encoding.column, encoding.resolutions[0].size, slots=1, role="alone"
                )
                return [(factor,), *products], residuals
        return self.searched(encodings, responses, term, effort=1.0)


def choose(
    term: Auto | None,
    sample: Block,
    targets: Mapping[str, Floats],
    *,
    inputs: Inputs | None,
    rows: int,
    weights: Floats | None = None,
    written: Sequence[Term] = (),
    timezone: str = "UTC",
    noise: Auto | None = None,
    noise_inputs: Inputs | None = None,
    can_eliminate: bool = False,
) -> Choice:
    """The terms that `term` and `noise` stand for, beside those `written`. The same sample gives the same.

    The fit will have about `rows` rows. `weights` are in proportion to the rows' precisions. If the
    fit `can_eliminate` a large factor, one may come beyond the default `max_features`.
    """
    if sample.rows < _FEWEST_ROWS:
        return Choice(notes=(f"Auto chose nothing, since {sample.rows} rows are too few to search.",))
    weights = np.ones(sample.rows) if weights is None else weights / weights.mean()
    searched = _Sample(_canonical(sample), weights, max(rows / sample.rows, 1.0), timezone)
    choice = Choice()
    with single_threaded():
        responses = _responses(targets, written, searched)
        if term and inputs:
            encodings, reasons = searched.vetted(inputs)
            if can_eliminate and "max_features" not in term.written() and not _has_large(written, sample):
                products, residuals = searched.searched_with_large_factor(encodings, responses, term)
            else:
                products, residuals = searched.searched(encodings, responses, term, effort=1.0)
            usable = [name for name in inputs.kinds if name not in reasons]
            choice = Choice(
                terms=tuple(each for each in _terms(products, encodings) if each not in written),
                notes=described("Auto", products, encodings, reasons, term.max_features),
                warnings=tuple(copy_warnings(usable, searched.block, targets)),
            )
        else:
            residuals = responses * np.sqrt(weights)
        if noise and noise_inputs:
            terms, notes = _for_noise(noise, noise_inputs, residuals, searched)
            choice = replace(choice, noise_terms=terms, notes=choice.notes + notes)
    return choice


def _has_large(written: Sequence[Term], sample: Block) -> bool:
    """Whether a written factor may be the one that the fit eliminates."""
    return any(
        len(sample.levels[name].present()) >= _LARGE_LEVELS for term in written for name in term.levels
    )


def _canonical(sample: Block) -> Block:
    """With each column's labels sorted, and only those in use, as any chunking of the table would give them."""
    levels = {}
    for name, each in sample.levels.items():
        labels = tuple(sorted(each.present()))
        levels[name] = Levels(each.recoded({label: code for code, label in enumerate(labels)}), labels)
    return Block(sample.rows, sample.numbers, levels)


def _responses(targets: Mapping[str, Floats], written: Sequence[Term], sample: _Sample) -> Floats:
    """(count, rows): what the written terms leave of each target, or of many targets' leading components."""
    values = np.array([each - np.median(each) for each in targets.values()])
    values = values[np.ptp(values, axis=1) > 0]
    values /= np.abs(values).max(axis=1, keepdims=True)
    values = (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True)
    if len(values) > _MOST_SEARCHES:
        values = np.linalg.svd(values, full_matrices=False)[2][:_MOST_SEARCHES]
    return _unexplained(values, written, sample) if written and len(values) else values


def _unexplained(responses: Floats, written: Sequence[Term], sample: _Sample) -> Floats:
    """The residuals of a light ridge on the written terms."""
    features = FeatureMap.learned(written, sample.block, intercept=True, keeps_missing=True)
    encoded = features.encoded(sample.block)
    roots = np.sqrt(sample.weights)
    design = sparse.diags_array(roots) @ sparse.hstack([basis.matrix(encoded) for basis in features.bases])
    norms = np.sqrt(design.power(2).sum(axis=0))
    design = design @ sparse.diags_array(1 / np.where(norms > 0, norms, 1.0))
    damping = np.sqrt(features.size) / sample.block.rows
    fits = [design @ lsqr(design, each * roots, damping, iter_lim=200)[0] for each in responses]
    return responses - np.array(fits) / roots


def _for_noise(
    term: Auto, inputs: Inputs, residuals: Floats, sample: _Sample
) -> tuple[tuple[Term, ...], tuple[str, ...]]:
    """A few coarse terms for the log of the squared residuals, which outliers cannot lead astray."""
    encodings, reasons = sample.vetted(inputs)
    encodings = [
        replace(
            encoding,
            resolutions=[
                resolution
                for resolution in encoding.resolutions
                if encoding.kind == "levels" or resolution.size <= _NOISE_KNOTS
            ],
        )
        for encoding in encodings
    ]
    squares = [each**2 for each in residuals if each.any()]
    logs = np.array([np.log(each + 0.1 * np.median(each[each > 0])) for each in squares])
    term = term.model_copy(
        update={key: value for key, value in _NOISE_LIMITS.items() if key not in term.written()}
    )
    products, _ = replace(sample, weights=np.ones(sample.block.rows)).searched(
        encodings, logs, term, effort=0.15
    )
    return _terms(products, encodings), described("For the noise, auto", products, encodings, reasons, None)[
        :1
    ]


def _terms(products: Iterable[Product], encodings: Sequence[Encoding]) -> tuple[Term, ...]:
    """Main effects first and then products, with the terms of one set of inputs side by side."""
    terms: list[Term] = []
    for product in sorted(products, key=lambda each: (len(each), [factor.encoding for factor in each], each)):
        parts = tuple(encodings[factor.encoding].resolutions[factor.step].term for factor in product)
        terms.append(parts[0] if len(parts) == 1 else ProductTerm(of=parts, cells="seen"))
    return tuple(terms)
