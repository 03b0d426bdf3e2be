"""The key under which each field of a dataclass is stored, so that renaming a field does not change the format."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Generic, TypeVar

from blr_dask.fitted import Inventory, Placement
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.series import LiveSeries
from blr_dask.rows.split import Split
from blr_dask.solvers.groups.posteriors import GroupPosteriors
from blr_dask.sources import Traits

T = TypeVar("T")


class StoredKeys(Generic[T]):
    """The stored form of a dataclass. `same` are keys that are their field's name; the others are `key="field"`."""

    def __init__(self, kind: type[T], *same: str, **renamed: str) -> None:
        self._kind = kind
        self._fields = {key: key for key in same} | renamed
        declared = {each.name for each in fields(kind)}  # type: ignore[arg-type]
        if differing := declared ^ set(self._fields.values()):
            raise TypeError(f"{kind.__name__} and its keys in {__name__} differ in {sorted(differing)}.")

    def tree(self, value: T) -> dict[str, Any]:
        """The value's fields by their keys."""
        return {key: getattr(value, name) for key, name in self._fields.items()}

    def value(self, tree: Mapping[str, Any]) -> T:
        """The inverse of `tree`. A field whose key is absent takes its default."""
        return self._kind(**{self._fields[key]: each for key, each in tree.items()})


COUNTS = StoredKeys(
    RowCounts,
    "rows",
    "dropped",
    "dropped_by",
    "filtered",
    "set_aside",
    "weightless",
    "ranges",
    "gaps",
    "notes",
)
LIVE_SERIES = StoredKeys(
    LiveSeries, "time", "needs", "times", "means", "labels", "schema", "ends_in_stray", "shares_steps"
)
SPLIT = StoredKeys(Split, "share", "groups", "time", "cut")
TRAITS = StoredKeys(Traits, "kind", "units", "calendar", "whole_days", "is_integer", "is_vague", "convention")
INVENTORY = StoredKeys(Inventory, "files", "cuts", "spans", "generation", "cache_keys")
PLACEMENT = StoredKeys(Placement, "ranges", "noise_levels", "has_lost_rows")
GROUP_POSTERIORS = StoredKeys(
    GroupPosteriors,
    "rows",
    "rho",
    "mean",
    "root",
    "weights",
    "weight_std",
    "noise_variance",
    "effective_dof",
    "r_squared",
    "probes",
)
