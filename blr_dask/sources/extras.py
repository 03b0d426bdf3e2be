"""Packages that only some sources need."""

import importlib
from types import ModuleType

from blr_dask.errors import BlrError, install_advice
from blr_dask.locations import redact


def import_extra(package: str, extra: str, location: str) -> ModuleType:
    """The package, or an error with the command that installs it."""
    try:
        return importlib.import_module(package)
    except ImportError:
        raise BlrError(
            f"Reading {redact(location)} needs the package {package}. {install_advice(extra)}"
        ) from None
