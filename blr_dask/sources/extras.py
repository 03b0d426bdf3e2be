"""Packages that only some sources need."""

import importlib
from types import ModuleType

from blr_dask.errors import BlrError
from blr_dask.locations import redact


def import_extra(package: str, extra: str, location: str) -> ModuleType:
    """The package, or an error with the command that installs it."""
    try:
        return importlib.import_module(package)
    except ImportError:
        raise BlrError(
            f"Reading {redact(location)} needs the package {package}. "
            f"Install it with `pip install '.[{extra}]'` in blr-dask's folder."
        ) from None
