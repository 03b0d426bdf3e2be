"""Stored values as their writer meant them, by the CF conventions: missing values, packing and dates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from blr_dask.sources.calendars import DAY, Clock
from blr_dask.sources.column_types import FLOAT, Column
from blr_dask.sources.values import label

MARKER_KEYS = ("_FillValue", "missing_value")
RANGE_KEYS = ("valid_range", "valid_min", "valid_max")
PACKING_KEYS = ("scale_factor", "add_offset")
TIME_KEYS = ("units", "calendar")

_ANY_VALUE = (-math.inf, math.inf)
_XARRAY_UNITS = ("days", "hours", "minutes", "seconds", "milliseconds", "microseconds", "nanoseconds")
_NANOSECOND_REACH = 290 * 365 * DAY  # seconds either side of 1970


@dataclass(frozen=True)
class Decoding:
    """The way from an array's stored values to their meaning.

    Stored values, taken as the type `view` if there is one, are missing when among the `markers` or outside
    `valid`. xarray then applies the attributes in `unpacking`. A `clock` gives the dates that xarray cannot.
    """

    view: np.dtype[Any] | None = None
    markers: tuple[Any, ...] = ()
    valid: tuple[float, float] = _ANY_VALUE
    unpacking: Mapping[str, Any] = field(default_factory=dict)
    clock: Clock | None = None
    units: str | None = None

    @staticmethod
    def of(attributes: Mapping[str, Any], dtype: np.dtype[Any]) -> "Decoding":
        """The decoding of an array of that stored type."""
        given = {key: value for key, value in attributes.items() if value is not None}
        markers = [marker for key in MARKER_KEYS for marker in _listed(given.get(key, ()))]
        if dtype.kind not in "iuf":
            return Decoding(markers=tuple(filter(None, map(label, markers))) if dtype.kind in "OSTU" else ())
        dtype = dtype.newbyteorder("=")
        view = None
        if dtype.kind != "f" and (unsigned := str(given.get("_Unsigned")).lower()) in ("true", "false"):
            view = np.dtype(f"{'u' if unsigned == 'true' else 'i'}{dtype.itemsize}")
        unpacking = {key: given[key] for key in PACKING_KEYS if key in given}
        units = str(given.get("units", "")).strip() or None
        clock = Clock.of(given)
        if given.get("dtype") == "bool":
            unpacking["dtype"] = "bool"
        elif str(given.get("dtype")).startswith("timedelta64"):
            unpacking |= {"dtype": given["dtype"], "units": units}
        elif clock and _suits_xarray(clock, str(units)):
            unpacking |= {key: given[key] for key in TIME_KEYS if key in given}
            unpacking["units"] = clock.plain_units(str(given["units"]))
            clock = None
        if dtype.kind != "f":
            markers += _packed_markers(given)
        valid = _valid_range(given, dtype if view is None else view)
        return Decoding(view, _stored_markers(markers, dtype, view), valid, unpacking, clock, units)

    @staticmethod
    def of_decoded(variable: xr.Variable, attributes: Mapping[str, Any]) -> "Decoding":
        """The missing values that xarray leaves in a variable, such as those outside its valid range."""
        packing = {
            key: variable.encoding[key] for key in (*PACKING_KEYS, "_Unsigned") if key in variable.encoding
        }
        if not packing or variable.dtype.kind != "f":
            # xarray misses a marker that was written in another precision than the values.
            marker = {"missing_value": variable.encoding.get("missing_value")}
            return replace(Decoding.of({**marker, **attributes}, variable.dtype), unpacking={}, clock=None)
        stored = np.dtype(variable.encoding.get("dtype", variable.dtype))
        packed = Decoding.of({**attributes, **packing}, stored)
        low, high = packed.valid
        slack = 0 if stored.kind == "f" else 0.5
        scale, offset = _scale_and_offset(packing)
        low, high = sorted(((low - slack) * scale + offset, (high + slack) * scale + offset))
        return Decoding(valid=(low, high), units=packed.units)

    @property
    def is_plain(self) -> bool:
        """Whether stored values are already their meaning."""
        return (
            not (self.markers or self.unpacking or self.clock)
            and self.view is None
            and self.valid == _ANY_VALUE
        )

    def is_limited_to_2262(self, dtype: np.dtype[Any]) -> bool:
        """Whether values of the stored type become dates in nanoseconds, as floats do in xarray."""
        return dtype.kind == "f" and Clock.of(self.unpacking) is not None

    def with_own_clock(self) -> "Decoding":
        """With dates in microseconds, and without xarray."""
        packing = {key: value for key, value in self.unpacking.items() if key not in TIME_KEYS}
        return replace(self, unpacking=packing, clock=Clock.of(self.unpacking))

    def column(self, dtype: np.dtype[Any]) -> Column | None:
        """The column that values of the stored type become, if they can be one."""
        if self.clock and self.clock.calendar:
            return Column("date", FLOAT, calendar=self.clock.calendar)
        try:
            example = self.apply(np.zeros(1, dtype))
        except (ValueError, TypeError, OverflowError):  # attributes that make no sense
            return None
        # A float would hold the gaps of 64-bit integers but not their values, so those keep their marker.
        gaps = isinstance(example, np.ma.MaskedArray) and example.dtype.itemsize < 8
        column = Column.of(example.dtype, gaps=gaps)
        return replace(column, units=self.units) if column and column.kind == "number" else column

    def apply(self, stored: NDArray[Any]) -> NDArray[Any]:
        """The meaning of stored values. Integers and booleans that may be missing come as a masked array."""
        if not stored.dtype.isnative:
            stored = stored.astype(stored.dtype.newbyteorder("="))
        if self.is_plain:
            return stored
        if stored.dtype.kind in "OSTU":  # text may be stored as bytes, whatever its marker is
            texts = stored.astype(object)
            markers = np.array([*self.markers, *(marker.encode() for marker in self.markers)], object)
            return np.where(np.isin(texts, markers), "", texts)
        stored = stored if self.view is None else stored.view(self.view)
        missing = self._missing(stored)
        if missing is None:
            return self._unpack(stored)
        values = self._unpack(np.where(missing, 0, stored)) if self.unpacking or self.clock else stored
        if values.dtype.kind in "fmM":
            return np.where(
                missing, np.array("nan" if values.dtype.kind == "f" else "NaT", values.dtype), values
            )
        return np.ma.MaskedArray(values, missing)

    def _missing(self, stored: NDArray[Any]) -> NDArray[np.bool_] | None:
        tests = [stored == marker for marker in self.markers]
        if self.valid != _ANY_VALUE:
            with np.errstate(over="ignore"):  # a bound may be beyond float32
                tests += [stored < self.valid[0], stored > self.valid[1]]
        return np.logical_or.reduce(tests) if tests else None

    def _unpack(self, stored: NDArray[Any]) -> NDArray[Any]:
        if self.unpacking:
            unit: Any = "ns" if stored.dtype.kind == "f" else "us"
            variable = xr.conventions.decode_cf_variable(
                "values",
                xr.Variable(["cell"], stored.reshape(-1), dict(self.unpacking)),
                decode_times=xr.coders.CFDatetimeCoder(use_cftime=False, time_unit=unit),
                decode_timedelta=xr.coders.CFTimedeltaCoder(decode_via_units=False),
            )
            stored = variable.values.reshape(stored.shape)
        return self.clock.dates(stored) if self.clock else stored


def meaningful(attributes: Mapping[str, Any], *, is_index: bool) -> Mapping[str, Any]:
    """The attributes that decide a decoding. A dimension's index has no gaps, so its range says nothing."""
    return {key: value for key, value in attributes.items() if not (is_index and key in RANGE_KEYS)}


def _suits_xarray(clock: Clock, units: str) -> bool:
    """Whether xarray gives NumPy's dates for these units. Then ours should equal them to the nanosecond."""
    step = units.split()[0].lower().removesuffix("s") + "s"
    return not clock.calendar and abs(clock.epoch) < _NANOSECOND_REACH and step in _XARRAY_UNITS


def _listed(attribute: Any) -> list[Any]:
    """An attribute's values, whether it has one or several."""
    values = np.ravel(attribute).tolist() if isinstance(attribute, np.ndarray | np.generic) else attribute
    listed = values if isinstance(values, list | tuple) else [values]
    return [value.item() if isinstance(value, np.generic) else value for value in listed]


def _numbers(values: Any) -> list[Any]:
    """An attribute's numbers, which some writers give as text."""
    numbers = []
    for value in _listed(values):
        for each in value.replace(",", " ").split() if isinstance(value, str) else [value]:
            try:
                numbers.append(each if isinstance(each, int) else float(each))
            except (TypeError, ValueError):
                continue
    return numbers


def _stored_markers(given: list[Any], dtype: np.dtype[Any], view: np.dtype[Any] | None) -> tuple[Any, ...]:
    """The markers as the array would store them, whichever precision the attribute was written in."""
    markers = [number for marker in given for number in _numbers(marker) if not math.isnan(number)]
    if dtype.kind != "f":
        whole = [int(marker) for marker in markers if float(marker).is_integer()]
        return tuple(dict.fromkeys(_wrapped(marker, view) for marker in whole))
    with np.errstate(over="ignore"):
        singles = [single for single in np.array(markers, np.float32) if np.isfinite(single) and single]
        rounded = [*markers, *map(float, singles), *(float(str(single)) for single in singles)]
        return tuple(dict.fromkeys(np.array(rounded, dtype).tolist()))


def _wrapped(number: Any, dtype: np.dtype[Any] | None) -> Any:
    """A negative attribute of an array marked `_Unsigned` stands for the value with the same bits."""
    if dtype is not None and dtype.kind == "u" and isinstance(number, int) and number < 0:
        return number + 2 ** (8 * dtype.itemsize)
    return number


def _scale_and_offset(attributes: Mapping[str, Any]) -> tuple[float, float]:
    scale, offset = (next(iter(_numbers(attributes.get(key, ()))), None) for key in PACKING_KEYS)
    return scale or 1, offset or 0


def _packed_markers(attributes: Mapping[str, Any]) -> list[int]:
    """A `missing_value` that is a float, beside packed integers, may be of the unpacked values."""
    scale, offset = _scale_and_offset(attributes)
    floats = [each for each in _numbers(attributes.get("missing_value", ())) if isinstance(each, float)]
    packed = [(each - offset) / scale for each in floats if each and math.isfinite(each)]
    return [round(each) for each in packed if abs(each - round(each)) < 0.01]


def _valid_range(attributes: Mapping[str, Any], dtype: np.dtype[Any]) -> tuple[float, float]:
    """The lowest and the highest stored value that is not missing."""
    both, lows, highs = (_numbers(attributes.get(key, ())) for key in RANGE_KEYS)
    if len(both) == 2:
        lows = both[:1]
        highs = both[1:]
    if "_Unsigned" in attributes:
        lows, highs = ([_wrapped(end, dtype) for end in ends] for ends in (lows, highs))
    low, high = next(iter(lows), -math.inf), next(iter(highs), math.inf)
    # Bounds that are floats cannot be of packed integers, so they are of the unpacked values.
    if dtype.kind != "f" and any(isinstance(end, float) for end in lows + highs):
        scale, offset = _scale_and_offset(attributes)
        low, high = sorted(((low - offset) / scale, (high - offset) / scale))
        if any(key in attributes for key in PACKING_KEYS):
            low, high = float(np.rint(low)), float(np.rint(high))
    return (low, high) if low <= high else _ANY_VALUE
