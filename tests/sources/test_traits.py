"""New rows are held to the kind, the units and the spelling that a model remembers."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from blr_dask.errors import BlrError
from blr_dask.model.stored_keys import TRAITS
from blr_dask.sources import Request, Traits, open_table

DAYS = pd.to_timedelta([1, 2], "D")
DATES = pd.to_datetime(["2020-01-01", "2020-01-02"])


def traits_of(source):
    """As a stored model gives them back."""
    traits = open_table(source, Request(raw=("x",))).traits["x"]
    return {"x": TRAITS.value(json.loads(json.dumps(TRAITS.tree(traits))))}


def frame(values):
    return pd.DataFrame({"x": values})


def measured(units):
    return xr.Dataset({"x": ("row", [1.0, 2], {"units": units})})


@pytest.mark.parametrize(
    ("then", "now", "levels"),
    [
        ([True, False], [0, 1, 2], ["False", "True", "2"]),
        ([True, False], [0.0, np.nan], ["False", None]),
        ([True, False], ["TRUE", "false", "1", "maybe"], ["True", "False", "True", "maybe"]),
        ([0, 1], [True, False], ["1", "0"]),
        ([2.5, 7], ["2.50", "007", "7", "V45"], ["2.5", "7", "7", "V45"]),
        (
            DATES,
            ["2020-01-01 00:00:00", "2020-01-02T06:00Z", "soon"],
            ["2020-01-01", "2020-01-02T06:00", "soon"],
        ),
        (["2.50", "V45"], ["2.50", "2.5"], ["2.50", "2.5"]),
    ],
)
def test_levels_are_spelt_as_at_the_fit(read, then, now, levels):
    assert read(frame(now), levels=["x"], known=traits_of(frame(then))).levels["x"] == levels


def test_files_of_one_source_spell_levels_alike(read, tmp_path):
    frame([True, False]).to_parquet(tmp_path / "a.parquet")
    frame([1, 0]).to_parquet(tmp_path / "b.parquet")
    plain, held = (read(tmp_path, levels=["x"], known=known) for known in (None, {"x": Traits("boolean")}))
    assert (plain.levels["x"], held.levels["x"]) == (["1", "0"] * 2, ["True", "False"] * 2)
    assert plain.table.stamps(plain.request) != held.table.stamps(held.request)


def test_a_hive_key_that_was_text_keeps_its_spelling(read, tmp_path):
    (tmp_path / "x=250.10").mkdir()
    pd.DataFrame({"y": [1]}).to_parquet(tmp_path / "x=250.10/a.parquet")
    assert read(tmp_path, levels=["x"], known={"x": Traits("text")}).levels["x"] == ["250.10"]


@pytest.mark.parametrize(
    ("then", "now", "message"),
    [
        (frame(DAYS), frame([24, 48]), "held durations in the fit, but .* holds numbers"),
        (frame([24, 48]), frame(DAYS), "held numbers in the fit, but .* holds durations"),
        (frame(DATES), frame(["43831", "43832"]), "held dates in the fit, but .* holds text"),
        (measured("K"), measured("degC"), "held numbers in K in the fit, but .* holds numbers in degC"),
        (measured("m s-1"), measured("m s"), "in m s-1"),
        (measured("mm"), measured("Mg"), "in mm"),
        (measured("1e-3"), measured("1"), "in 1e-3"),
    ],
)
def test_another_kind_or_unit_is_refused(read, then, now, message):
    with pytest.raises(BlrError, match=message):
        read(now, ["x"], known=traits_of(then))


@pytest.mark.parametrize(
    ("then", "now"), [("K", "kelvin"), ("degrees Celsius", "degC"), ("kg m-2 s-1", "kg/m^2/s"), ("K", None)]
)
def test_other_spellings_of_a_unit_pass(read, then, now):
    found = read(measured(now), ["x"], known=traits_of(measured(then)))
    assert (found.numbers["x"].tolist(), found.table.attributes) == ([1, 2], {"x": {"units": then}})


def test_a_vague_memory_only_tells_dates_from_the_rest(read):
    known = {"x": Traits("number", is_vague=True)}
    assert read(frame(DAYS), ["x"], known=known).table.traits["x"] == Traits("duration")
    with pytest.raises(BlrError, match="holds dates"):
        read(frame(DATES), ["x"], known=known)


def test_a_column_without_values_takes_the_remembered_kind(read):
    assert np.isnat(read(frame([None, None]), raw=["x"], known=traits_of(frame(DATES))).raw["x"]).all()


def test_stores_in_other_units_are_not_joined(read, tmp_path):
    for name, units in ("a", "K"), ("b", "degC"):
        measured(units).to_zarr(tmp_path / f"{name}.zarr", consolidated=False)
    with pytest.raises(BlrError, match=r"a number in K in .*a\.zarr and a number in degC in .*b\.zarr"):
        read(tmp_path, ["x"])
