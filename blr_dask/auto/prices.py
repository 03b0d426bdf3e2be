"""What a term must earn to be chosen, in log evidence, and how terms rank when they compete for room."""

from collections import Counter
from collections.abc import Iterable
from math import log

from blr_dask.auto.candidates import Product, columns_of, slots_of

_COLUMN = 3.0  # for the first term of a column: chance seldom gives one of pure noise as much
_MAIN_EFFECT = 1.0
_PAIR = 3.0
_FACTOR = 1.0  # for each one beyond two
_CHOICE = 0.5  # for each factor, times the log of the number of scales that it was picked from
_ROW = 1e-4  # times the rows: a term must lower the error by about this share
_WEIGHT = 0.02
_KEEPING = 0.3  # the part of its price that a chosen term must go on earning
_SLOT = 10  # in weights


class Prices:
    """The prices on a sample of `rows`, among a number of `scales`, given the products that are chosen."""

    def __init__(self, rows: int, scales: int) -> None:
        self._least = _ROW * rows
        self._choice = _CHOICE * log(scales)
        self._uses: Counter[str] = Counter()

    def update(self, chosen: Iterable[Product]) -> None:
        """Note which columns are paid for."""
        self._uses = Counter(column for product in chosen for column in columns_of(product))

    def merit(
        self, product: Product, gain: float, doubt: float, weights: int, is_chosen: bool = False
    ) -> float:
        """The gain beyond its price, for each weight that it takes. See `loops.uneven_noise` for `doubt`."""
        if len(product) == 1 and product[0].role != "loner":
            price = _MAIN_EFFECT * doubt
        else:
            # Among so many candidates, some always single out a few odd rows.
            extra = max(len(product) - 2, 0)
            price = (_PAIR + _FACTOR * extra + self._choice * (extra + 0.5)) * doubt**2
        price = (max(price, self._least) + _WEIGHT * weights) * (_KEEPING if is_chosen else 1.0)
        new_columns = sum(self._uses[column] <= is_chosen for column in columns_of(product))
        return (gain - price - _COLUMN * new_columns * doubt) / (weights + _SLOT * (2 + slots_of(product)))
