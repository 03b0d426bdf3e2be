"""The benchmarks' tables and jobs: float64 Zarr, an array per column, the default codec, 500,000-row chunks."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr

from blr_dask.jobs import Job

CHUNK = 500_000
Columns = dict[str, np.ndarray]
LEVELS = {"g0": 20, "g1": 100, "g2": 500}


def inputs(count: int) -> list[str]:
    return [f"x{n}" for n in range(count)]


def _linear(random: np.random.Generator, rows: int) -> Columns:
    x = random.standard_normal((32, rows))
    return {**dict(zip(inputs(32), x, strict=True)), "t": random.normal(np.linspace(-1, 1, 32) @ x)}


def _basis(random: np.random.Generator, rows: int) -> Columns:
    x = random.standard_normal((8, rows))
    return {**dict(zip(inputs(8), x, strict=True)), "t": random.normal(np.sin(x).sum(axis=0) + x[0] * x[1])}


def _additive(random: np.random.Generator, rows: int) -> Columns:
    """`u` has the mean of `t`, and a noise that varies."""
    x = random.uniform(size=(8, rows))
    levels = {name: random.integers(count, size=rows) for name, count in LEVELS.items()}
    mean = np.sin(x * np.arange(2, 10)[:, None]).sum(axis=0) + sum(
        np.cos(each * 1.7) for each in levels.values()
    )
    deviation = np.exp(x[0] - 0.5 * np.sin(5 * x[1]) + 0.3 * np.sin(levels["g1"]))
    targets = {"t": random.normal(mean), "u": random.normal(mean, deviation)}
    return {**dict(zip(inputs(8), x, strict=True)), **levels, **targets}


def _counts(random: np.random.Generator, rows: int) -> Columns:
    """The additive workload, with a Poisson target that averages about 2."""
    columns = _additive(random, rows)
    del columns["u"]
    return {**columns, "t": random.poisson(np.exp(0.25 * columns["t"])).astype(float)}


def _narrow(random: np.random.Generator, rows: int) -> Columns:
    x = random.standard_normal((2, rows))
    return {"x0": x[0], "x1": x[1], "t": random.normal(1 + 2 * x[0] - x[1])}


@dataclass(frozen=True)
class Workload:
    name: str
    rows: int
    make: Callable[[np.random.Generator, int], Columns]
    features: list[dict[str, Any]]

    def store(self, folder: Path, chunk: int = CHUNK) -> Path:
        """Made once, and kept."""
        path = folder / f"{self.name}-{self.rows}-{chunk}.zarr"
        if not path.exists():
            shutil.rmtree(partial := path.with_suffix(".partial"), ignore_errors=True)
            group, random = zarr.open_group(partial, mode="w"), np.random.default_rng(0)
            step = chunk * max(CHUNK // chunk, 1)
            for start in range(0, self.rows, step):
                for name, values in self.make(random, min(step, self.rows - start)).items():
                    array = group.require_array(
                        name, shape=(self.rows,), chunks=(chunk,), dtype=values.dtype, dimension_names=["row"]
                    )
                    array[start : start + step] = values
            partial.rename(path)
        return path

    def frame(self, folder: Path, start: int, stop: int) -> pd.DataFrame:
        group = zarr.open_group(self.store(folder), mode="r")
        return pd.DataFrame({name: array[start:stop] for name, array in sorted(group.arrays())})

    def parquet(self, folder: Path) -> Path:
        path = folder / f"{self.name}-{self.rows}.parquet"
        if not path.exists():
            (partial := path.with_suffix(".parts")).mkdir(exist_ok=True)
            for start in range(0, self.rows, CHUNK):
                self.frame(folder, start, start + CHUNK).to_parquet(partial / f"{start:012d}.parquet")
            partial.rename(path)
        return path

    def keys(self, folder: Path, **changes: Any) -> dict[str, Any]:
        places = {
            "model": str(folder / "out" / "model"),
            "predict": {"output": str(folder / "out" / "predictions")},
        }
        source = changes.pop("source", None) or self.store(folder)
        return {"source": str(source), "target": "t", "features": self.features, **places, **changes}

    def job(self, folder: Path, **changes: Any) -> Job:
        return Job.parse(self.keys(folder, **changes))


LINEAR = Workload("linear", 8_000_000, _linear, [{"kind": "linear", "columns": inputs(32)}])
BASIS = Workload("basis", 4_000_000, _basis, [{"kind": "gaussian", "columns": inputs(8), "size": 256}])
ADDITIVE = Workload(
    "additive",
    4_000_000,
    _additive,
    [{"kind": "spline", "columns": inputs(8), "size": 20}, {"kind": "categorical", "columns": list(LEVELS)}],
)
COUNTS = Workload("counts", ADDITIVE.rows, _counts, ADDITIVE.features)
NARROW = Workload("narrow", 1_000_000_000, _narrow, [{"kind": "linear", "columns": inputs(2)}])
