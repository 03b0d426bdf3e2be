"""Which columns the search reads, which it sets aside unsearched, and which look too good to be true."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.stats import rankdata

from blr_dask.arrays.block import Block, Floats, Levels
from blr_dask.errors import BlrError, suggestion
from blr_dask.features.auto import Auto

_MOST_ROWS = 65_536
_FEWEST_ROWS = 4096
_MOST_VALUES = 2**21
_CODE = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|code|zip|zipcode|postcode|sku)$|^id[\W_])"
    r"|(?i:^(index|idx|row|rowid|row.?(names?|no|num|number)|column0|unnamed.*|__index_level_\d+__)$)"
    r"|[a-z](Id|ID)$"
)
_SERIAL = re.compile(r"(?i:[\W_](no|nr|num|number)$|^serial$)")
_BOUNDS = re.compile(r"_bnds(\[\d+\])?$|_bounds\[[01]\]$")
IDENTIFIER = "like an identifier"
_COPYING = 0.99  # the share of a target's variance that one column explains
_FEWEST_ROWS_TO_ACCUSE = 30
_ROWS_TO_COMPARE = 4096


@dataclass(frozen=True)
class Inputs:
    """The columns to search, with their kinds. `named` says that the user listed them.

    `calendars` has the calendar of each column of dates that are not Gregorian.
    """

    kinds: Mapping[str, str]
    named: bool = False
    calendars: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def numbers(self) -> tuple[str, ...]:
        """The columns to read as numbers."""
        return tuple(name for name, kind in self.kinds.items() if kind != "text")

    @property
    def levels(self) -> tuple[str, ...]:
        """The columns to read as levels: text, and numbers that are named like codes."""
        return tuple(
            name
            for name, kind in self.kinds.items()
            if kind == "text" or (kind == "number" and _CODE.search(name))
        )

    @property
    def rows(self) -> int:
        """The size of the sample to search."""
        return int(np.clip(_MOST_VALUES // max(len(self.kinds), 1), _FEWEST_ROWS, _MOST_ROWS))


def inputs(
    term: Auto,
    kinds: Mapping[str, str],
    reserved: Collection[str],
    calendars: Mapping[str, str | None] | None = None,
) -> Inputs:
    """The columns that the term may use, among the table's `kinds`. Targets, for one, are `reserved`."""

    def found(name: str, key: str) -> str:
        alike = [each for each in kinds if each.strip().casefold() == name.strip().casefold()]
        if name not in kinds and len(alike) != 1:
            raise BlrError(
                f"The `{key}` of auto has {name!r}, which is not a column. {suggestion(name, kinds)}"
            )
        return name if name in kinds else alike[0]

    listed = [found(name, "columns") for name in term.columns or ()]
    if taken := [name for name in listed if name in reserved]:
        raise BlrError(
            f"The `columns` of auto has {taken[0]!r}, which the job uses as a target, or for its noise or "
            "groups. Remove it from the list."
        )
    barred = {
        *reserved,
        *(() if listed else filter(are_bounds, kinds)),
        *(found(name, "exclude") for name in term.exclude),
    }
    return Inputs(
        {name: kinds[name] for name in listed or kinds if name not in barred},
        named=bool(listed),
        calendars=calendars or {},
    )


def are_bounds(name: str) -> bool:
    """Whether the column holds the edges of a coordinate's cells, as `time_bnds` does in climate data."""
    return bool(_BOUNDS.search(name))


def is_code(name: str, values: Floats) -> bool:
    """Whether these numbers are labels, whose order means nothing."""
    return bool(_CODE.search(name)) and _are_whole(values[~np.isnan(values)])


def _are_whole(values: Floats) -> bool:
    return bool((values == np.round(values)).all())


def unfit(name: str, chosen: Inputs, sample: Block) -> str | None:
    """Why the column is not worth a search, or None if it is."""
    is_text = chosen.kinds[name] == "text"
    values = _as_numbers(sample.levels[name]) if is_text else sample.numbers[name]
    present = values[~np.isnan(values)]
    if not len(present):
        return "empty"
    if np.isinf(present).any():
        return "with infinite values"
    distinct = len(np.unique(present))
    if distinct == 1 and len(present) == len(values):
        return "constant"
    if chosen.named or distinct < 4:
        return None
    if (is_text or (name in chosen.levels and is_code(name, present))) and distinct > 0.9 * len(present):
        return IDENTIFIER
    is_serial = chosen.kinds[name] == "number" and _SERIAL.search(name) and _are_whole(present)
    return IDENTIFIER if is_serial and distinct == len(present) else None


def _as_numbers(levels: Levels) -> Floats:
    return np.where(levels.codes < 0, np.nan, levels.codes)


def copy_warnings(names: Collection[str], sample: Block, targets: Mapping[str, Floats]) -> Iterator[str]:
    """A warning for each of these columns that all but copies a target."""
    step = -(-sample.rows // _ROWS_TO_COMPARE)
    rows = sample[::step]
    values = np.array(list(targets.values()))[:, ::step]
    for name in names:
        shares = _shares_explained(name, rows, values)
        if shares.max() >= _COPYING:
            yield (
                f"Column {name!r} all but copies the target {list(targets)[shares.argmax()]!r}: alone it "
                f"explains {shares.max():.1%} of it. If it will not be known when you predict, list it under "
                "`exclude` of auto."
            )


def _shares_explained(name: str, sample: Block, targets: Floats) -> Floats:
    """Of each target (targets, rows): by a line through the values or their ranks, or by the levels' means."""
    values = sample.numbers[name] if name in sample.numbers else _as_numbers(sample.levels[name])
    known = ~np.isnan(values)
    values = values[known]
    targets = targets[:, known]
    if len(values) < _FEWEST_ROWS_TO_ACCUSE:
        return np.zeros(len(targets))
    if name in sample.numbers:
        by_rank = _unit(rankdata(targets, axis=1)) @ _unit(rankdata(values))
        return np.maximum(by_rank**2, (_unit(targets) @ _unit(values)) ** 2)
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if (spare := len(values) - len(counts)) < _FEWEST_ROWS_TO_ACCUSE:
        return np.zeros(len(targets))
    between = np.array([np.sum(np.bincount(codes, each) ** 2 / counts) for each in _unit(targets)])
    return 1 - (1 - between) * (len(values) - 1) / spare


def _unit(values: Floats) -> Floats:
    """Centred and of length one along the last axis, or zero if constant."""
    centred = values - np.median(values, axis=-1, keepdims=True)
    centred /= np.maximum(np.abs(centred).max(axis=-1, keepdims=True), 1e-300)
    centred -= centred.mean(axis=-1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=-1, keepdims=True), 1e-300)
