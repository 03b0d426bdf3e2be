import datetime

import numpy as np
import pandas as pd
import pytest

from blr_dask.times import is_dated, local, point, span


@pytest.mark.parametrize(
    "value",
    [
        "1970-01-03T06:00",
        " 1970-01-03 07:00+01:00",
        datetime.datetime(1970, 1, 3, 6),
        np.datetime64("1970-01-03T06", "ns"),
        pd.Timestamp("1970-01-03 15:00", tz="Asia/Tokyo"),
    ],
)
def test_a_date_is_days_since_1970(value):
    assert point(value) == 2.25 and is_dated(value)


def test_a_date_without_an_offset_is_on_the_given_clock():
    assert point(datetime.date(1970, 1, 3), "Asia/Tokyo") == 2 - 9 / 24
    assert point("9999-12-31") == (datetime.date.max - datetime.date(1970, 1, 1)).days


@pytest.mark.parametrize(
    "value", ["12h", "720 min", ".5D", "12H", pd.Timedelta("12h"), np.timedelta64(12, "h")]
)
def test_a_span_is_days(value):
    assert span(value) == 0.5 and is_dated(value)


@pytest.mark.parametrize("zone", ["America/St_Johns", "Australia/Lord_Howe", "Pacific/Apia", "UTC"])
def test_the_local_clock_is_pandas(zone):
    instants, day = pd.date_range("2010-09-01", "2012-05-01", freq="30min", tz="UTC"), pd.Timedelta(days=1)
    shown = instants.tz_convert(zone).tz_localize(None) - pd.Timestamp(0)
    found = local(((instants - pd.Timestamp(0, tz="UTC")) / day).to_numpy(), zone)
    np.testing.assert_allclose(found, shown / day, rtol=0, atol=1e-10)


@pytest.mark.parametrize("read", [point, span])
def test_numbers_stay_and_anything_else_is_refused(read):
    assert [read(each) for each in (3, "2024", np.float32(0.5))] == [3, 2024, 0.5] and not is_dated("2024")
    for value in ("1m", "1MS", "1.5M", "soon", "nan", True, None, [1]):
        with pytest.raises(ValueError, match="give a"):
            read(value)
