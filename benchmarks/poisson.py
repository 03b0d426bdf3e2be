"""Poisson fits beside our normal fit, `bam` and glum, and their memory as the rows grow."""

import importlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import blr_dask
from benchmarks import peers
from benchmarks.measure import Timing, ratio, timed
from benchmarks.workloads import LEVELS, Workload, inputs
from blr_dask.execution.cluster.client import connected

LINEAR = [{"kind": "linear", "columns": inputs(8)}, {"kind": "categorical", "columns": list(LEVELS)}]


def _ours(name: str, workload: Workload, folder: Path, **keys: Any) -> Timing:
    """On a cluster of its own, so that its memory owes nothing to another case."""
    fit = partial(blr_dask.fit, str(workload.store(folder)), target="t", features=workload.features, **keys)
    with connected(workers=2):
        return timed(name, workload.rows, fit, 3)


def _glum(frame: pd.DataFrame) -> Timing | None:
    try:
        glum = importlib.import_module("glum")
    except ImportError:
        print("  glum: left out, since it is not installed")
        return None
    x = frame.drop(columns="t").astype(dict.fromkeys(LEVELS, "category"))
    peer = glum.GeneralizedLinearRegressor(family="poisson", alpha=1e-6, l1_ratio=0)
    return timed("glum, in memory", len(frame), partial(peer.fit, x, frame.t), 3)


def poisson(workload: Workload, folder: Path) -> None:
    """The additive terms beside a normal fit and `bam`, and linear columns with factors beside glum."""
    quarter = _ours("blr-dask, Poisson", replace(workload, rows=workload.rows // 4), folder, family="poisson")
    additive = _ours("blr-dask, Poisson", workload, folder, family="poisson")
    print(f"  => four times the rows take {additive.memory / quarter.memory:.2f} times the memory")
    normal = _ours("blr-dask, normal", workload, folder)
    print(f"  => a Poisson fit costs {additive.seconds / normal.seconds:.1f} normal fits (target: at most 5)")
    linear = _ours("blr-dask, Poisson, linear", replace(workload, features=LINEAR), folder, family="poisson")
    frame = workload.frame(folder, 0, workload.rows)
    glum = _glum(frame)
    ratio(linear, glum, 2)
    in_memory = partial(blr_dask.fit, frame, target="t", features=LINEAR, family="poisson")
    ratio(timed("blr-dask, Poisson, linear, in memory", len(frame), in_memory, 3), glum)
    ratio(additive, peers.bam(frame, folder, 1000, family="poisson")[0], 8)
