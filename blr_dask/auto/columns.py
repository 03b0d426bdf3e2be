"""Which columns the search reads, and which it sets aside unsearched."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from blr_dask.arrays.block import Block, Floats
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


@dataclass(frozen=True)
class Inputs:
    """The columns to search, with their kinds. `named` says that the user listed them.

    `calendars` has the calendar of each column of dates that are not Gregorian, and `timezones` the zone
    whose clock a column's cycles follow.
    """

    kinds: Mapping[str, str]
    named: bool = False
    calendars: Mapping[str, str | None] = field(default_factory=dict)
    timezones: Mapping[str, str] = field(default_factory=dict)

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

    def timezone(self, name: str, times: Floats) -> str | None:
        """The clock of a column with these times. Whole days are the same days on every clock."""
        return None if are_whole(times) or self.calendars.get(name) else self.timezones.get(name)


def inputs(
    term: Auto,
    kinds: Mapping[str, str],
    reserved: Collection[str],
    calendars: Mapping[str, str | None] | None = None,
    timezones: Mapping[str, str] | None = None,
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
        timezones=timezones or {},
    )


def are_bounds(name: str) -> bool:
    """Whether the column holds the edges of a coordinate's cells, as `time_bnds` does in climate data."""
    return bool(_BOUNDS.search(name))


def is_code(name: str, values: Floats) -> bool:
    """Whether these numbers are labels, whose order means nothing."""
    return bool(_CODE.search(name)) and are_whole(values[~np.isnan(values)])


def are_whole(values: Floats) -> bool:
    """Whether all are whole numbers, and none is missing."""
    return bool((values == np.round(values)).all())


def unfit(name: str, chosen: Inputs, sample: Block) -> str | None:
    """Why the column is not worth a search, or None if it is."""
    is_text = chosen.kinds[name] == "text"
    values = as_numbers(sample, name)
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
    is_number = chosen.kinds[name] == "number"
    if (is_text or (is_number and is_code(name, present))) and distinct > 0.9 * len(present):
        return IDENTIFIER
    is_serial = is_number and _SERIAL.search(name) and are_whole(present)
    return IDENTIFIER if is_serial and distinct == len(present) else None


def as_numbers(sample: Block, name: str) -> Floats:
    """A column's values, or for text the codes of its levels. NaN is a missing value."""
    if name in sample.numbers:
        return sample.numbers[name]
    codes = sample.levels[name].codes
    return np.where(codes < 0, np.nan, codes)
