"""Runs of rows as NumPy columns, cut and joined."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray[Any]]  # by variable, with the rows along the last axis


def count_rows(columns: Columns) -> int:
    """The number of rows in some columns."""
    return next(iter(columns.values())).shape[-1]


def join_rows(parts: Sequence[Columns]) -> Columns:
    """Runs of rows, end to end."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]}


def take_rows(columns: Columns, start: int, stop: int | None) -> Columns:
    """Rows start:stop of every column."""
    return {name: values[..., start:stop] for name, values in columns.items()}


def in_runs_of(lengths: Iterable[int], parts: Iterable[Columns]) -> Iterator[Columns]:
    """The same rows in runs of these lengths, which must add up to their number."""
    remaining = iter(lengths)
    lacking = next(remaining, 0)
    waiting: list[Columns] = []
    for part in parts:
        while rows := count_rows(part):
            assert lacking, "more rows came than were expected"
            taken = min(rows, lacking)
            waiting.append(take_rows(part, 0, taken))
            part = take_rows(part, taken, None)
            lacking -= taken
            if not lacking:
                waiting = [join_rows(waiting)]  # so that the parts are freed before the run is used
                yield waiting.pop()
                lacking = next(remaining, 0)
    assert not lacking, "fewer rows came than were expected"
