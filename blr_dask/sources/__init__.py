"""Zarr, NetCDF, Parquet, CSV and in-memory tables, as blocks of rows."""

from blr_dask.sources.calendars import days_of
from blr_dask.sources.catalog import remembering
from blr_dask.sources.opening import open_table
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.storage import identity
from blr_dask.sources.table import File, Reader, Request, Table
from blr_dask.sources.traits import Traits

__all__ = [
    "File",
    "ReadOptions",
    "Reader",
    "Request",
    "Table",
    "Traits",
    "days_of",
    "identity",
    "open_table",
    "remembering",
]
