"""What a prediction, an evaluation and a total can be asked for, in Python or in a job file."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from blr_dask.sources import Request
from blr_dask.spec import Fraction, Names, Spec, as_sequence
from blr_dask.times import WrittenPoint

MOST_QUANTILES = 100


def _distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(values))


BinEdges = Annotated[tuple[WrittenPoint, ...], BeforeValidator(as_sequence), Field(min_length=1)]
_FEW = Field(max_length=MOST_QUANTILES)


class DistributionSettings(Spec):
    """What to tell of a distribution besides its moments: an interval, quantiles, and chances to `exceed` values."""

    interval: Fraction | None = None
    quantiles: Annotated[
        tuple[Fraction, ...], _FEW, BeforeValidator(as_sequence), AfterValidator(_distinct)
    ] = ()
    exceed: Annotated[tuple[float, ...], _FEW, BeforeValidator(as_sequence), AfterValidator(_distinct)] = ()

    def chances(self, with_median: bool) -> dict[str, tuple[float, ...]]:
        """The chances of the quantiles to give, by the suffix of their variable."""
        chances: dict[str, tuple[float, ...]] = {"median": (0.5,)} if with_median else {}
        if self.interval:
            chances |= {"lower": ((1 - self.interval) / 2,), "upper": ((1 + self.interval) / 2,)}
        if self.quantiles:
            chances["quantile"] = self.quantiles
        return chances


class PredictSettings(DistributionSettings):
    """The variables to predict besides the mean and the variances, and the columns to `keep` beside them."""

    keep: Names = ()
    leverage: bool = False


class EvaluateSettings(Spec):
    """An evaluation's segments and level. `bins` gives the edges at which to cut a column, and implies `by` it."""

    by: Names = ()
    interval: Fraction = 0.9
    bins: dict[str, BinEdges] = Field(default_factory=dict)

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that makes segments."""
        return tuple(dict.fromkeys([*self.by, *self.bins]))

    def request(self) -> Request:
        """The columns that the segments need to be present."""
        return Request(tuple(self.bins), tuple(name for name in self.by if name not in self.bins))


class TotalSettings(DistributionSettings):
    """The groups to total `by`, the column that weighs each row, and whether to divide by the weights' sum."""

    by: Annotated[Names, AfterValidator(_distinct)] = ()
    weight: str | None = None
    average: bool = False
