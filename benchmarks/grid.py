"""A regression for each cell of a grid with gaps, beside xarray's polyfit and a loop of statsmodels' GLSAR.

python -m benchmarks.grid [--scale 0.1] [--million]
"""

import argparse
import tempfile
import warnings
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.delayed import delayed

import blr_dask
from benchmarks.measure import peak_memory, ratio, timed
from blr_dask.execution.cluster.client import connected

DIMS = ("time", "lat", "lon")
CUBIC = [{"kind": "polynomial", "columns": ["time"], "degree": 3}]
SEASONAL = [
    {"kind": "linear", "columns": ["time"]},
    {"kind": "fourier", "columns": ["time"], "period": 365.25, "order": 1},
]
SAMPLED_CELLS = 500


def values(shape: tuple[int, ...], seed: int = 0) -> Any:
    """Monthly series with a trend, a season and AR(1) noise, each cell with its own; one value in 20 is missing."""
    random = np.random.default_rng(seed)
    rho, trend = random.uniform(0, 0.8, shape[1:]), random.normal(0, 0.002, shape[1:])
    result, noise = np.empty(shape, np.float32), random.normal(size=shape[1:])
    for month in range(shape[0]):
        noise = rho * noise + np.sqrt(1 - rho**2) * random.normal(size=shape[1:])
        result[month] = 285 + trend * month + 3 * np.sin(2 * np.pi * month / 12) + noise
        result[month][random.random(shape[1:]) < 0.05] = np.nan
    return result


def dataset(data: Any) -> xr.Dataset:
    """The values on their coordinates."""
    months, rows, columns = data.shape
    coordinates = {
        "time": pd.date_range("1980", periods=months, freq="MS"),
        "lat": np.linspace(-89.5, 89.5, rows),
        "lon": np.linspace(0, 360, columns, endpoint=False),
    }
    return xr.Dataset({"t": (DIMS, data)}, coordinates)


def each_cell(source: Any, features: Any, noise: str = "constant", prior: str = "flat") -> xr.Dataset:
    """Our posterior."""
    model = blr_dask.fit(source, target="t", per=["lat", "lon"], features=features, noise=noise, prior=prior)
    return model.posterior.isel(target=0)


def glsar(data: xr.Dataset) -> Any:
    """The rho of each of the first cells. GLSAR knows nothing of gaps, so the missing months are left out."""
    from statsmodels.regression.linear_model import GLSAR

    years = (data.time - data.time[0]).dt.days.values / 365.25
    design = np.column_stack(
        [np.ones(len(years)), years, np.sin(2 * np.pi * years), np.cos(2 * np.pi * years)]
    )
    rhos = []
    for series in data.t.values.reshape(len(years), -1).T[:SAMPLED_CELLS]:
        known = ~np.isnan(series)
        model = GLSAR(series[known].astype(float), design[known], rho=1)
        model.iterative_fit()
        rhos.append(model.rho[0])
    return np.array(rhos)


def against_peers(scale: float) -> None:
    """480 × 180 × 360 in memory, on threads, with four weights a cell."""
    data = dataset(values((480, max(round(180 * scale), 2), 360)))
    rows = data.t.size
    print(f"A cubic in time for each cell of {data.t.shape}")
    ours = timed("blr-dask", rows, partial(each_cell, data, CUBIC), 3)
    ratio(ours, timed("xarray.polyfit", rows, partial(data.t.polyfit, "time", 3), 3), 1)
    timed(
        "blr-dask, evidence prior", rows, partial(each_cell, data, CUBIC, prior="evidence"), 1, warm_up=False
    )
    print("A trend and a season, with a rho for each cell")
    ours = timed("blr-dask", rows, partial(each_cell, data, SEASONAL, "ar1"), 3)
    theirs = timed("statsmodels GLSAR", 480 * SAMPLED_CELLS, partial(glsar, data), 1)
    ratio(ours, theirs, 30)
    differences = ours.answer.rho.values.ravel()[:SAMPLED_CELLS] - theirs.answer
    print(f"  rho differs from GLSAR's by {np.abs(differences).mean():.3f} on average")
    timed(
        "blr-dask, evidence prior",
        rows,
        partial(each_cell, data, SEASONAL, "ar1", "evidence"),
        1,
        warm_up=False,
    )


def a_million_cells(scale: float) -> None:
    """96 × 1000 × 1000 in Zarr, on two workers of 2 GiB."""
    shape = (12, max(round(1000 * scale), 2), 1000)
    years = [da.from_delayed(delayed(values)(shape, year), shape, np.float32) for year in range(8)]
    data = dataset(da.concatenate(years).rechunk((1, -1, -1)))
    print(f"A trend and a season for each cell of {data.t.shape}, on two workers of 2 GiB")
    with tempfile.TemporaryDirectory() as folder:
        data.to_zarr(store := f"{folder}/grid.zarr", consolidated=False)
        with connected(workers=2, memory="2GiB"):
            for noise in ("constant", "ar1"):
                with peak_memory() as peaks:
                    timed(
                        f"blr-dask, {noise}",
                        data.t.size,
                        partial(each_cell, store, SEASONAL, noise),
                        1,
                        False,
                    )
                print(
                    f"  the largest worker took {peaks.child / 2**20:,.0f} MiB, the client {peaks.own / 2**20:,.0f}"
                )


def main() -> None:
    """Run the benchmarks that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the cells to use")
    parser.add_argument("--million", action="store_true", help="measure memory on a million cells instead")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", blr_dask.BlrWarning)
    (a_million_cells if arguments.million else against_peers)(arguments.scale)


if __name__ == "__main__":
    main()
