"""Which partitions an update of a family's fit reads again, and which keep the expansions that were saved.

A saved statistic expands its rows' log likelihood about the weights of the night that read them, so its error is
near the square of how far the weights have moved since. Each update reads the new rows, and up to twice as many
of those whose expansions are oldest.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from blr_dask.execution.row_sets import RowSet
from blr_dask.features.map import FeatureMap
from blr_dask.fitted import Fitted
from blr_dask.fitting.passes import Passes
from blr_dask.noise.base import Whitener
from blr_dask.rows.partition import Partition, rows_of
from blr_dask.solvers.posterior import Posterior

_READ_FOR_EACH_NEW_ROW = 3
_TOLERATED_ERROR = 0.3  # standard deviations of the mean level


@dataclass(frozen=True)
class SavedExpansions:
    """The expansions that an update keeps, of a table of so many `rows`, of which a share is new.

    `records` are oldest first. Each has its partition's `key` and `rows`, the name that it was `saved_as`, and the
    mean square by which η has `moved` since. `fresh` are the partitions that are read.
    """

    passes: Passes
    rows: int
    fresh: Sequence[Partition]
    earlier: Fitted | None = None
    records: Sequence[Mapping[str, Any]] = field(default_factory=list)
    new_share: float = 1.0

    @staticmethod
    def of(passes: Passes, earlier: Fitted | None) -> "SavedExpansions":
        """Those of an `earlier` fit that are still saved, and are not due to be read again."""
        rows = passes.rows
        assert isinstance(rows, RowSet)
        if earlier is None:
            return SavedExpansions(passes, rows.rows, rows.partitions)
        keys = [key for key, _ in _keyed(passes)]
        listed = passes.cache.keys() if passes.cache else set()
        present = set(keys)
        records = earlier.noise_state["expansions"]
        records = [each for each in records if each["key"] in present and each["saved_as"] in listed]
        new = sum(span.rows for span in rows.spans if span.key not in earlier.inventory.spans)
        if (growth := rows.rows - sum(each["rows"] for each in earlier.noise_state["expansions"])) > 0:
            new = min(new, growth)  # a span that rows were appended to has a new key, and some old rows
        spare = _READ_FOR_EACH_NEW_ROW * new - (rows.rows - sum(each["rows"] for each in records))
        kept = []
        for record in records:
            if record["rows"] <= spare:
                spare -= record["rows"]
            else:
                kept.append(record)
        unread = {each["key"] for each in kept}
        fresh = [partition for partition, key in zip(rows.partitions, keys, strict=True) if key not in unread]
        return SavedExpansions(passes, rows.rows, fresh, earlier, kept, new / rows.rows)

    @property
    def night(self) -> int:
        """How many updates have followed the fit."""
        return self.earlier.noise_state["night"] + 1 if self.earlier else 0

    @property
    def kept(self) -> dict[str, str]:
        """The name under which each partition's expansion was saved, by its key."""
        return {each["key"]: each["saved_as"] for each in self.records}

    def emptied(self) -> "SavedExpansions":
        """With no expansion kept."""
        return replace(self, records=[])

    def moved_to(self, features: FeatureMap, posteriors: Sequence[Posterior]) -> "SavedExpansions":
        """With tonight's move of the earlier rows' η, as far as it is more than chance gives as rows come in."""
        earlier = self.earlier
        if not (earlier and self.records):
            return self
        if earlier.spec.drifts or earlier.spec.likelihood.link == "identity":
            return self  # a drift moves the new rows alone, and a symmetric likelihood has no such bias
        places = features.places_of(earlier.features.labels(np.arange(earlier.features.size)))
        moves = [0.0]
        for target, (before, now) in enumerate(zip(earlier.posteriors, posteriors, strict=True)):
            change = np.where(places < 0, 0.0, now.mean[places] - before.mean)
            change = np.pad(change, (0, len(posteriors)))
            by_chance = 2 * now.figures["effective_dof"] * now.noise_variance * self.new_share
            squares = change @ earlier.statistics[target].times(change) - by_chance
            moves.append(squares / earlier.noise_state["information"][target])
        return replace(self, records=[{**each, "moved": each["moved"] + max(moves)} for each in self.records])

    @property
    def are_outdated(self) -> bool:
        """Whether the expansions that are kept would bias the mean level, which they do by half of `moved`."""
        if self.earlier is None:
            return False
        bias = sum(each["moved"] * each["rows"] for each in self.records) / self.rows / 2
        dispersions = [each.noise_variance for each in self.earlier.posteriors]
        precision = np.max(np.divide(self.earlier.noise_state["information"], dispersions))
        return bool(bias * np.sqrt(precision) > _TOLERATED_ERROR)

    def listed(self, whitener: Whitener) -> list[Mapping[str, Any]]:
        """The records of all partitions, once the `whitener` has expanded those that were read."""
        keyed = _keyed(self.passes) if self.passes.cache else []
        present = {key for key, _ in keyed}  # which a change to the square-root form has renamed
        unread = self.kept
        return [each for each in self.records if each["key"] in present] + [
            {"key": key, "saved_as": whitener.saved_as(key), "rows": rows_of(partition), "moved": 0.0}
            for key, partition in keyed
            if key and key not in unread
        ]


def _keyed(passes: Passes) -> list[tuple[str | None, Partition]]:
    """Each partition with its key, which leaves out the expansion."""
    assert isinstance(passes.rows, RowSet)
    work = passes.work(Whitener(), also_sum_unwhitened=True)
    return [(work.key(partition), partition) for partition in passes.rows.partitions]
