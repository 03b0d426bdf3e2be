"""A reader who opened an output before a run replaced it gets the old rows or an error, never a mixture."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import blr_dask
from blr_dask.jobs import steps
from blr_dask.storage import files
from blr_dask.storage.outputs import stale_readers, write_dataset
from blr_dask.storage.outputs import zarr as zarr_outputs
from blr_dask.storage.zarr.chunk_grid import ChunkGrid
from tests.oracles import close, table


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(zarr_outputs, "_USUAL_CHUNK", 16)


@pytest.fixture(scope="module")
def model():
    fitted = blr_dask.fit(table(), target="t", features=[{"kind": "linear", "columns": ["x"]}])
    fitted.version = "1"
    return fitted


def orders(seed, rows):
    return table(rows, seed).assign(
        id=1000 * seed + np.arange(rows), code=lambda frame: "o" + frame.id.astype(str)
    )


class Reader:
    """Opens a Zarr store lazily, and remembers what it held."""

    def __init__(self, location):
        self.lazy = xr.open_dataset(location, engine="zarr", cache=False, create_default_indexes=False)
        self.then = xr.open_zarr(location).load()

    def refused(self):
        """The share of the ends of its variables that now raise an error. The others must be as they were."""
        outcomes = []
        for name, end in itertools.product(self.lazy.variables, (0, -1)):
            cell = (end,) * self.lazy[name].ndim
            try:
                found = self.lazy.variables[name][cell].values
            except ValueError:
                outcomes.append(True)
            else:
                np.testing.assert_array_equal(found, self.then.variables[name][cell].values, name)
                outcomes.append(False)
        return np.mean(outcomes)


def test_other_rows_fewer_rows_and_fewer_variables_are_errors(job, tmp_path, model):
    readers = []
    nights = [
        (60, ["id", "code"]),
        (60, ["id", "code"]),
        (20, ["id", "code"]),
        (90, ["id", "code"]),
        (20, ["id"]),
    ]
    for seed, (rows, keep) in enumerate(nights):
        orders(seed, rows).to_parquet(tmp_path / "rows.parquet", row_group_size=20)
        predict = {"output": "out.zarr", "keep": keep, "quantiles": [0.1, 0.9]}
        steps.predict(job(source="rows.parquet", chunk_rows=20, predict=predict), model)
        assert [each.refused() for each in readers] == [1] * seed
        readers.append(Reader(tmp_path / "out.zarr"))
        close(readers[-1].then.t_mean, model.predict(orders(seed, rows)).t_mean)
        assert readers[-1].then.id.values.tolist() == orders(seed, rows).id.tolist()


def test_an_addition_leaves_a_reader_its_rows_and_a_removal_does_not_shift_them(job, tmp_path, model):
    job = job(source="*.parquet", predict={"output": "out.zarr", "rows": "new", "keep": ["id"]})
    readers = []
    for night in (1, 2, 3):
        orders(night, 20).to_parquet(tmp_path / f"{night}.parquet")
        steps.predict(job, model)
        readers.append(Reader(job.predict.output))
    assert [each.refused() for each in readers] == [0, 0, 0]
    for night in (1, 2):
        (tmp_path / f"{night}.parquet").unlink()
    steps.predict(job, model)
    orders(4, 5).to_parquet(tmp_path / "4.parquet")
    steps.predict(job, model)
    assert [each.refused() for each in readers] == [1, 1, 1]


@pytest.mark.parametrize(
    "sizes", [{}, {"shop": 3}, {"shop": 3, "day": 2}], ids=["by none", "by one", "by two"]
)
def test_totals_are_never_mixed(tmp_path, sizes):
    readers = []
    for night in range(4):
        values = np.full([2, *sizes.values()], float(night))
        labels = {dim: [f"{night}-{each}" for each in range(size)] for dim, size in sizes.items()}
        variables = {"t_mean": ([*sizes], values[0]), "t_quantile": (["quantile", *sizes], values)}
        dataset = xr.Dataset(variables, {**labels, "quantile": [0.1, 0.2 + night / 10]})
        output = write_dataset(dataset, str(tmp_path / "out.zarr"))
        assert [each.refused() for each in readers] == [1] * night
        readers.append(Reader(output))
        xr.testing.assert_equal(readers[-1].then, dataset)


def test_tombstones_leave_in_time(tmp_path, monkeypatch):
    monkeypatch.setattr(stale_readers, "REMEMBERED_OUTPUTS", 1)
    output = str(tmp_path / "out.zarr")
    wide = xr.Dataset(
        {"a": ("row", [1.0]), "b": (("quantile", "row"), [[1.0], [2.0]])}, {"quantile": [0.1, 0.2]}
    )
    write_dataset(wide, output)
    for _ in range(3):
        write_dataset(wide.isel(quantile=[0]).drop_vars("a").assign(c=wide.a), output)
    assert [path for path in files.walk(output) if "/c/" in path] == ["b/c/0/0", "c/c/0", "quantile/c/0"]


@pytest.mark.parametrize(
    ("sizes", "shape"),
    [((), ()), ((7,), (3,)), ((5, 2, 3), (2, 2, 5)), ((2, 7, 3), (1, 3, 4)), ((2, 7), (1, 3))],
)
def test_chunks_are_adjacent_runs_of_rows(sizes, shape):
    grid = ChunkGrid(sizes, shape)
    cells = np.arange(np.prod(sizes, dtype=int)).reshape(sizes)
    numbers = grid.numbers(range(cells.size))
    assert [row for number in numbers for row in grid.rows(number)] == list(range(cells.size))
    for number in numbers:
        box = tuple(
            slice(at * size, (at + 1) * size) for at, size in zip(grid.index(number), shape, strict=True)
        )
        assert np.ravel(cells[box]).tolist() == list(grid.rows(number))
        assert {grid.number_at(row) for row in grid.rows(number)} == {number}


@pytest.mark.parametrize("rows", ["all", "new"])
def test_the_name_of_a_parquet_file_never_passes_to_other_rows(job, tmp_path, model, rows):
    (tmp_path / "days").mkdir()
    job = job(source="days/*.parquet", predict={"output": "out.parquet", "rows": rows, "keep": ["id"]})
    seen = {}
    nights = [{1: 1, 3: 3, 5: 5}, {2: 2}, {1: 7}, {1: 8}, {4: 4}]
    for deliveries in nights:
        for name, seed in deliveries.items():
            orders(seed, 10).to_parquet(tmp_path / f"days/{name}.parquet")
        steps.predict(job, model)
        for file in (tmp_path / "out.parquet").iterdir():
            ids = pd.read_parquet(file).id.tolist()
            assert seen.setdefault(file.name, ids) == ids
    assert pd.read_parquet(job.predict.output).id[::10].tolist() == [8000, 2000, 3000, 4000, 5000]


def test_polars_can_read_a_parquet_output_at_every_moment_of_a_run(job, tmp_path, model, monkeypatch):
    (tmp_path / "days").mkdir()
    job = job(source="days/*.parquet", predict={"output": "out.parquet", "rows": "new"})
    orders(1, 10).to_parquet(tmp_path / "days/1.parquet")
    steps.predict(job, model)
    lengths = set()
    flush = files.flush

    def reading(*paths):
        assert all(name.endswith(".parquet") for name in files.entries(job.predict.output))
        lengths.add(len(pl.read_parquet(job.predict.output)))
        flush(*paths)

    monkeypatch.setattr(files, "flush", reading)  # which is called while each temporary file exists
    for night in (1, 2):  # the first only writes the same rows again
        orders(night, 10).to_parquet(tmp_path / f"days/{night}.parquet")
        steps.predict(job, model)
    assert lengths == {10, 20}
