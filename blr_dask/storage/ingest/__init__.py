"""CSV and Parquet, streamed into a Zarr store."""
