"""The same work in other programs. Each returns its answer, for comparison with ours."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from benchmarks.measure import Timing, peak_memory

HERE = Path(__file__).parent
Features = Callable[[Any], Any]  # from (inputs, rows) to (features, rows), for NumPy and Dask arrays alike


def gaussians(centres: np.ndarray, widths: np.ndarray) -> Features:
    scaled = centres / widths

    def features(x: Any) -> Any:
        x = x / widths[:, None]
        return np.exp(scaled @ x - (x * x).sum(axis=0) / 2 - (scaled * scaled).sum(axis=1)[:, None] / 2)

    return features


def _columns(store: Path, names: list[str], chunk_rows: int) -> da.Array:
    return da.stack([da.from_zarr(store / name) for name in [*names, "t"]]).rechunk((-1, chunk_rows))


def dask_array(store: Path, names: list[str], features: Features, chunk_rows: int) -> np.ndarray:
    """The Gram matrix of [1 | Φ | t], in array expressions."""
    table = _columns(store, names, chunk_rows)
    z = da.concatenate([da.ones_like(table[-1:]), features(table[:-1]), table[-1:]]).rechunk({0: -1})
    return (z @ z.T).compute()


def dask_blocks(store: Path, names: list[str], features: Features, chunk_rows: int) -> np.ndarray:
    """The same, with a NumPy kernel of one's own on each block."""

    def gram(block: np.ndarray) -> np.ndarray:
        z = np.vstack([np.ones(block.shape[1]), features(block[:-1]), block[-1]])
        return (z @ z.T)[None]

    table, size = _columns(store, names, chunk_rows), len(features(np.zeros((len(names), 1)))) + 2
    chunks = ((1,) * table.numblocks[1], (size,), (size,))
    return da.blockwise(gram, "jkl", table, "ij", new_axes={"k": size, "l": size}, adjust_chunks={"j": chunks[0]},
                        concatenate=True, meta=np.empty((0, 0, 0))).sum(axis=0).compute()  # fmt: skip


def scikit_learn(frame: pd.DataFrame, names: list[str], features: Features) -> np.ndarray:
    """BayesianRidge on rows that are in memory already; its predictions for the first thousand."""
    from sklearn.linear_model import BayesianRidge

    phi = features(frame[names].to_numpy().T).T
    return BayesianRidge().fit(phi, frame.t).predict(phi[:1000])


def _script(command: list[str], **environment: str) -> tuple[dict[str, Any], int]:
    """A peer in another language times itself, so that its start and its loading are left out."""
    allocator = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
    with peak_memory() as peaks:
        done = subprocess.run(
            command, env=os.environ | allocator | environment, capture_output=True, text=True
        )
    if done.returncode:
        raise RuntimeError(f"{command[1]} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1]), peaks.child


def bam(
    frame: pd.DataFrame, folder: Path, predicted_rows: int, family: str = "gaussian"
) -> tuple[Timing, Timing] | tuple[None, None]:
    if not shutil.which("Rscript"):
        print("  mgcv::bam is not installed")
        return None, None
    frame.to_numpy(float).T.tofile(path := folder / "additive.bin")
    command = ["Rscript", str(HERE / "bam.R"), str(path), ",".join(frame), str(predicted_rows), family]
    result, memory = _script(command, OPENBLAS_NUM_THREADS="1")
    path.unlink()
    return (
        Timing("mgcv::bam(discrete=TRUE)", len(frame), result["fit"], memory, result["mean"]).shown(),
        Timing("bam's predict(se.fit=TRUE)", predicted_rows, result["predict"], memory, result["se"]).shown(),
    )


def spark(parquet: Path, names: list[str], rows: int) -> Timing | None:
    """SPARK_PYTHON may name another interpreter that has pyspark."""
    python = os.environ.get("SPARK_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import pyspark"], capture_output=True).returncode:
        print("  Spark is not installed")
        return None
    command = [python, str(HERE / "spark_fit.py"), str(parquet), *names]
    result, memory = _script(command, SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=python)
    return Timing(
        "Spark's normal solver, Parquet", rows, result["seconds"], memory, result["weights"]
    ).shown()
