"""The coordinates of a grid, held in the calling process so that predictions can carry them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from blr_dask.errors import BlrError
from blr_dask.sources.calendars import DAY, Clock
from blr_dask.sources.grid.decoding import MARKER_KEYS, PACKING_KEYS, RANGE_KEYS, TIME_KEYS, Decoding
from blr_dask.sources.values import as_numbers, as_raw

_SPENT_KEYS = (*MARKER_KEYS, *PACKING_KEYS, "_Unsigned", "dtype", "_ARRAY_DIMENSIONS", "coordinates")


def decode_coordinate(
    stored: NDArray[Any], dims: Sequence[str], attributes: Mapping[str, Any], decoding: Decoding
) -> xr.Variable:
    """A coordinate from its stored values. Dates that xarray would not give as NumPy's stay as counts."""
    decoding = replace(decoding, clock=None)
    column = decoding.column(stored.dtype)
    assert column is not None
    values = np.empty(stored.shape, column.raw)
    if stored.size:
        values = as_raw(decoding.apply(stored.reshape(-1)), column.raw).reshape(stored.shape)
    spent = set(_SPENT_KEYS)
    if decoding.unpacking:
        spent.update(RANGE_KEYS)
    if values.dtype.kind in "mM":
        spent.update(TIME_KEYS)
    kept = {key: _plain(value) for key, value in attributes.items() if key not in spent}
    return xr.Variable(dims, values, kept)


def _plain(attribute: Any) -> Any:
    return attribute.tolist() if isinstance(attribute, np.ndarray | np.generic) else attribute


def join_coordinates(files: Mapping[str, Mapping[str, xr.Variable]], dim: str) -> dict[str, xr.Variable]:
    """The coordinates of files, given by location, that follow one another along `dim`."""
    (place, own), *_ = files.items()
    coordinates = {}
    for name, first in own.items():
        pieces = {location: each[name] for location, each in files.items() if name in each}
        if len(pieces) < len(files):
            continue
        if dim in first.dims:
            # Counts reach every date, which NumPy's nanoseconds do not.
            first = next((piece for piece in pieces.values() if Clock.of(piece.attrs)), first)
            alike = [
                _on_clock_of(first, piece, f"{name!r} of {location}") for location, piece in pieces.items()
            ]
            coordinates[name] = xr.Variable.concat(alike, dim)
        elif all(first.equals(piece) for piece in pieces.values()):
            coordinates[name] = first
        elif first.ndim:
            raise BlrError(
                f"The coordinate {name!r} differs between {place} and other files of the source. "
                "Put them on one grid."
            )
    return coordinates


def _on_clock_of(first: xr.Variable, piece: xr.Variable, place: str) -> xr.Variable:
    """The piece, counted as `first` is. Yearly files often count from their own first day."""
    wanted = Clock.of(first.attrs)
    own = Clock.of(piece.attrs)
    if wanted == own:
        return piece
    is_date = all(clock or each.dtype.kind == "M" for clock, each in ((wanted, first), (own, piece)))
    if not (wanted and is_date) or wanted.calendar != (own and own.calendar):
        raise BlrError(f"The coordinate {place} is not in the calendar of the other files. Convert it.")
    counts = piece.values.astype(float) if own else as_numbers(piece.values)
    own = own or Clock(DAY, 0, None)
    return xr.Variable(piece.dims, (counts * own.unit + own.epoch - wanted.epoch) / wanted.unit, first.attrs)
