"""Timings of blr-dask beside its peers. `make bench` runs them."""
