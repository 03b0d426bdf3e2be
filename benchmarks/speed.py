"""The three workloads: us, the peers and the limit, side by side, with a check that the answers agree.

Every contestant on Dask gets a fresh cluster of two single-threaded workers, with our allocator settings.
"""

import shutil
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import blr_dask
from benchmarks import limits, peers
from benchmarks.measure import Timing, ratio, timed
from benchmarks.workloads import Workload, inputs
from blr_dask.execution.cluster.client import connected
from blr_dask.fitting import fit as fitting
from blr_dask.jobs import Job, steps
from blr_dask.model import Model, fitted_of
from blr_dask.storage.cache import StatisticsCache

_IN_MEMORY_ROWS = 500_000


def _fit(job: Job) -> Model:
    return blr_dask.fit(job.source, **job.spec().written())


def _fit_and_save(job: Job) -> None:
    fitting.fit(job.source, job.spec(), StatisticsCache(f"{job.model}-saved", uuid.uuid4().hex))


def _ours(workload: Workload, folder: Path) -> Timing:
    job, rows = workload.job(folder), workload.rows
    with connected(workers=2):
        ours = timed("blr-dask", rows, partial(_fit, job))
        saving = timed("blr-dask, saving each partition", rows, partial(_fit_and_save, job))
        timed("blr-dask, and publishing the model", rows, partial(steps.train, job, True))
    shutil.rmtree(f"{job.model}-saved")
    print(f"  => saving adds {saving.seconds / ours.seconds - 1:.1%} (target: under 10%)")
    return ours


def _on_dask(name: str, rows: int, work: Callable[..., Any], repeats: int = 5) -> Timing:
    with connected(workers=2) as client:
        return timed(name, rows, partial(work, client), repeats)


def _agree(name: str, theirs: Any, ours: Any, tolerance: float) -> None:
    """The root mean square difference, over that of the values."""
    error = np.linalg.norm(np.asarray(theirs) - np.asarray(ours)) / np.linalg.norm(ours)
    if not error < tolerance:
        raise SystemExit(f"{name} disagrees with blr-dask by {error:.2g}; the limit is {tolerance:g}.")


def _sums(model: Model) -> np.ndarray:
    """[ΦᵀΦ | Φᵀt]."""
    both = np.column_stack([model.statistics.gram[0], model.statistics.moment[0]])
    return both * model.summary()["targets"]["t"]["noise_variance"]


def _python_peers(
    workload: Workload, folder: Path, ours: Timing, features: peers.Features, chunk_rows: int
) -> None:
    """`chunk_rows` is the size at which the Dask peers are fastest."""
    store, names = workload.store(folder), workload.features[0]["columns"]
    for name, peer, target in (
        ("dask.array", peers.dask_array, 2.5),
        ("dask.array with a NumPy kernel per block", peers.dask_blocks, None),
    ):
        with connected(workers=2):
            timing = timed(name, workload.rows, partial(peer, store, names, features, chunk_rows), repeats=3)
        _agree(name, timing.answer[:-1], _sums(ours.answer), 1e-10)
        ratio(ours, timing, target)
    frame = workload.frame(folder, 0, _IN_MEMORY_ROWS)
    work = partial(peers.scikit_learn, frame, names, features)
    timing = timed("scikit-learn BayesianRidge, in memory", len(frame), work, repeats=1, warm_up=False)
    _agree(timing.name, timing.answer, ours.answer.predict(frame[:1000]).t_mean, 0.05)
    ratio(ours, timing)


def linear(workload: Workload, folder: Path) -> None:
    ours, names, rows = _ours(workload, folder), inputs(32), workload.rows
    reading = partial(limits.reading, store=workload.store(folder), columns=[*names, "t"], rows=rows)
    ratio(ours, _on_dask("only reading the store, with zarr", rows, partial(reading, raw=False)), 0.9)
    ratio(ours, _on_dask("only decompressing its chunk files", rows, partial(reading, raw=True)))
    job = workload.job(folder, source=workload.parquet(folder))
    parquet = _on_dask("blr-dask, Parquet", rows, lambda _: _fit(job))
    _agree(parquet.name, _sums(parquet.answer), _sums(ours.answer), 1e-10)
    if spark := peers.spark(workload.parquet(folder), names, rows):
        sums = _sums(parquet.answer)
        _agree(spark.name, spark.answer, np.linalg.solve(sums[:, :-1], sums[:, -1]), 1e-8)
        ratio(parquet, spark, 4)
    _python_peers(workload, folder, ours, lambda x: x, 500_000)


def basis(workload: Workload, folder: Path) -> None:
    ours, rows = _ours(workload, folder), workload.rows
    ratio(ours, _on_dask("only syrk", rows, partial(limits.syrk, size=258, rows=rows), 3), 0.7)
    with connected(workers=1):
        ratio(ours, timed("blr-dask, one worker", rows, partial(_fit, workload.job(folder)), 3), 1.8)
    (state,) = fitted_of(ours.answer).features.states
    _python_peers(workload, folder, ours, peers.gaussians(state["centres"], state["widths"]), 125_000)


def additive(workload: Workload, folder: Path) -> None:
    ours, rows = _ours(workload, folder), workload.rows
    ratio(
        ours, _on_dask("only dense syrk", rows // 10, partial(limits.syrk, size=782, rows=rows // 10), 3), 8
    )
    job = workload.job(folder)
    with connected(workers=2):
        predicting = timed("blr-dask predict, store written", rows, partial(steps.predict, job, ours.answer))
        varying = workload.job(folder, target="u")
        plain = timed("blr-dask, varying noise taken as constant", rows, partial(_fit, varying), 3)
        varying = workload.job(folder, target="u", noise={"kind": "learned", "features": workload.features})
        learned = timed("blr-dask, noise learned on every term", rows, partial(_fit, varying), 3)
    print(f"  => learned noise costs {learned.seconds / plain.seconds:.1f} plain fits (target: at most 4)")
    fit, predict = peers.bam(workload.frame(folder, 0, rows), folder, rows // 4)
    if fit and predict:
        written = xr.open_zarr(predicting.answer.location).isel(row=slice(1000))
        _agree(fit.name, fit.answer, written.t_mean, 0.01)
        _agree(predict.name, predict.answer, np.sqrt(written.t_model_variance), 0.05)
    ratio(ours, fit, 20)
    ratio(predicting, predict, 25)
