"""Outputs of predictions and totals, in Zarr or Parquet: replaced or added to in one step."""

from blr_dask.storage.outputs.base import OutputSegment, OutputWriter, PublishedOutput
from blr_dask.storage.outputs.layout import OutputLayout, RowVariable
from blr_dask.storage.outputs.output import (
    Output,
    locked_output,
    overlaps,
    published_at,
    refuse_output,
    write_dataset,
)

__all__ = [
    "Output",
    "OutputLayout",
    "OutputSegment",
    "OutputWriter",
    "PublishedOutput",
    "RowVariable",
    "locked_output",
    "overlaps",
    "published_at",
    "refuse_output",
    "write_dataset",
]
