"""`python -m blr_dask` is `blr`."""

from blr_dask.cli import main

if __name__ == "__main__":
    main()
