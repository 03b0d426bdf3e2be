"""What a model remembers of its table's time series, so that it can forecast without a table of future rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from blr_dask.arrays.block import Floats


@dataclass(frozen=True)
class LiveSeries:
    """The series that still had rows near the end of the table, along the column `time`.

    `times` are its latest distinct values, rising, and `means` the first target's mean at each. `labels` has, for
    each column that names a series, its value in each series. `schema` is the serialised Arrow schema of `time`
    and those columns. `needs` names the model's other inputs; if there are any, the rest is empty.
    `ends_in_stray` says that the last time has only a few rows, and lies far beyond the others.
    `shares_steps` says that a series has several rows at one time, so that the number of future rows is unknown.
    """

    time: str
    needs: Sequence[str] = ()
    times: Floats = field(default_factory=lambda: np.empty(0))
    means: Floats = field(default_factory=lambda: np.empty(0))
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    schema: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))
    ends_in_stray: bool = False
    shares_steps: bool = False

    @property
    def count(self) -> int:
        """How many series there are."""
        return max(map(len, self.labels.values()), default=1)

    @property
    def types(self) -> pa.Schema:
        """The type that each column has in the source."""
        return pa.ipc.read_schema(pa.py_buffer(self.schema.tobytes()))


@dataclass(frozen=True)
class FutureRows:
    """A `table` of rows to forecast. Its `columns` are the time, even if the job derives that, and the series'."""

    table: Any
    columns: tuple[str, ...]
