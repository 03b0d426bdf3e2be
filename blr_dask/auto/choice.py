"""From a sample of rows to ordinary terms: the columns are vetted, searched, and accounted for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from blr_dask.arrays.block import Block, Floats, Integers, Levels
from blr_dask.arrays.threads import single_threaded
from blr_dask.auto.candidates import PartProduct
from blr_dask.auto.columns import Inputs, unfit
from blr_dask.auto.copies import copy_warnings, first_occurrences
from blr_dask.auto.encodings import Encoding
from blr_dask.auto.large_factor import AllRows, LargeFactor, LargeFactorScreen
from blr_dask.auto.menu import Menu, SearchSample
from blr_dask.auto.notes import on_chosen, on_left_out
from blr_dask.auto.pilot import ridge_effects
from blr_dask.auto.search import SearchLimits, search
from blr_dask.auto.shortlist import shortlisted
from blr_dask.features import Product
from blr_dask.features.auto import Auto
from blr_dask.features.base import Term
from blr_dask.features.map import FeatureMap

_MOST_SEARCHES = 6
_FEWEST_ROWS = 3
_LARGE_LEVELS = 500
_QUICK = 0.15  # of the usual effort
_SECOND = 0.3  # the same, for a search beside a large factor
_NOISE_LIMITS = {"max_features": 150, "max_order": 1}
_NOISE_KNOTS = 12


@dataclass(frozen=True)
class Choice:
    """The terms for the mean and for the log variance, a few lines on them, and any warnings."""

    terms: tuple[Term, ...] = ()
    noise_terms: tuple[Term, ...] = ()
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def choose(
    term: Auto | None,
    sample: Block,
    targets: Mapping[str, Floats],
    *,
    inputs: Inputs | None,
    rows: int,
    weights: Floats | None = None,
    written: Sequence[Term] = (),
    noise: Auto | None = None,
    noise_inputs: Inputs | None = None,
    all_rows: AllRows | None = None,
    drifts_along: str | None = None,
    effort: float = 1.0,
) -> Choice:
    """The terms that `term` and `noise` stand for, beside those `written`. The same sample gives the same.

    The `targets` are on the scale to search, and the sample has them as they were observed. The fit will have about
    `rows` rows. `weights` are in proportion to the rows' precisions. If `all_rows` are given, they are screened for
    one large factor, which comes beyond the default `max_features`. A column that the level `drifts_along` gets no
    trend of its own. `effort` is a share of the usual effort.
    """
    if sample.rows < _FEWEST_ROWS:
        return Choice(notes=(f"Auto chose nothing, since {sample.rows} rows are too few to search.",))
    growth = max(rows / sample.rows, 1.0)
    weights = np.ones(sample.rows) if weights is None else weights
    choice = Choice()
    if inputs and (firsts := _without_repeats(inputs, written, sample, targets)) is not None:
        note = (
            f"Auto searched only the first of each set of identical rows: {len(firsts):,} of {sample.rows:,}."
        )
        choice = Choice(notes=(note,))
        sample = sample[firsts]
        weights = weights[firsts]
        targets = {name: values[firsts] for name, values in targets.items()}
        if all_rows:  # whose repeats would predict each other
            all_rows = replace(all_rows, summed=None)
    searched = SearchSample(_canonical(sample), weights / weights.mean(), growth)
    with single_threaded():
        components = _components(targets)
        responses = _unexplained(components, written, searched)
        residuals = responses * np.sqrt(searched.weights)
        if term and inputs:
            menu = shortlisted(Menu.of(inputs, searched), searched, responses, drifts_along)
            menu = menu.revised(inputs, searched, responses, drifts_along)
            products, residuals = _search_all(searched, menu.encodings, responses, term, effort)
            large = []
            if all_rows and "max_features" not in term.written() and not _has_large(written, sample):
                screen = LargeFactorScreen(
                    searched, menu.encodings, products, written, targets, components, residuals
                )
                best = screen.best(term.max_order, weights, all_rows)
                if best and (found := _beside(best, screen, responses, term, all_rows)):
                    products, residuals = found
                    large = [best]
            used = [*products, *(each.parts for each in large)]
            left_out = on_left_out(used, menu, searched.block, term.max_features, drifts_along)
            terms = _terms(products, menu.encodings)
            terms += tuple(each for factor in large for each in factor.terms if each not in terms)
            choice = Choice(
                terms=tuple(each for each in terms if each not in written),
                notes=(
                    on_chosen("Auto", products, menu.encodings, bool(written or drifts_along or large)),
                    *(each.note for each in large),
                    *left_out,
                    *choice.notes,
                ),
                warnings=tuple(copy_warnings(menu.columns, searched.block, targets)),
            )
        if noise and noise_inputs:
            terms, note = _for_noise(noise, noise_inputs, residuals, searched)
            choice = replace(choice, noise_terms=terms, notes=(*choice.notes, note))
    return choice


def _without_repeats(
    inputs: Inputs, written: Sequence[Term], sample: Block, targets: Mapping[str, Floats]
) -> Integers | None:
    """The rows to search if some were delivered several times, which would make chance look like an effect."""
    names = [name for name in inputs.kinds if not unfit(name, inputs, sample)]
    names += [name for term in written for name in (*term.numbers, *term.levels)]
    # A target that one factor decides looks the same.
    if len(names) <= 1 and not set(names) - set(sample.levels):
        return None
    firsts = first_occurrences(sample, names, targets)
    return firsts if firsts is not None and len(firsts) >= _FEWEST_ROWS else None


def _search_all(
    sample: SearchSample, encodings: Sequence[Encoding], responses: Floats, term: Auto, effort: float
) -> tuple[list[PartProduct], Floats]:
    """The products that any of the responses (count, rows) needs, and the residuals. They share the limits."""
    products: dict[PartProduct, int] = {}
    residuals = []
    for done, response in enumerate(responses):
        room = (term.max_features - sum(products.values())) // (len(responses) - done)
        limits = SearchLimits(room, term.max_order, effort / len(responses), sample.growth)
        found = search(encodings, response, sample.weights, limits)
        products |= found.weights
        residuals.append(found.residuals)
    return list(products), np.array(residuals)


def _beside(
    large: LargeFactor, screen: LargeFactorScreen, responses: Floats, term: Auto, table: AllRows
) -> tuple[list[PartProduct], Floats] | None:
    """A second search, of what a large factor leaves. None if it leaves too little room to do better than the first."""
    sample = screen.sample
    usual = large.room(term.max_features)
    for room in (usual, usual // 3, usual // 9, usual // 27):
        limited = term.model_copy(update={"max_features": room})
        products, residuals = _search_all(
            sample, screen.encodings, responses - large.effects, limited, _SECOND
        )
        if large.fits_beside(products, sample.block.rows * sample.growth, table.has_robust_errors):
            is_better = room == usual or np.sum(residuals**2) < np.sum(screen.residuals**2)
            return (products, residuals) if is_better else None
    return None


def _has_large(written: Sequence[Term], sample: Block) -> bool:
    """Whether a written factor, or a product of some, may be the one that the fit eliminates."""
    for term in written:
        counts = [len(sample.levels[name].present()) for name in term.levels]
        if (prod(counts) if term.needs_cells else max(counts, default=0)) >= _LARGE_LEVELS:
            return True
    return False


def _canonical(sample: Block) -> Block:
    """With each column's labels sorted, and only those in use, as any chunking of the table would give them."""
    levels = {}
    for name, each in sample.levels.items():
        labels = tuple(sorted(each.present()))
        levels[name] = Levels(each.recoded({label: code for code, label in enumerate(labels)}), labels)
    return Block(sample.rows, sample.numbers, levels)


def _components(targets: Mapping[str, Floats]) -> Floats:
    """(count, rows): each target, standardised, or many targets' leading components."""
    values = np.array([each - np.median(each) for each in targets.values()])
    values = values[np.ptp(values, axis=1) > 0]
    values /= np.abs(values).max(axis=1, keepdims=True)
    values = (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True)
    if len(values) > _MOST_SEARCHES:
        values = np.linalg.svd(values, full_matrices=False)[2][:_MOST_SEARCHES]
    return values


def _unexplained(values: Floats, written: Sequence[Term], sample: SearchSample) -> Floats:
    """What the written terms leave of each of the responses (count, rows)."""
    if not written or not len(values):
        return values
    features = FeatureMap.learned(written, sample.block, intercept=True, keeps_missing=True)
    encoded = features.encoded(sample.block)
    designs = [basis.matrix(encoded) for basis in features.bases]
    return values - np.array(
        [ridge_effects(designs, each, sample.weights, 200).sum(axis=0) for each in values]
    )


def _for_noise(
    term: Auto, inputs: Inputs, residuals: Floats, sample: SearchSample
) -> tuple[tuple[Term, ...], str]:
    """A few coarse terms for the log of the squared residuals, which outliers cannot lead astray, and a note."""
    squares = [each**2 for each in residuals if each.any()]
    logs = np.array([np.log(each + 0.1 * np.median(each[each > 0])) for each in squares])
    limits = {key: value for key, value in _NOISE_LIMITS.items() if key not in term.written()}
    unweighted = replace(sample, weights=np.ones(sample.block.rows))
    encodings = shortlisted(Menu.of(inputs, sample), unweighted, logs).coarse(_NOISE_KNOTS).encodings
    products, _ = _search_all(unweighted, encodings, logs, term.model_copy(update=limits), _QUICK)
    return _terms(products, encodings), on_chosen("For the noise, auto", products, encodings)


def _terms(products: Iterable[PartProduct], encodings: Sequence[Encoding]) -> tuple[Term, ...]:
    """Main effects first and then products, with the terms of one set of inputs side by side."""
    terms: list[Term] = []
    for product in sorted(products, key=lambda each: (len(each), [part.encoding for part in each], each)):
        parts = tuple(encodings[part.encoding].resolutions[part.step].term for part in product)
        terms.append(parts[0] if len(parts) == 1 else Product(of=parts, cells="seen"))
    return tuple(terms)
