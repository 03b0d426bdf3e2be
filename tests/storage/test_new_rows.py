"""`predict.rows: new`, in both formats, against each night's own model applied to that night's rows."""

import functools
import itertools
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import blr_dask
from blr_dask import BlrError, BlrWarning
from blr_dask.execution.progress import watching
from blr_dask.jobs import steps
from blr_dask.sources.storage import content
from blr_dask.storage import files, locks
from blr_dask.storage.outputs import zarr as zarr_outputs
from tests.oracles import close

FORMATS = pytest.mark.parametrize("name", ["out.zarr", "out.parquet"])


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(zarr_outputs, "_USUAL_CHUNK", 16)


def day(number, rows=5):
    random = np.random.default_rng(number)
    return pd.DataFrame(
        {
            "x": random.normal(size=rows),
            "z": random.normal(size=rows),
            "id": 100 * number + np.arange(rows),
            "shop": [None, *["é"] * (rows - 1)],
            "at": pd.date_range(f"{2000 + number}", periods=rows, unit="us"),
        }
    )


@functools.cache
def model(version, inputs=("x",)):
    """Its mean is `version` times x."""
    rows = day(0, 8).assign(t=lambda frame: version * frame.x)
    noise = {"kind": "constant", "variance": 1}
    features = [{"kind": "linear", "columns": list(inputs)}]
    fitted = blr_dask.fit(rows, target="t", features=features, prior="flat", noise=noise)
    fitted.version = str(version)
    return fitted


def read(output):
    if "://" in output:
        output = f"{output}/{json.loads(content(f'{output}/current.json'))['store']}"
    if output.endswith(".parquet"):
        return pd.read_parquet(output)
    found = xr.open_zarr(output, chunks=None)
    if "://" not in output:
        xr.testing.assert_equal(xr.open_zarr(output, chunks=None, consolidated=False), found)
    return found.to_dataframe().reset_index(drop=True)


def stamps(folder):
    return {
        path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


class Nights:
    """A folder of daily files, and the version that each one's rows should have."""

    def __init__(self, job, folder, output):
        self.job, self.folder, self.output, self.days = job, folder / "days", output, {}
        self.folder.mkdir()
        self.keep = ["id", "shop", "at"]

    def deliver(self, number, version, rows):
        rows.to_parquet(self.folder / f"{number}.parquet")
        self.days[number] = rows.assign(model_version=str(version), t_mean=version * rows.x)

    def withdraw(self, number):
        (self.folder / f"{number}.parquet").unlink()
        del self.days[number]

    def predict(self, version, inputs=("x",), **keys):
        keys = {"output": self.output, "rows": "new", "keep": self.keep, **keys}
        outcome = steps.predict(self.job(source="days/*.parquet", predict=keys), model(version, inputs))
        return outcome.rows - outcome.reused

    def expected(self):
        return pd.concat([rows for _, rows in sorted(self.days.items())], ignore_index=True)

    def check(self, expected=None):
        found, expected = read(self.output), self.expected() if expected is None else expected
        close(found.t_mean, expected.t_mean)
        for name in ("model_version", *self.keep):
            gap = "" if name == "shop" else np.nan
            np.testing.assert_array_equal(found[name].fillna(gap), expected[name].fillna(gap))


@pytest.fixture
def nights(job, tmp_path, name):
    return Nights(job, tmp_path, str(tmp_path / name))


@FORMATS
def test_files_that_come_change_and_leave(nights, tmp_path, name):
    nights.deliver(1, 1, day(1, 7))
    nights.deliver(3, 1, day(3, 12))
    assert nights.predict(1) == 19
    before = stamps(tmp_path / name)
    assert nights.predict(2) == 0 and stamps(tmp_path / name) == before

    nights.deliver(4, 2, day(4, 20))
    with watching((passes := []).append):
        assert nights.predict(2) == 20
    assert passes[-1].rows - passes[-1].reused == 20
    nights.check()
    first_rows = next(path for path in sorted(before) if path.match("t_mean/c/0") or path.match("part-*"))
    assert stamps(tmp_path / name)[first_rows] == before[first_rows]

    nights.deliver(1, 1, day(1, 7))  # written again, and the same
    nights.deliver(2, 3, day(2).assign(id=[1, 2, 3, 4, None]))  # late, and it makes the ids floats
    nights.deliver(3, 3, day(3, 12).assign(x=lambda frame: frame.x[::-1].values))
    assert nights.predict(3) == 17
    nights.check()

    nights.withdraw(1)
    nights.deliver(2, 3, day(2).assign(id=[1, 2, 3, 4, None]))
    assert nights.predict(4, inputs=("x", "z")) == 0
    nights.check()
    assert sorted(each.name for each in tmp_path.glob(".*")) == [f".{name}.lock", f".{name}.rows"]


@FORMATS
def test_files_that_grow_keep_their_first_rows(job, tmp_path, name):
    job = job(source="rows.csv", predict={"output": name, "rows": "new", "quantiles": [0.2, 0.5]})
    for version, rows in enumerate((3, 5, 20), start=1):
        day(1, 20)[:rows].to_csv(tmp_path / "rows.csv", index=False)
        steps.predict(job, model(version))
    expected = np.repeat([1, 2, 3], [3, 2, 15]) * day(1, 20).x
    if name == "out.zarr":
        close(xr.open_zarr(tmp_path / name).t_quantile.sel(quantile=0.5), expected)
    else:
        close(pd.read_parquet(tmp_path / name)["t_quantile_0.5"], expected)


@FORMATS
def test_other_settings_predict_every_row_again_and_say_so(nights):
    nights.deliver(1, 2, day(1))
    nights.predict(1)
    with pytest.warns(BlrWarning, match="every row is predicted again"):
        assert nights.predict(2, interval=0.5) == 5
    nights.check()


@FORMATS
def test_all_rows_are_written_again_only_if_something_has_changed(nights, tmp_path, name):
    nights.deliver(1, 1, day(1))
    assert nights.predict(1, rows="all") == 5
    before = stamps(tmp_path / name)
    assert nights.predict(1, rows="all") == 0 and stamps(tmp_path / name) == before
    assert nights.predict(2, rows="all") == 5
    nights.deliver(1, 2, day(2))
    assert nights.predict(2, rows="all") == 5
    nights.deliver(3, 3, day(3))
    assert nights.predict(3) == 5
    nights.check()


@FORMATS
def test_a_damaged_output_is_named_or_written_again(nights, tmp_path, name):
    nights.deliver(1, 1, day(1))
    for harm in (Path.unlink, lambda path: path.write_bytes(path.read_bytes().replace(b"\0", b"\1", 1))):
        nights.predict(1)
        victim = next(
            path for path in stamps(tmp_path / name) if path.match("id/c/0") or path.match("part-*")
        )
        harm(victim)
        with pytest.raises(BlrError, match=f"{victim.name} (is missing|fails its checksum)"):
            nights.predict(1)
        assert nights.predict(1, rows="all") == 5
    close(read(nights.output).t_mean, day(1).x)


class Killed(BaseException):
    """Nothing after it is written, as after SIGKILL."""


def kill_at_each_write(monkeypatch, step, stride):
    """Runs the step with more writes allowed each time, and yields after each kill."""
    for allowed in itertools.count(stride, stride):
        count = itertools.count()

        def limited(function, count=count, allowed=allowed):
            def call(*arguments, **keys):
                if next(count) >= allowed:
                    raise Killed
                return function(*arguments, **keys)

            return call

        with monkeypatch.context() as patch:
            for name in ("write", "replacing", "link", "remove"):
                patch.setattr(files, name, limited(getattr(files, name)))
            patch.setattr(os, "rename", limited(os.rename))
            try:
                step()
            except Killed:
                pass
            else:
                assert allowed > stride
                return
        yield


@FORMATS
@pytest.mark.parametrize("store", ["disk", pytest.param("s3", marks=pytest.mark.processes)])
def test_after_a_kill_readers_see_the_old_rows_or_all(job, tmp_path, name, store, monkeypatch, request):
    nights = Nights(
        job, tmp_path, f"{request.getfixturevalue('bucket') if store == 's3' else tmp_path}/{name}"
    )
    nights.keep = []
    monkeypatch.setattr(locks, "_is_live", lambda lease: False)  # the killed run's process is this one
    nights.deliver(1, 1, day(1, 11))
    nights.predict(1)
    old = nights.expected()
    nights.deliver(3, 2, day(3))
    nights.deliver(4, 2, day(4))
    stride = {"out.zarr": 5, "out.parquet": 3 if store == "disk" else 2}[name]
    for _ in kill_at_each_write(monkeypatch, lambda: nights.predict(2), stride):
        nights.check(old if len(read(nights.output)) == len(old) else None)
    nights.check()
    if (store, name) != ("s3", "out.zarr"):  # which is slow, and copies just as on a disk
        nights.withdraw(3)
        assert nights.predict(3) == 0
        nights.check()


@FORMATS
@pytest.mark.parametrize("time", ["dates", "360_day"])
def test_a_grid_grows_along_its_first_dimension(job, tmp_path, name, time):
    times = xr.date_range("2000-02-27", periods=5, calendar="standard" if time == "dates" else time)
    x = np.random.default_rng(0).normal(size=(5, 2, 3))
    grid = xr.Dataset(
        {"x": (("time", "lat", "lon"), x)}, {"time": times, "lat": [10.0, 20.0], "lon": [1, 2, 3]}
    )
    job, output = job(predict={"output": name, "rows": "new"}), tmp_path / name
    grid.isel(time=slice(3)).to_zarr(job.source, encoding={"x": {"chunks": (2, 2, 3)}}, consolidated=False)
    steps.predict(job, model(1))
    grid.isel(time=slice(3, 5)).to_zarr(job.source, append_dim="time", consolidated=False)
    assert steps.predict(job, model(2)).reused == 18
    versions = xr.DataArray([1, 1, 1, 2, 2], {"time": times})
    if name == "out.zarr":
        found = xr.open_zarr(output, chunks=None)
        xr.testing.assert_equal(found.coords.to_dataset(), grid.coords.to_dataset())
        lazy = model(1).predict(job.source).coords  # pandas 2 takes equal dates in two units for unequal
        assert {key: list(lazy[key].values) for key in lazy} == {
            key: list(grid[key].values) for key in grid.coords
        }
    else:
        found, cells = pd.read_parquet(output), grid.to_dataframe().reset_index()
        assert found.time.tolist() == [each if time == "dates" else each.isoformat() for each in cells.time]
        pd.testing.assert_frame_equal(found[["lat", "lon"]], cells[["lat", "lon"]])
    close(np.ravel(found.t_mean), np.ravel(versions * grid.x))
    assert np.ravel(found.model_version).tolist() == ["1"] * 18 + ["2"] * 12


@FORMATS
def test_predictions_outlive_a_change_of_calibration_and_of_a_kept_column_s_type(job, tmp_path, name):
    (tmp_path / "days").mkdir()
    predict = {"output": name, "rows": "new", "interval": 0.9, "keep": ["id", "at"]}
    keys = {"holdout": {"by": "n", "last": 1, "rejoin": True}, "intervals": "calibrated", "predict": predict}
    job = job(source="days/*.parquet", features=[{"kind": "linear", "columns": ["x"]}], **keys)

    def deliver(number, rows, **columns):
        rows = day(number, rows).assign(n=number, t=lambda frame: frame.x + frame.z, **columns)
        rows.to_parquet(tmp_path / "days" / f"{number}.parquet")

    def night():
        steps.predict(job, fitted := steps.train(job, refit=False).model)
        return fitted.summary()["intervals"], read(job.predict.output)

    deliver(1, 1500, at=np.nan)
    deliver(2, 1500, at=np.nan)
    intervals, before = night()
    deliver(3, 300, id=[f"A{n}" for n in range(300)])
    with pytest.warns(BlrWarning, match="calibrate"):
        quiet, after = night()
    assert (intervals, quiet) == ("calibrated", "normal")
    predicted = [column for column in before if column not in ("id", "at")]
    pd.testing.assert_frame_equal(after[predicted][:3000], before[predicted])
    assert after.id[:3000].tolist() == before.id.astype(str).tolist()
    assert after["at"].notna().tolist() == [False] * 3000 + [True] * 300


@FORMATS
def test_a_grid_that_gains_a_station_keeps_its_other_cells(job, tmp_path, name):
    x = np.random.default_rng(0).normal(size=(4, 3))
    job = job(predict={"output": name, "rows": "new"})
    for version, stations in ((1, 2), (2, 3)):
        grid = xr.Dataset({"x": (("time", "station"), x[:, :stations])})
        grid.to_zarr(job.source, mode="w", consolidated=False)
        steps.predict(job, model(version))
    close(read(job.predict.output).t_mean, np.ravel(x * [1, 1, 2]))
