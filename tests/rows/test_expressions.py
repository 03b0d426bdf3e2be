"""`derive`, `where` and `timezone`, against the same columns made with pandas."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import blr_dask
from blr_dask import BlrError, BlrWarning
from blr_dask.model_spec import ModelSpec
from blr_dask.sources import Request
from blr_dask.sources.arrow import array_of_raw
from tests.oracles import close, store, table
from tests.sources.test_source_types import TYPED

DATA = table(200).assign(at=pd.date_range("2024-03-28", periods=200, freq="37min"), n=np.arange(200) % 23)
DERIVE = {
    "ratio": "X / v",
    "x": "ln(x) + ratio",
    "hour": 'hour("at")',
    "tens": "g || '-' || (n // 10)",
    "age": "to_minutes(7 * n * n)",
    "y": "2 * t",
}
TERMS = [
    {"kind": "linear", "columns": ["x", "ratio", "hour", "age"]},
    {"kind": "categorical", "columns": ["tens"]},
]
BY_HAND = DATA.assign(
    ratio=DATA.x / DATA.v,
    x=np.log(DATA.x) + DATA.x / DATA.v,
    hour=DATA["at"].dt.tz_localize("UTC").dt.tz_convert("Europe/London").dt.hour,
    tens=DATA.g + "-" + (DATA.n // 10).astype(str),
    age=pd.to_timedelta(7 * DATA.n**2, "min"),
    y=2 * DATA.t,
)
KEYS = {"target": "y", "features": TERMS, "prior": {"kind": "normal", "precision": 1}}


def saved(kind, folder):
    if kind == "zarr":
        store(DATA, path := folder / "rows.zarr")
    elif kind in ("csv", "parquet"):
        getattr(DATA, f"to_{kind}")(path := folder / f"rows.{kind}", index=False)
    else:
        return {"frame": DATA, "dask": dd.from_pandas(DATA, npartitions=3), "dataset": DATA.to_xarray()}[kind]
    return path


@pytest.mark.parametrize("kind", ["frame", "dask", "dataset", "zarr", "csv", "parquet"])
@pytest.mark.filterwarnings("ignore:.*far outside the training range")
def test_expressions_equal_columns_made_by_hand(kind, tmp_path):
    source, wanted = saved(kind, tmp_path), (BY_HAND.g != "a") & (BY_HAND.ratio < 9)
    model = blr_dask.fit(
        source, derive=DERIVE, where="g <> 'a' and ratio < 9", timezone="Europe/London", **KEYS
    )
    expected = blr_dask.fit(BY_HAND[wanted], **KEYS)
    assert model.summary()["features"] == expected.summary()["features"]
    assert (model.summary()["rows"], model.summary()["rows_filtered"]) == (wanted.sum(), (~wanted).sum())
    model.save(tmp_path / "model")
    predicted = blr_dask.load(tmp_path / "model").predict(source, keep=["hour", "n"])
    close(predicted.y_mean, expected.predict(BY_HAND).y_mean)
    assert (predicted.hour.values == BY_HAND.hour).all() and (predicted.n.values == DATA.n).all()
    close(
        *(
            each["targets"]["y"]["rmse"]
            for each in (model.evaluate(source), expected.evaluate(BY_HAND[wanted]))
        )
    )


CASES = table(40).assign(T=lambda rows: rows.x + 3, t=lambda rows: rows.z - 2, y=lambda rows: rows.t)


def derived(source, derive, **keys):
    """The derived columns as Arrow arrays, in the types that an output gives them."""
    request = Request(raw=tuple(derive))
    opened = ModelSpec(target="y", derive=derive, **keys).opened(source, request)
    [block] = opened.files[0].reader(request, 0, opened.rows).blocks()
    return {name: array_of_raw(block.raw[name], opened.source_types[name]) for name in derive}


@pytest.mark.parametrize(
    ("derive", "expected"),
    [
        ({"w": '"T" * "t"'}, CASES["T"] * CASES.t),
        ({"w": "length('é T') * t - /* T */ T"}, 3 * CASES.t - CASES["T"]),
        ({"w": "list_sum([k * T for k in [t, 1]])"}, (CASES.t + 1) * CASES["T"]),
        ({"w": "case T > 0 when true then t when false then T end"}, CASES.t),
        ({"X": "2 * z", "w": "x + X"}, CASES.x + 2 * CASES.z),
        ({"T": "10 * T", "w": "T - t"}, 10 * CASES["T"] - CASES.t),
        ({"Double": "2 * z", 'a "b"': "DOUBLE", "w": '"a ""b""" + 1'}, 2 * CASES.z + 1),
    ],
)
def test_names_that_differ_in_case_are_two_columns(derive, expected):
    close(derived(CASES, derive)["w"].to_numpy(), expected)


@pytest.mark.filterwarnings("ignore:.*far outside the training range")
def test_a_derived_name_does_not_hide_a_column_of_another_case():
    keys = {"target": "y", "features": [{"kind": "linear", "columns": ["x", "X"]}], "prior": "flat"}
    model = blr_dask.fit(CASES, derive={"X": "z * z"}, **keys)
    by_hand = CASES.assign(X=CASES.z**2)
    close(model.predict(CASES).y_mean, blr_dask.fit(by_hand, **keys).predict(by_hand).y_mean)


@pytest.mark.parametrize(
    ("stored", "keys"),
    [
        ("T", {"target": "T"}),
        ("y", {"target": "Y"}),
        ("y", {"target": "Y", "derive": {"Y": "2 * Y"}}),
        ("y", {"target": "Y", "derive": {"Y": "2 * y"}}),
        ("y", {"target": "Y", "derive": {"z": "Y", "Y": "2 * z"}}),
        ("y", {"target": "T", "derive": {"T": "2 * y"}}),
    ],
)
def test_auto_tells_the_target_from_a_column_of_another_case(stored, keys):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    model = blr_dask.fit(pd.DataFrame({"t": x, stored: 3 * x + noise}), features="auto", **keys)
    assert [term["columns"] for term in model.summary()["chosen"]] == [["t"]]


def test_zones_types_and_digits_survive():
    source = TYPED.append_column("y", pa.array([1.0, 2.0]))
    names = [name for name in TYPED.column_names if name not in ("bytes", "key")]
    copies = derived(source, {f"{name} again": f'"{name}"' for name in names})
    for name in names:
        assert copies[f"{name} again"].equals(TYPED[name].chunk(0)), name
    expressions = [
        "wide + 2",
        "unsigned - 1",
        "whole % 7",
        "london + interval 1 hour",
        "naive + interval 1 hour",
    ]
    found = derived(source, {f"w{number}": each for number, each in enumerate(expressions)})
    assert [str(array[0].as_py()) for array in found.values()] == [
        str(2**62 + 3),
        str(2**64 - 2),
        str((10**30 + 1) % 7),
        "2024-07-01 14:00:00+01:00",
        "2024-07-01 13:00:00",
    ]
    assert all(array.null_count == 1 for array in found.values())


def test_a_long_result_of_short_integers_is_exact_or_refused():
    source = pd.DataFrame({"n": [2**30 + 1], "y": 1.0})
    with pytest.raises(BlrError, match=r"derive\.w .*HUGEINT"):
        derived(source, {"w": "n * n"})
    assert derived(source, {"w": "(n * n)::HUGEINT"})["w"].to_pylist() == [(2**30 + 1) ** 2]


def test_new_rows_bring_only_what_their_terms_need():
    terms = [{"kind": "categorical", "columns": ["tens"]}]
    model = blr_dask.fit(DATA, target="y", features=terms, derive=DERIVE, where="z > 0")
    with_a_gap = pd.DataFrame({"g": ["b", "b"], "n": [15, np.nan]})
    alone = model.predict(pd.DataFrame({"g": ["b"], "n": [15]})).y_mean.values[0]
    close(model.predict(with_a_gap).y_mean, [alone, np.nan], gaps=True)


def test_a_derived_target_on_a_grid():
    random = np.random.default_rng(0)
    grid = xr.Dataset({"k": (("time", "lat"), random.normal(280, 1, (6, 4)))}, {"lat": [0.0, 20, 40, 60]})
    terms = [{"kind": "linear", "columns": ["c"]}]
    derive = {"celsius": "k - 273.15", "c": "cos(radians(lat))"}
    model = blr_dask.fit(grid, target="celsius", features=terms, derive=derive, prior="flat")
    line = np.polyfit(np.tile(np.cos(np.radians(grid.lat)), 6), grid.k.values.ravel() - 273.15, 1)
    close(model.posterior.weight_mean[0], line[::-1])


def test_null_is_false_and_nan_is_missing():
    data = pd.DataFrame({"a": [1, np.nan, 1, 1, 1], "b": [0, 1, 1, 2, 3.0], "t": [9, 9, 1, 2, 3.0]})
    derive = {"same": "b / b", "x": "case when same is null then null else b end"}
    summary = blr_dask.fit(
        data, target="t", features=[{"kind": "linear", "columns": ["x"]}], derive=derive, where="a > 0",
        noise={"kind": "constant", "variance": 1},
    ).summary()  # fmt: skip
    assert (summary["rows"], summary["rows_filtered"], summary["rows_dropped"]) == (3, 1, 1)


@pytest.mark.parametrize(
    ("expression", "refusal"),
    [("code::DOUBLE", r"derive\.w: Could not convert.*`where`"), ("x / v", "'w' is inf in row 3")],
)
def test_rows_that_where_leaves_out_may_hold_anything(expression, refusal):
    data = table(50).assign(code=np.arange(50).astype(str))
    data.loc[3, ["v", "code"]] = 0.0, "none"
    keys = {"target": "t", "features": [{"kind": "linear", "columns": ["w"]}], "derive": {"w": expression}}
    with pytest.raises(BlrError, match=refusal):
        blr_dask.fit(data, **keys)
    model = blr_dask.fit(data.assign(t=data.t / data.v), where="v > 0", **keys)
    with pytest.warns(BlrWarning, match=r"derive\.w.*counts as missing"):
        assert np.flatnonzero(model.predict(data).t_mean.isnull()).tolist() == [3]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("log(x)", r"ln\(x\).*log10"),
        ("xx + 1", "no column 'xx'. Did you mean 'x'"),
        ("later + 1", "no column 'later'. Derive it first"),
        ("x +", "syntax error"),
        ("sqrtt(x)", "Did you mean 'sqrt'"),
        ("g * 2", "No function matches"),
        ("[x, z]", "gives list"),
        ("(select 1)", "subquery"),
        ("x - avg(x)", "no aggregate"),
        ("geomean(x)", "no aggregate"),
        ("lag(x) over ()", "window"),
        ("unnest([x, z])", "only its own row"),
        ("x + random()", "varies"),
        ("year(now())", "varies"),
        ("year(current_date)", "varies"),
        ("year(age(DATE '2020-01-01'))", "varies"),
        ("len(current_setting('TimeZone'))", "varies"),
        ("x from 'rows.csv'", "more than one expression"),
        ("x; select 2", "more than one expression"),
        ("(select count(*) from read_csv('rows.csv'))", "subquery"),
        ("read_text('rows.csv')", "not allowed"),
        ("columns('x')", r"`\*`"),
        ("1" + " + x" * 6000, "limit is 20,000"),
    ],
)
def test_a_bad_expression_is_refused_with_its_key(expression, message):
    with pytest.raises(BlrError, match=rf"derive\.w: .*{message}"):
        terms = [{"kind": "linear", "columns": ["w"]}]
        blr_dask.fit(table(20), target="t", features=terms, derive={"w": expression, "later": "1"})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"where": "x + 1"}, "where: .*true or false"),
        ({"where": "gg = 'a'"}, "where: there is no column 'gg'. Did you mean 'g'"),
        ({"where": "x > 99"}, "20 fail `where`"),
        ({"timezone": "Europe/Londres"}, "timezone: .*not a time zone"),
        ({"derive": {"price": "x"}, "target": "prise"}, "Did you mean 'price'"),
    ],
)
def test_other_refusals(keys, message):
    with pytest.raises(BlrError, match=message):
        blr_dask.fit(table(20), **{"target": "t"} | keys)


def test_the_connection_cannot_reach_a_file(tmp_path):
    import duckdb

    from blr_dask.rows.expressions import connection

    (path := tmp_path / "rows.csv").write_text("a\n1\n")
    for query in (f"SELECT * FROM read_csv('{path}')", "SET enable_external_access = true"):
        with pytest.raises(duckdb.Error, match=r"disabled|locked"):
            connection("UTC").execute(query)
