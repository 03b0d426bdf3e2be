"""Dates of a calendar that is not Gregorian are read and shown as that calendar's dates."""

import numpy as np
import pytest
import xarray as xr

import blr_dask
from blr_dask import BlrError, Spline

DAYS = np.arange(720.0)
TIME = xr.Variable("time", DAYS, {"units": "days since 2040-01-01", "calendar": "360_day"})
DATA = xr.Dataset({"t": ("time", DAYS / 100 + np.random.default_rng(0).normal(0, 0.1, 720))}, {"time": TIME})
DATA = xr.decode_cf(DATA)


def fit(data=DATA, term=None, **keys):
    return blr_dask.fit(data, target="t", features=[term or Spline(columns="time", size=4)], **keys)


def test_messages_give_dates():
    with pytest.raises(BlrError, match="'time' is 2040-02-30 in every row"):
        fit(DATA.isel(time=[59] * 9))


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ("100D", ["up to 2041-10-10", "2041-10-10 to 2041-10-30", "2041-10-30 to 2041-11-20"]),
        ("3D", ["2041-12-28", "2041-12-29", "2041-12-30"]),
    ],
)
def test_segments_divide_a_holdout_by_time(last, expected):
    figures = fit(holdout={"by": "time", "last": last}).evaluate(by=["time"])["targets"]["t"]
    segments = figures["by"]["time"]
    assert list(segments)[:3] == expected
    assert len({each["rows"] for each in segments.values()}) == 1


def test_a_range_is_read_and_printed_in_the_calendar():
    model = fit(term=Spline(columns="time", size=4, range=[25_200, 25_919]))
    (pinned,) = model.summary()["pinned"]["features"]
    assert pinned["range"] == ["2040-01-01", "2041-12-30"]
    assert (fit(term=pinned).posterior.weight_mean == model.posterior.weight_mean).all()


def test_an_effect_lies_in_the_calendars_months():
    times = fit().effects()["spline(time)"].time.values.astype("datetime64[D]")
    assert [str(times[0]), str(times[-1])] == ["2040-01-01", "2041-12-30"]
