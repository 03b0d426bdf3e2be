"""Weighted sums of the targets over groups of rows, with the variance that shared errors give them."""

from blr_dask.prediction.totals.dataset import total

__all__ = ["total"]
