"""What a prediction and an evaluation can be asked for, in Python or in a job file."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from blr_dask.sources import Request
from blr_dask.spec import Fraction, Names, Spec, as_sequence

BinEdges = Annotated[tuple[float, ...], BeforeValidator(as_sequence), Field(min_length=1)]


class PredictSettings(Spec):
    interval: Fraction | None = None
    keep: Names = ()
    leverage: bool = False


class EvaluateSettings(Spec):
    """`bins` gives the edges at which to cut a numeric column, and implies `by` that column."""

    by: Names = ()
    interval: Fraction = 0.9
    bins: dict[str, BinEdges] = Field(default_factory=dict)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.by, *self.bins]))

    def request(self) -> Request:
        """The columns that the segments need to be present."""
        return Request(tuple(self.bins), tuple(name for name in self.by if name not in self.bins))
