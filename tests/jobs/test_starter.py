import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml

import blr_dask
from blr_dask.errors import BlrError
from blr_dask.jobs.job import Job
from blr_dask.jobs.starter import starter_job
from blr_dask.sources import ReadOptions, sampling

ROWS = 600
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "number": np.arange(ROWS),
        "customer": [f"c{row}" for row in range(ROWS)],
        "store_id": RANDOM.integers(20, size=ROWS),
        "size": RANDOM.normal(size=ROWS),
        "late": np.arange(ROWS) // 400,
        "no": RANDOM.choice(["a", "b"], ROWS),
        "007": RANDOM.normal(size=ROWS),
        "a: #b\nc": 1,
        "sparse": np.where(np.arange(ROWS) % 2, np.nan, RANDOM.normal(size=ROWS)),
        "price": RANDOM.normal(size=ROWS),
    }
)


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_the_job_searches_all_but_row_numbers_and_names_stay_text(tmp_path, name):
    (FRAME.to_csv if name == "t.csv" else FRAME.to_parquet)(tmp_path / name, index=False)
    text = starter_job(tmp_path / name, "Price", ReadOptions(missing_values=["null"], skip_rows=0))
    assert yaml.safe_load(text) == {
        "source": str(tmp_path / name),
        "read": {"skip_rows": 0, "missing_values": ["null"]},
        "target": "Price",
        "features": {"kind": "auto", "exclude": ["number"]},
        "holdout": 0.2,
        "model": "out/model",
        "predict": {
            "source": str(tmp_path / name),
            "output": "out/predictions.parquet",
            "interval": 0.9,
            "keep": ["number", "customer"],
        },
    }
    assert '"a: #b\\nc" (constant)' in text and "customer (like an identifier)" in text
    assert "transform" not in text


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_a_large_table_is_sampled_from_end_to_end(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sampling, "_MOST_CELLS", 1)
    frame = pd.DataFrame({"late": np.arange(9000) // 8000, "t": 1.0})
    frame["still"] = 1
    (frame.to_csv if name == "t.csv" else frame.to_parquet)(tmp_path / name, index=False)
    text = starter_job(tmp_path / name, "t")
    assert "still (constant)" in text and "late (constant)" not in text


def test_a_tiny_table_and_bad_targets(tmp_path):
    (tmp_path / "t.csv").write_text("x,y,name\n0,1,a\n1,3,b\n2,5,c\n3,7,d\n")
    job = yaml.safe_load(starter_job(tmp_path / "t.csv", "y"))
    assert job["features"] == "auto" and "holdout" not in job and "intervals" not in job
    for target, message in ("name", "must hold numbers"), ("nme", "Did you mean 'name'"):
        with pytest.raises(BlrError, match=message):
            starter_job(tmp_path / "t.csv", target)


def job_for(frame, tmp_path):
    frame.to_parquet(tmp_path / "t.parquet")
    text = starter_job(tmp_path / "t.parquet", "y")
    Job.parse(yaml.safe_load(text))
    return yaml.safe_load(text), text


@pytest.mark.parametrize(
    ("rows", "days", "intervals"),
    [(600, 0, "normal"), (2500, 0, "calibrated"), (100, 10, "normal"), (60, 60, "calibrated")],
)
def test_the_job_asks_for_calibration_only_where_the_rows_allow_it(tmp_path, rows, days, intervals):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=rows), "y": random.normal(size=rows)})
    if days:
        frame["day"] = pd.date_range("2024-01-01", periods=days).repeat(rows // days)
    job = Job.parse(job_for(frame, tmp_path)[0])
    summary = blr_dask.fit(job.source, **job.spec().written()).summary()
    assert summary["intervals"] == intervals
    assert not summary["warnings"]


@pytest.mark.parametrize(
    ("name", "times", "last"),
    [
        ("sold", pd.date_range("2020-01-01", periods=ROWS), "120D"),
        ("sold", RANDOM.permutation(pd.date_range("2020-01-01", periods=ROWS, freq="min")), "2h"),
        ("sold", np.repeat(pd.date_range("2020-01-01", periods=30, freq="MS"), 20), "6M"),
        ("sold", pd.date_range("2020-01-01", periods=ROWS - 1).insert(7, "2042-01-01"), "120D"),
        ("week_no", np.arange(ROWS) // 10, 12),
        ("time", np.arange(ROWS), 120),
        ("year", np.tile(np.arange(2000, 2020), 30), 4),
    ],
)
def test_a_time_column_gives_a_holdout_of_the_latest_rows(tmp_path, name, times, last):
    born = pd.date_range("1950-01-01", periods=ROWS)
    job, _ = job_for(pd.DataFrame({"birth_date": born, name: times, "y": FRAME["size"]}), tmp_path)
    assert job["holdout"] == {"by": name, "last": last, "rejoin": True}
    assert job["features"] == "auto" and job["predict"]["keep"] == [name]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("hour", np.arange(ROWS) % 24),
        (
            "time",
            np.where(np.arange(ROWS) % 50, 1.0, RANDOM.uniform(size=ROWS)),
        ),  # the share of a year observed
        ("time", RANDOM.exponential(size=ROWS)),
        ("year", RANDOM.integers(1950, 2000, ROWS)),  # in which a house was built
        ("closed", pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(ROWS).clip(max=20), "D")),
    ],
)
def test_a_name_or_a_type_does_not_make_a_clock(tmp_path, name, values):
    job, _ = job_for(pd.DataFrame({name: values, "y": FRAME["size"]}), tmp_path)
    assert job["holdout"] == 0.2


DAYS = pd.date_range("2020-01-01", periods=ROWS)


@pytest.mark.parametrize(
    ("columns", "held_out"),
    [
        ({"Year": DAYS.year, "Month": DAYS.month, "Day": DAYS.day}, 120),
        ({"year": DAYS.year, "month": DAYS.month}, 114),
        ({"sold": DAYS.strftime("%Y-%m-%d")}, 120),
        ({"sold": DAYS.strftime("%Y-%m-%d 09:30:00")}, 120),
        ({"key": DAYS.strftime("%Y%m%d").astype(int)}, 120),
        ({"created_at": (DAYS - pd.Timestamp(0)).total_seconds()}, 120),
    ],
)
def test_a_date_in_disguise_is_derived(tmp_path, columns, held_out):
    job, _ = job_for(pd.DataFrame({**columns, "y": FRAME["size"]}), tmp_path)
    model = blr_dask.fit(job["source"], target="y", derive=job["derive"], holdout=job["holdout"])
    assert job["holdout"]["by"] == "date" and model.summary()["rows_held_out"] == held_out
    assert job["predict"].get("ahead") == (None if "month" in columns else "14D")


def test_the_parts_of_a_derived_date_are_not_searched_beside_it(tmp_path):
    parts = {"year": DAYS.year, "month": DAYS.month, "day": DAYS.day}
    job, _ = job_for(pd.DataFrame({**parts, "x": FRAME["007"], "y": FRAME["size"]}), tmp_path)
    assert job["features"]["exclude"] == job["predict"]["keep"] == list(parts)


def test_the_output_keeps_the_columns_that_identify_a_row(tmp_path):
    frame = pd.MultiIndex.from_product([DAYS[:50], range(4), list("abc")], names=["day", "store", "item"])
    job, _ = job_for(frame.to_frame(index=False).assign(promoted=FRAME["no"], y=FRAME["size"]), tmp_path)
    assert job["predict"]["keep"] == ["day", "store", "item"]


@pytest.mark.parametrize(
    ("floor", "line"), [(0.01, "# transform: log "), (0, "# transform: log1p "), (-1, None)]
)
def test_a_skewed_positive_target_is_offered_a_transform(tmp_path, floor, line):
    skewed = np.exp(FRAME["size"])
    job, text = job_for(pd.DataFrame({"x": FRAME["007"], "y": skewed - skewed.min() + floor}), tmp_path)
    assert "transform" not in job
    assert line in text if line else "transform" not in text


def test_a_target_of_two_texts_gets_a_job_that_fits(tmp_path):
    rows = pd.DataFrame(
        {"x": FRAME["007"], "y": np.where(FRAME["size"] > FRAME["size"].median(), "yes", "no")}
    )
    job, _ = job_for(rows.assign(y=rows.y.mask(rows.index == 3)), tmp_path)
    summary = blr_dask.fit(job["source"], target=job["target"], features=job["features"]).summary()
    assert (summary["family"]["positive"], summary["rows"]) == ("yes", len(rows) - 1)


def test_cell_bounds_are_neither_an_input_nor_the_time(tmp_path):
    days = pd.date_range("2020-01-01", periods=ROWS + 1).to_numpy()
    edges = np.column_stack([days[:-1], days[1:]])
    data = xr.Dataset(
        {"time_bnds": (("time", "bnds"), edges), "y": ("time", FRAME["size"])}, {"time": days[1:]}
    )
    data.to_zarr(tmp_path / "t.zarr", consolidated=False)
    text = starter_job(tmp_path / "t.zarr", "y")
    assert yaml.safe_load(text)["holdout"]["by"] == "time" and "bnds" not in text


@pytest.mark.parametrize(
    ("frequency", "ahead", "steps"), [("D", "14D", 14), ("MS", "12M", 12), ("h", "900min", 15)]
)
def test_a_table_of_series_alone_is_forecast_ahead(tmp_path, frequency, ahead, steps):
    times = pd.date_range("2020-01-01", periods=75, freq=frequency)
    frame = pd.MultiIndex.from_product([times, range(8)], names=["day", "store"]).to_frame(index=False)
    job, _ = job_for(frame.assign(region=np.where(frame.store < 3, "n", "s"), y=FRAME["size"]), tmp_path)
    assert job["predict"]["ahead"] == ahead and "source" not in job["predict"]
    features = [{"kind": "categorical", "columns": [name]} for name in ("store", "region")]
    model = blr_dask.fit(job["source"], target="y", features=features, holdout=job["holdout"])
    assert model.predict(ahead=ahead).y_mean.size == 8 * steps
