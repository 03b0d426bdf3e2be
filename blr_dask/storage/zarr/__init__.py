"""The one writer of Zarr stores of rows, for ingested tables and for outputs."""
