"""Dask clusters: starting or reaching one, checking its workers, and replacing those that are lost.

`client` and `watch` import `distributed`, which is slow to load, so callers import them only when they need them.
"""
