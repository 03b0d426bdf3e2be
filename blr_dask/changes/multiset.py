"""Finding the hashes of earlier rows among those of present rows."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from blr_dask.arrays.block import Flags
from blr_dask.changes.hashes import Words, mix
from blr_dask.changes.origins import Positions

_RUN_ROWS = 64  # rows; so many in the same order are no coincidence
_DISTINCT_SHARE = 0.9
_SHARE_OF_RUNS = 0.1


class Multiset:
    """Hashes that can each be taken once. Equal ones are taken in their order."""

    def __init__(self, hashes: Words) -> None:
        self._order = np.argsort(hashes, kind="stable")
        self._sorted = hashes[self._order]
        self._taken = np.zeros(len(hashes) + 1, np.int64)  # counted at the first of each run of equal hashes
        self.is_taken = np.zeros(len(hashes), bool)

    def take(self, hashes: Words) -> Positions:
        """For each of these hashes, the index of one that is equal and not yet taken, or else -1."""
        order = np.argsort(hashes, kind="stable")
        wanted = hashes[order]
        first = np.searchsorted(self._sorted, wanted)
        repeats = np.arange(len(wanted)) - np.searchsorted(wanted, wanted)
        places = first + self._taken[first] + repeats
        is_found = places < np.searchsorted(self._sorted, wanted, "right")
        np.add.at(self._taken, first[is_found], 1)
        found = self._order[places[is_found]]
        self.is_taken[found] = True
        indices = np.full(len(hashes), -1)
        indices[order[is_found]] = found
        return indices


def may_have_moved(departed: Sequence[Words], arrived: Iterable[Words]) -> list[bool]:
    """For each departed sequence of rows, whether an equal row among the arrived ones means that it was moved.

    Rows that often equal each other, as those of a few levels and counts do, also equal tomorrow's rows by
    chance. Such a sequence has moved only if all of it has arrived, or some long runs of it have.
    """
    doubtful = {
        number: rows
        for number, rows in enumerate(departed)
        if len(rows) >= _RUN_ROWS and len(pd.unique(rows)) < _DISTINCT_SHARE * len(rows)
    }
    verdicts = {}
    if doubtful:
        rows = list(doubtful.values())
        runs = [pd.unique(_run_hashes(each)) for each in rows]
        all_rows = Multiset(np.concatenate(rows))
        all_runs = Multiset(np.concatenate(runs))
        for present in arrived:
            all_rows.take(present)
            all_runs.take(_run_hashes(present))
            if all_rows.is_taken.all():
                break
        found = zip(
            doubtful, split_like(all_rows.is_taken, rows), split_like(all_runs.is_taken, runs), strict=True
        )
        verdicts = {
            number: whole.all() or in_runs.mean() >= _SHARE_OF_RUNS for number, whole, in_runs in found
        }
    return [bool(verdicts.get(number, True)) for number in range(len(departed))]


def split_like(flags: Flags, parts: Sequence[Words]) -> list[Flags]:
    """Flags of some sequences that were joined, for each sequence."""
    return np.split(flags, np.cumsum([len(each) for each in parts])[:-1])


def _run_hashes(hashes: Words) -> Words:
    """A hash of each run of consecutive rows, made by doubling the length of the runs."""
    length = 1
    while length < _RUN_ROWS:
        longer = np.zeros(max(len(hashes) - length, 0), np.uint64)
        mix(longer, hashes[: len(longer)])
        mix(longer, hashes[length:])
        hashes = longer
        length *= 2
    return hashes
