"""The penalty in log evidence that a term must overcome to be chosen, and how terms rank when they compete for room."""

from collections import Counter
from collections.abc import Iterable
from math import log

from blr_dask.auto.candidates import PartProduct, columns_of, slots_of

_COLUMN = 3.0  # for the first term of a column: chance seldom gives one of pure noise as much
_POOL = 2.0  # for all unused columns as one term: normal noise gains as much about once in fifty tables
_MAIN_EFFECT = 1.0
_PAIR = 3.0
_PART = 1.0  # for each one beyond two
_CHOICE = 0.5  # for each part, times the log of the number of encodings that it was picked from
_ROW = 1e-4  # times the rows: a term must lower the error by about this share
_WEIGHT = 0.02
_KEEPING = 0.3  # the part of its price that a chosen term must go on earning
_SLOT = 10  # in weights


class Prices:
    """The prices on a sample of `rows`, among a number of `encodings`, given the products that are chosen."""

    def __init__(self, rows: int, encodings: int) -> None:
        self._least = _ROW * rows
        self._choice = _CHOICE * log(encodings)
        self._uses: Counter[str] = Counter()

    def update(self, chosen: Iterable[PartProduct]) -> None:
        """Note which columns are paid for."""
        self._uses = Counter(column for product in chosen for column in columns_of(product))

    def merit(
        self, product: PartProduct, gain: float, inflation: float, weights: int, is_chosen: bool = False
    ) -> float:
        """The gain beyond its price, for each weight that it takes. See `loops.uneven_noise` for `inflation`."""
        if len(product) == 1 and product[0].role != "alone":
            price = _MAIN_EFFECT * inflation
        else:
            # Among so many candidates, some always single out a few odd rows.
            extra = max(len(product) - 2, 0)
            price = (_PAIR + _PART * extra + self._choice * (extra + 0.5)) * inflation**2
        price = (max(price, self._least) + _WEIGHT * weights) * (_KEEPING if is_chosen else 1.0)
        new_columns = sum(self._uses[column] <= is_chosen for column in columns_of(product))
        return (gain - price - _COLUMN * new_columns * inflation) / (
            weights + _SLOT * (2 + slots_of(product))
        )

    def is_earned_by_pool(self, gain: float, inflation: float) -> bool:
        """Whether columns that were tried as one term gain enough. They were not picked, so they pay as one."""
        return gain > max(_POOL * inflation, self._least)
