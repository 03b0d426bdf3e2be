"""A job as a Prefect flow: run now, served on a schedule, or deployed.

The flows are in `blr_dask.orchestration.flows`, and their steps in `blr_dask.orchestration.tasks`.
Importing this module does not import Prefect.
"""

import os

from blr_dask.orchestration.ending import RunResult
from blr_dask.orchestration.launch import run, serve
from blr_dask.proxies import bypass_proxies_for_loopback

__all__ = ["RunResult", "run", "serve"]

os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
bypass_proxies_for_loopback()
