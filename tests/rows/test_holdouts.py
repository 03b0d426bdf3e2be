"""Holdouts by time and by group, against fits of the rows picked with pandas."""

import numpy as np
import pandas as pd
import pytest

import blr_dask
from blr_dask import BlrError
from tests.oracles import TERMS, close, table

DATA = table(600).assign(at=pd.date_range("2024-01-01", periods=600, freq="h"), n=np.arange(600))
DATA = DATA.assign(shop=DATA.n % 40).sample(frac=1, random_state=0)
NEW = table(20, seed=5)


def fit(data, **keys):
    return blr_dask.fit(data, target="t", features=TERMS, chunk_rows=130, **keys)


def same_model(model, expected):
    assert model.summary()["rows"] == expected.summary()["rows"]
    close(model.predict(NEW).to_dataarray(), expected.predict(NEW).to_dataarray(), 1e-7)


@pytest.mark.parametrize("rejoin", [False, True])
@pytest.mark.parametrize(
    ("holdout", "keys"),
    [
        ({"by": "at", "last": "5D"}, {}),
        ({"by": "at", "last": 5}, {}),
        ({"by": "at", "last": pd.Timedelta(hours=120)}, {}),
        ({"by": "at", "after": "2024-01-20T23:00"}, {}),
        ({"by": "at", "after": "2024-01-21T08:00"}, {"timezone": "Asia/Tokyo"}),
        ({"by": "n", "last": 120}, {}),
        ({"by": "m", "after": 958}, {"derive": {"m": "2 * n"}}),
    ],
)
def test_a_holdout_by_time_is_the_latest_rows(holdout, keys, rejoin, tmp_path):
    model, past = fit(DATA, holdout=holdout | {"rejoin": rejoin}, **keys), fit(DATA[DATA.n < 480])
    same_model(model, fit(DATA) if rejoin else past)
    found, expected = model.evaluate()["targets"]["t"], past.evaluate(DATA[DATA.n >= 480])["targets"]["t"]
    assert found["rows"] == model.summary()["rows_held_out"] == 120
    close([found["rmse"], found["nlpd"]], [expected["rmse"], expected["nlpd"]], 1e-7)


def test_what_both_fits_of_a_rejoin_warn_of_is_said_once():
    features, holdout = (
        [{"kind": "spline", "columns": ["y"], "knots": "even"}],
        {"by": "n", "last": 100, "rejoin": True},
    )
    with pytest.warns(blr_dask.BlrWarning, match="even knots") as caught:
        blr_dask.fit(DATA.assign(y=np.exp(DATA.n / 30)), target="t", features=features, holdout=holdout)
    assert sum("even knots" in str(each.message) for each in caught) == 1


def test_the_last_span_ends_with_the_rows_that_can_be_fitted():
    data = DATA.assign(t=DATA.t.where(DATA.n < 550), n=DATA.n.where(DATA.n > 0))
    model = fit(data, holdout={"by": "n", "last": 100}, where="n is null or n < 500 or n >= 550")
    same_model(model, fit(DATA[(DATA.n > 0) & (DATA.n < 400)]))
    assert model.summary()["rows_dropped_by_column"] == {"t": 50, "n": 1}


def test_groups_are_held_out_whole_in_any_order_and_file(tmp_path):
    holdout = {"by": "shop", "share": 0.3}
    model = fit(DATA, holdout=holdout)
    shops = model.evaluate(by=["shop"], bins={"shop": np.arange(39)})["targets"]["t"]["by"]["shop"]
    assert {each["rows"] for each in shops.values()} == {15} and 5 < len(shops) < 20
    held = [int(label.split()[-1]) + label.startswith("above") for label in shops]
    same_model(model, fit(DATA[~DATA.shop.isin(held)]))
    DATA[300:].to_parquet(tmp_path / "a.parquet")
    DATA[:300].astype({"shop": float}).to_parquet(tmp_path / "b.parquet")
    same_model(fit(tmp_path, holdout=holdout), model)


def test_intervals_for_the_future_come_from_errors_on_the_future():
    data = table(6000).assign(n=np.arange(6000))
    data["t"] += np.where(data.n >= 4000, 2.0, 0.0)
    keys = {"target": "t", "features": TERMS, "holdout": {"by": "n", "last": 2000, "rejoin": True}}
    assert blr_dask.fit(data, **keys).evaluate()["targets"]["t"]["coverage"] < 0.1
    calibrated = blr_dask.fit(data, intervals="calibrated", **keys).evaluate()["targets"]["t"]
    assert calibrated["coverage"] == pytest.approx(0.9, abs=0.03) and 900 < calibrated["rows"] < 1100


@pytest.mark.parametrize(
    ("holdout", "message"),
    [
        ({"by": "at"}, "holdout: give one of `share`, `after` and `last`"),
        ({"last": 3}, "name the column of time"),
        ({"by": "at", "lats": 3}, "Did you mean 'last'"),
        ({"by": "at", "last": "3m"}, r"holdout\.last: .*3M or 1Y"),
        ({"by": "at", "after": "03/04/2024"}, r"holdout\.after: .*a date like"),
        ({"by": "n", "last": "14D"}, "'n' holds plain numbers"),
        ({"by": "n", "after": "2024-01-01"}, "'n' holds none"),
        ({"by": "g", "last": 3}, "holds text"),
        ({"by": "t", "last": 3}, "is the target"),
        ({"by": "at", "last": "99D"}, "600 fall on the other side"),
        (1.5, "holdout: .*less than 1"),
    ],
)
def test_a_bad_holdout_is_refused(holdout, message):
    with pytest.raises(BlrError, match=message):
        fit(DATA, holdout=holdout)


def days_of_2024(*strays):
    """Twenty rows on each of 300 days, of which rows 100, 101, … have these dates in place of their own."""
    days = np.repeat(pd.date_range("2024-01-01", periods=300).to_numpy(), 20)
    days[100 : 100 + len(strays)] = pd.to_datetime(strays)
    return table(6000).assign(day=days)


@pytest.mark.parametrize("strays", [["2042-01-06"], ["2204-01-06", "2042-01-06", "2042-01-06"]])
def test_a_date_far_beyond_the_others_is_refused_with_its_row(strays):
    message = f"'day' is {strays[0]}T00:00:00 in row 100 "
    with pytest.raises(BlrError, match=message):
        fit(days_of_2024(*strays), holdout={"by": "day", "last": "30D"})
    with pytest.raises(BlrError, match=message):
        blr_dask.backtest(days_of_2024(*strays), by="day", horizon="30D", folds=2, target="t")


@pytest.mark.parametrize("strays", [[], ["2024-11-20"], ["2025-01-06", "2025-06-06"]])
def test_a_few_late_rows_do_not_move_the_holdout(strays):
    model = fit(days_of_2024(*strays), holdout={"by": "day", "last": "30D"})
    assert model.summary()["rows_held_out"] == 600 + len(strays)


def test_rows_that_resume_after_a_long_break_are_no_strays():
    data = days_of_2024()
    data.loc[5000:, "day"] += pd.Timedelta(days=700)
    assert fit(data, holdout={"by": "day", "last": "30D"}).summary()["rows_held_out"] == 600


@pytest.mark.parametrize("frequency", ["MS", "ME"])
@pytest.mark.parametrize("months", [40, 42, 47])
def test_three_months_of_monthly_rows_are_three_rows(frequency, months):
    data = table(months).assign(
        month=pd.date_range("2020-01-01", periods=months, freq=frequency, tz="Europe/Paris")
    )
    model = blr_dask.fit(data, target="t", holdout={"by": "month", "last": "3M"}, timezone="Europe/Paris")
    assert model.summary()["rows_held_out"] == 3
