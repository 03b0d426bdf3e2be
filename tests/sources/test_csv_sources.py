import numpy as np
import pytest
from numpy.testing import assert_array_equal

from blr_dask.errors import BlrError
from blr_dask.sources import ReadOptions

CLEAN = "x,y,day,city\n0,1.5,1970-01-02,Köln\n1,,1970-01-14,#1\n2,-5.25,1970-02-01,Köln\n"
SEMICOLONS = CLEAN.replace(",", ";")


def dated(*days):
    return CLEAN.replace("1970-01-02", days[0]).replace("1970-01-14", days[1]).replace("1970-02-01", days[2])


@pytest.fixture
def csv(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return tmp_path / "t.csv"

    return write


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (SEMICOLONS, {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", " , "), {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("x,y", " X,Y "), {}),
        (CLEAN.replace("\n1,", "\n\n,,,\n1,") + ",,,\n\n", {}),
        ("Sales by day\n\n" + CLEAN, {}),
        ("Sales,,,\n" + CLEAN, {"skip_rows": 1}),
        (CLEAN.replace(",,", ",NA,"), {}),
        (CLEAN.replace(",,", ",-999,"), {"missing_values": [-999]}),
        (SEMICOLONS.replace(".", ","), {"decimal": ","}),
        (CLEAN, {"encoding": "cp1252"}),
        (CLEAN, {"encoding": "utf-16"}),
        (dated("02.01.1970", "14.01.1970", "01.02.1970"), {}),
        (dated("1/2/1970", "1/14/1970", "2/1/1970"), {}),
        (dated("2 Jan 70", "14 Jan 70", "1 Feb 70"), {"date_format": "%d %b %y"}),
        (dated("1970-01-02T02:00:00+02:00", "1970-01-14T00:00:00Z", "1970-01-31 19:00:00-05:00"), {}),
    ],
)
def test_files_as_people_save_them(read, csv, text, options):
    found = read(csv(text, options.get("encoding", "utf-8")), ["x", "y", "day"], ["city"], **options)
    assert_array_equal(list(found.numbers.values()), [[0, 1, 2], [1.5, np.nan, -5.25], [1, 13, 31]])
    assert found.levels["city"] == ["Köln", "#1", "Köln"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (SEMICOLONS.replace(".", ","), {}, r"row 0 .*'1,5'.*read\.decimal"),
        (SEMICOLONS, {"decimal": ","}, r"'1\.5'.*read\.decimal"),
        ("Sales,,,\n" + CLEAN, {}, r"read\.skip_rows"),
        (CLEAN.partition("\n")[2], {}, r"read\.skip_rows"),
        (dated("02/01/1970", "03/01/1970", "01/02/1970"), {}, r"more than one way.*read\.date_format"),
        (dated("02/01/70", "14/01/70", "01/02/70"), {}, r"read\.date_format"),
        (dated("1970-01-02", "soon", "1970-02-01"), {}, r"row 1 .*'soon'"),
        (CLEAN.replace("1.5", "1_5"), {}, "'1_5'"),
        (CLEAN.replace("city", "y"), {}, "more than once"),
        (CLEAN.replace(",#1", ""), {}, r"ragged row|Line 3"),
        (CLEAN.replace(",#1", ""), {"separator": ",", "skip_rows": 0}, "Line 3 .* 3 fields"),
        (CLEAN, {"date_format": "%Q"}, r"read\.date_format"),
        ("", {}, "is empty"),
    ],
)
def test_doubtful_files_name_the_cause(read, csv, text, options, message):
    with pytest.raises(BlrError, match=message):
        read(csv(text), ["x", "y", "day"], **options)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_names_its_option(read, csv, encoding):
    with pytest.raises(BlrError, match=r"read\.encoding"):
        read(csv(CLEAN, encoding), ["x"])
    with pytest.raises(BlrError, match="unknown encoding"):
        ReadOptions(encoding="klingon")


def test_a_title_line_is_skipped_once(read, csv):
    found = read(csv("Title\nx,y\n" + "".join(f"{row},1\n" for row in range(20))), ["x"], every=3)
    assert found.numbers["x"].tolist() == list(range(20))
    assert not found.table.files[0].seekable


def test_late_cells_decide_the_type(read, csv):
    path = csv("x,y,day,name\n" + "1,2,01/02/1970,a\n" * 100_000 + '0.5,oops,01/13/1970,"b,c"\n')
    found = read(path, ["x", "day"], ["name"])
    assert (found.numbers["x"][-1], found.numbers["day"][0], found.levels["name"][-1]) == (0.5, 1, "b,c")
    with pytest.raises(BlrError, match=r"'y' of .*t\.csv .* row 100,000 .*'oops'"):
        read(path, ["y"])


def test_codes_survive_as_text(read, csv):
    path = csv("agent,region,long,alone\n007,NA,12345678901234567890,NA\n7,EU,12345678901234567891,NA\n")
    found = read(path, ["agent"], ["agent", "region", "long", "alone"], ["agent"])
    assert found.levels["agent"] == found.raw["agent"].tolist() == ["007", "7"]
    assert found.numbers["agent"].tolist() == [7, 7]
    assert found.levels["long"] == ["12345678901234567890", "12345678901234567891"]
    assert (found.levels["region"], found.levels["alone"]) == (["NA", "EU"], ["NA", "NA"])
    assert "read.missing_values" in found.notes[0]
    for listed, expected in ([], ["NA", "EU"]), (["NA"], [None, "EU"]):
        settled = read(path, levels=["region"], missing_values=listed)
        assert (settled.levels["region"], settled.notes) == (expected, ())


def test_the_fingerprint_covers_the_file_and_its_decoding(read, csv):
    def fingerprint(path, **options):
        return read(path, ["x"], **options).reader(0, 1).fingerprint()

    path = csv(CLEAN)
    first = fingerprint(path)
    assert fingerprint(path) == first != fingerprint(path, missing_values=["0"])
    assert fingerprint(csv(CLEAN.replace("0,1.5", "10,1.5"))) != first
