"""The job's `holdout` key."""

from typing import Self

from pydantic import model_validator

from blr_dask.spec import Fraction, Spec
from blr_dask.times import WrittenPoint, WrittenSpan


class Holdout(Spec):
    """Rows kept back: a `share` of the rows or of the groups in `by`, or the latest by that column.

    With `rejoin`, the model is evaluated without them and published with them.
    """

    by: str | None = None
    share: Fraction | None = None
    after: WrittenPoint | None = None
    last: WrittenSpan | None = None
    rejoin: bool = False

    @model_validator(mode="after")
    def _picks_rows_one_way(self) -> Self:
        if sum(each is not None for each in (self.share, self.after, self.last)) != 1:
            raise ValueError("give one of `share`, `after` and `last`.")
        if self.share is None and self.by is None:
            raise ValueError("name the column of time in `by`.")
        return self

    @property
    def time(self) -> str | None:
        """The column that is cut, if the holdout is by time."""
        return self.by if self.share is None else None

    @property
    def groups(self) -> str | None:
        """The column whose groups are held out whole, if any."""
        return None if self.share is None else self.by
