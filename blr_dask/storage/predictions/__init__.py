"""Outputs of predictions, in Zarr or Parquet: replaced or added to in one step."""

from blr_dask.storage.predictions.base import Published, Segment, Writer
from blr_dask.storage.predictions.layout import Layout, Variable
from blr_dask.storage.predictions.output import (
    Output,
    opened,
    overlaps,
    published_at,
    refuse_output,
    write_dataset,
)

__all__ = [
    "Layout",
    "Output",
    "Published",
    "Segment",
    "Variable",
    "Writer",
    "opened",
    "overlaps",
    "published_at",
    "refuse_output",
    "write_dataset",
]
