"""Weighted sums of the targets over groups of rows, with the variance that shared errors give them."""

from blr_dask.engine.apply.totals.check import held_out_warnings
from blr_dask.engine.apply.totals.dataset import total

__all__ = ["held_out_warnings", "total"]
