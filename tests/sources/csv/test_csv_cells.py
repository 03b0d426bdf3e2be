"""Cells with a zone, a currency or a month, a row of units, and the conventions that files share."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blr_dask
from blr_dask.errors import BlrError
from blr_dask.jobs import steps
from tests.oracles import close


@pytest.fixture
def files(tmp_path):
    def write(*texts, folder="rows"):
        (tmp_path / folder).mkdir(exist_ok=True)
        for name, text in zip("abc", texts, strict=False):
            (tmp_path / folder / f"{name}.csv").write_text(text, "utf-8")
        return tmp_path / folder

    return write


def column(*cells):
    return "x;n\n" + "".join(f"{cell};{7 * row * row}\n" for row, cell in enumerate(cells))


def days(*dates):
    return (pd.to_datetime(dates, format="ISO8601") - pd.Timestamp(0)) / pd.Timedelta(days=1)


@pytest.mark.parametrize(
    ("zone", "layout", "options"),
    [
        ("Europe/Berlin", "%Y-%m-%d %H:%M:%S %Z", {}),
        ("Europe/London", "%Y-%m-%d %H:%M %Z", {}),
        ("America/New_York", "%m/%d/%Y %I:%M %p %Z", {}),
        ("Australia/Adelaide", "%d.%m.%Y %H:%M:%S %Z", {}),
        ("America/Chicago", "%Y-%m-%dT%H:%M:%S.%f %Z", {"time_zones": {"CST": -6, "cdt": -5}}),
        ("America/St_Johns", "%Y-%m-%d %H:%M:%S %z", {}),
        ("Asia/Kathmandu", "%Y-%m-%d %H:%M:%S%z", {}),
        ("Europe/Berlin", "%Y-%m-%d %H:%M:%S %z %Z", {}),
        ("Europe/Berlin", "%d %b %Y %H:%M:%S GMT%z", {}),
        ("America/Sao_Paulo", "%Y-%m-%d %H:%M:%S %Z", {}),
        ("Europe/London", "%Y-%m-%d %H:%M:%S Europe/London", {}),
        ("UTC", "%Y-%m-%d %H:%M:%S %Z", {}),
        ("Europe/London", "%a %b %d %H:%M:%S %Z %Y", {"date_format": "%a %b %d %H:%M:%S %Z %Y"}),
        ("Europe/Berlin", "%d/%m/%y %H:%M %z", {"date_format": "%d/%m/%y %H:%M %z"}),
    ],
)
def test_zones_give_the_right_instants(read, files, zone, layout, options):
    instants = pd.to_datetime(["2024-01-15 12:30", "2024-07-15 23:30"])
    cells = instants.tz_localize("UTC").tz_convert(zone).strftime(layout)
    found = read(files(column(*cells, "")), ["x"], raw=["x"], **options)
    assert_allclose(found.numbers["x"], [*days(*instants), np.nan], rtol=1e-15)
    assert found.table.source_types["x"].tz == "UTC"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2015-01", "2015-12"], ["2015-01", "2015-12"]),
        (["2015/1", "2015M12"], ["2015-01", "2015-12"]),
        (["1/2015", "12-2015"], ["2015-01", "2015-12"]),
        (["Jan 2015", "December 2015", "2016-Feb"], ["2015-01", "2015-12", "2016-02"]),
        (["2015Q1", "2015-Q4", "Q2 2016"], ["2015-01", "2015-10", "2016-04"]),
        (["2015-W01", "2020-W53"], ["2014-12-29", "2020-12-28"]),
    ],
)
def test_months_quarters_and_weeks_are_their_first_days(read, files, cells, expected):
    found = read(files(column(*cells)), ["x"])
    assert (found.table.kinds["x"], found.table.traits["x"].whole_days) == ("date", True)
    assert_array_equal(found.numbers["x"], days(*expected))


@pytest.mark.parametrize(
    "cells", [["2011-12", "2012-13"], ["1234-01", "1235-02"], ["1", "2-", "3"], ["(1)", "(2)"], ["Acme 2015"]]
)
def test_seasons_codes_and_grades_stay_text(read, files, cells):
    assert read(files(column(*cells)), levels=["x"]).levels["x"] == cells


@pytest.mark.parametrize(
    ("cells", "expected", "units"),
    [
        (
            ["$33.66", "-$5", "$-0.5", "$1,234.50", "($26.53)", "$ (2)", "7"],
            [33.66, -5, -0.5, 1234.5, -26.53, -2, 7],
            "$",
        ),
        (["33,66 €", "1.234,50\u00a0€", "5,5- €"], [33.66, 1234.5, -5.5], "€"),
        (["USD 5", "6 USD"], [5, 6], "USD"),
        (["1.5", "(26.53)", "26.53-"], [1.5, -26.53, -26.53], None),
        (["12.3%", "-5 %", "(1%)", "0"], [0.123, -0.05, -0.01, 0], "1"),
        (["12,3%", "100%"], [0.123, 1], "1"),
        (["12%", "100%"], [0.12, 1], "1"),
        (["1.5", "#DIV/0!", "#VALUE!", "#REF!"], [1.5, np.nan, np.nan, np.nan], None),
    ],
)
def test_numbers_as_a_spreadsheet_shows_them(read, files, cells, expected, units):
    found = read(files(column(*cells)), ["x"])
    assert (found.table.kinds["x"], found.table.traits["x"].units) == ("number", units)
    assert_array_equal(found.numbers["x"], expected)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([column("2024-01-15 12:00:00 CST")], r"CST does not name one time zone.*read\.time_zones"),
        ([column("2024-01-15 12:00:00 IST")], r"read\.time_zones"),
        ([column("2024-01-15 12:00:00", "2024-01-15 12:00:00 ET")], "row 1 .* ET'"),
        ([column("2024-01-15 12:00:00", "2024-01-15 12:00:00 Mars/Olympus")], "row 1 .*Olympus'"),
        ([column("1.234 €", "5 €")], r"read\.decimal"),
        ([column("$5", "€5")], r"mixes \$, €"),
        ([column("$5"), column("€5")], r"a number in \$ .* a number in €"),
        ([column("5%", "0.5")], "only some of its numbers end in %"),
        ([column("5%"), column("5")], "only in some files"),
        ([column("$5", "$5k")], r"row 1 .*'\$5k'"),
        ([column("kg", "1", "2")], r"'kg'.*read\.units_row"),
        ([column("1,5"), column("1.5"), column("1.500")], r"c\.csv.*read\.decimal"),
        ([column("1,5"), "x,n\n1.500,1\n"], r"b\.csv.*read\.decimal"),
        ([column("13/01/2024"), column("01/13/2024"), column("01/02/2024")], r"c\.csv.*read\.date_format"),
    ],
)
def test_cells_with_two_readings_are_refused(read, files, texts, message):
    with pytest.raises(BlrError, match=message):
        read(files(*texts), ["x"])


def test_a_date_format_does_not_guess_at_an_abbreviation(read, files):
    with pytest.raises(BlrError, match="01/07/24 BST"):
        read(files(column("01/07/24 BST 12:00")), ["x"], date_format="%d/%m/%y %Z %H:%M")


def test_a_column_in_doubt_is_not_a_level_in_silence(read, files):
    [note] = read(files(column("01/02/2024", "02/03/2024")), levels=["x"]).notes
    assert "read.date_format" in note


@pytest.mark.parametrize(
    ("units", "options", "notes"),
    [("-,[kg],°C,", {}, 1), ("UTC,kg,%,name", {}, 1), (",1,K,", {"units_row": True}, 0)],
)
def test_a_row_of_units_is_left_out(read, files, units, options, notes):
    rows = "1970-01-02,5,20.5,a\n1970-01-03,9,21.5,b\n1970-01-04,2,3,a\n"
    found = read(files(f"day,mass,heat,site\n{units}\n\n{rows}"), ["day", "mass", "heat"], every=2, **options)
    assert_array_equal(list(found.numbers.values()), [[1, 2, 3], [5, 9, 2], [20.5, 21.5, 3]])
    assert found.table.traits["mass"].is_integer
    assert len({note for note in found.notes if "row of units" in note}) == notes


SHARED = [
    (column("1.234,5"), column("1.500", "900"), [1500, 900]),
    (column("1,5"), column("1.500", "900"), [1500, 900]),
    ("x;n\n1;1.234,5\n", column("1.500"), [1500]),
    (column("1,5"), "x\n1.500\n", [1500]),
    ('x,n\n"1.234,5",1\n', "x,n\n1.500,1\n", [1500]),
    (column("1,5"), column("1,500"), [1.5]),
    (column("1.5"), column("1,500"), [1500]),
    (column("1.5"), column("1.500"), [1.5]),
    (column("1,5"), column("1.25", "1.500"), [1.25, 1.5]),
    (column("13/01/1970"), column("01/02/1970"), [31]),
    (column("01/13/1970"), column("01/02/1970"), [1]),
]


@pytest.mark.parametrize(("plain", "open_", "expected"), SHARED)
def test_one_file_settles_the_convention_of_another(read, files, plain, open_, expected):
    assert read(files(plain, open_), ["x"]).numbers["x"][1:].tolist() == expected
    assert read(files(open_, plain), ["x"]).numbers["x"][:-1].tolist() == expected
    known = read(files(plain, folder="then"), ["x"]).table.traits
    assert read(files(open_, folder="now"), ["x"], known=known).numbers["x"].tolist() == expected


@pytest.mark.filterwarnings("ignore:.*now spans")
def test_a_later_night_corrects_the_convention_and_the_model_keeps_it(files, job, tmp_path):
    keys = {"target": "n", "features": [{"kind": "linear", "columns": ["x"]}], "prior": "flat"}
    thousands = column("1.500", "900", "2.100", "1.700")
    for texts in [thousands], [thousands, column("1.234,5", "1.000,25")]:
        steps.train(job(source=str(files(*texts)), **keys), refit=False)
    rows = pd.DataFrame({"x": [1500, 900, 2100, 1700, 1234.5, 1000.25], "n": [0, 7, 28, 63, 0, 7]})
    expected = blr_dask.fit(rows, **keys).predict(rows[:4]).n_mean
    close(blr_dask.load(tmp_path / "model").predict(files(thousands, folder="plan")).n_mean, expected)
