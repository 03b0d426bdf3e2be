import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from blr_dask.errors import BlrError
from blr_dask.sources import ReadOptions, Request, open_table, remembering
from blr_dask.sources.csv import scan
from blr_dask.sources.traits import Traits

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
        ("Sales,,,\n,,,\n" + CLEAN, {}),
        ("Place,Time,,\n" + CLEAN, {}),
        ("Sales, 2024\r\n\r\n\r\n" + SEMICOLONS.replace("\n", "\r\n"), {}),
        ("\n# From: a;b\n# By: c\n" + CLEAN, {}),
        ('"Sales\nby day"\n' + CLEAN, {}),
        ("Sales, north\nBy day, 1970\n" + SEMICOLONS.replace("1.5", "1,5").replace("5.25", "5,25"), {}),
        ("Title\r \r\n \r\n" + CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace(",", "\t"), {"separator": r"\t"}),
        ("sep=;\n" + SEMICOLONS, {}),
        (CLEAN.replace(",", "::"), {"separator": "::"}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace("\n", "\r\n", 1), {}),
        (CLEAN.replace("#1\n", "#1\r\n"), {}),
        (CLEAN.replace("#1\n", "#1\r"), {}),
        (CLEAN[:-1] + "\r\n", {}),
        (CLEAN.replace("\n", "\n  \n") + "\t", {}),
        (CLEAN.replace("\n1,", "\n , , ,\n1,"), {}),
        (CLEAN.replace("\n", ",\n").replace("city,", "city"), {}),
        (SEMICOLONS.replace(".", ","), {}),
        (CLEAN.replace("1.5", '"1,5"').replace("-5.25", '"−5,25"'), {}),
        (dated("2 Jan 1970", "14-Jan-1970", "1 February 1970"), {}),
        (dated("1970.01.02", "1970.01.14", "1970.02.01"), {}),
        (dated("1/2/1970 12:00 AM", "1/14/1970 0:00", "2/1/1970 00:00:00"), {}),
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
        (SEMICOLONS.replace(".", ","), {"decimal": "."}, r"row 0 .*'1,5'.*read\.decimal"),
        (SEMICOLONS, {"decimal": ","}, r"'1\.5'.*read\.decimal"),
        ("Sales,by,day,2024\n" + CLEAN, {}, r"read\.skip_rows"),
        (CLEAN.replace("#1", '"#1'), {}, "Line 3 .* not closed"),
        (CLEAN.replace("#1", "#1,more"), {}, "Line 3 .* 5 fields"),
        (CLEAN.replace("\n1,,", "\r\n  \n1,"), {}, "Line 4 .* 3 fields"),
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


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('x,y\n"1,234.5",1\n"1,000,000",2\n', {}, [1234.5, 1e6]),
        ("x;y\n1.234,5;1\n1\u00a0000;2\n", {}, [1234.5, 1000]),
        ("x;y\n1,500;0,5\n2;1\n", {}, [1.5, 2]),
        ('x,y\n"1,500",0.5\n2,1\n', {}, [1500, 2]),
        ("x;y\n1.500;1.234,5\n2;1\n", {}, [1500, 2]),
        ("x;y\n1.500;1\n2;1\n", {}, [1.5, 2]),
        ('x,y\n1.500,"1,2"\n2,1\n', {}, [1.5, 2]),
        ("x;y\n1,500;1\n2;1\n", {"decimal": ","}, [1.5, 2]),
        ("x;y\n1,500;1\n2;1\n", {"decimal": "."}, [1500, 2]),
        ("x;y\n1,500;1\n2;1\n", {}, None),
        ("x;y\n1.500;0,5\n2;1\n", {}, None),
        ("x;y\n−1.500;0,5\n2;1\n", {}, None),
        ("x;y\n\t5;1\n0,5;1\n-inf;1\n−2;1\n", {}, [5, 0.5, -np.inf, -2]),
        ("x;y\n1.5;1\n2,5;1\n", {}, None),
    ],
)
def test_a_decimal_mark_is_taken_only_where_the_file_shows_it(read, csv, text, options, expected):
    if expected:
        assert read(csv(text), ["x"], **options).numbers["x"].tolist() == expected
    else:
        with pytest.raises(BlrError, match=r"read\.decimal"):
            read(csv(text), ["x"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([r'"say \"hi\", then go"', '""', r'"5\""', r"c:\d"], ['say "hi", then go', None, '5"', r"c:\d"]),
        ([r'"5\""', r'"6\""'], ['5"', '6"']),
        (["a"] * 300 + [r'"\"b\""'], ["a"] * 300 + ['"b"']),
        ([r'"c:\d\"', '"say ""hi"""'], ["c:\\d\\", 'say "hi"']),
    ],
)
def test_quotation_marks_are_escaped_as_spark_or_the_standard_does(read, csv, cells, expected):
    found = read(csv("x,name\n" + "".join(f"1,{cell}\n" for cell in cells)), levels=["name"])
    assert found.levels["name"] == expected


@pytest.mark.parametrize(
    ("text", "rows", "note"),
    [
        ("x,y\n0,1\n1,3\n2,5\n3,7\nTotal,16\n\n", 4, "is left out"),
        ("x;y\n0;0,5\n1;1,500\nSumme:;2\n", 2, "is left out"),
        ("x,y\n0,1\n1,3\n2,5\n3,7\n6,16\n", 5, "read like the others"),
        ("x,y\n0,1\n1,3\n2,5\n3,7\n,16\n", 5, "read like the others"),
        ("x,y\n" + "".join(f"{row},2\n" for row in range(9)) + "9,18\n", 10, "read like the others"),
        ("x,y,firm\n0,1,a\n1,3,b\n2,5,c\n3,7,All\n", 4, "read like the others"),
        ("x,y,day\n4,1,2024-01-01\n1,3,2024-01-02\n2.5,2,Total\n", 3, "read like the others"),
        ("x,y\n0,1\n1,3\n2,5\n3,7\n", 4, None),
        ("x,y\n0,0\n1,2\n2,4\n3,6\n", 4, None),
        ("x,y,firm\n5,1,Shell\n1,3,BP\n2,5,Total\n", 3, None),
    ],
)
def test_a_row_of_totals_is_told(read, csv, text, rows, note):
    found = read(csv(text), ["x", "y"])
    assert (found.table.rows, found.table.kinds["x"]) == (rows, "number")
    assert [note in each for each in found.notes] == ([True] if note else [])


@pytest.mark.parametrize(("totals_row", "expected"), [(True, [1, 3]), (False, [1, 3, 4])])
def test_an_option_settles_the_last_row(read, csv, totals_row, expected):
    found = read(csv("x,y\na,1\nb,3\nTotal,4\n"), ["y"], totals_row=totals_row)
    assert (found.numbers["y"].tolist(), found.notes) == (expected, ())


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        ("text", ["250.10", "250.1", "NA"], ["250.10", "250.1", "NA"]),
        ("text", ["true", "FALSE"], ["true", "FALSE"]),
        ("number", ["250.10", "007", "V45", "NA"], ["250.1", "7", "V45", None]),
        ("number", ["250,10", "1,5", "V45"], ["250.1", "1.5", "V45"]),
        ("date", ["31.01.2024", "soon"], ["2024-01-31", "soon"]),
    ],
)
def test_levels_are_read_as_they_were_at_the_fit(csv, kind, cells, expected):
    request = Request(levels=("code",))
    path = csv("x;Code\n" + "".join(f"0;{cell}\n" for cell in cells))
    [file] = open_table(path, request, known={"code": Traits(kind)}).files
    [block] = file.reader(request, 0, file.rows).blocks()
    levels = block.levels["code"]
    assert [levels.labels[code] if code >= 0 else None for code in levels.codes] == expected


def test_text_that_could_be_a_number_stays_text(read, csv):
    cells = {"host": "192.168.100.200", "phone": "555 123 456", "choices": "1,2"}
    path = csv('x,host,phone,choices\n0.5,192.168.100.200,555 123 456,"1,2"\n')
    assert {name: values[0] for name, values in read(path, raw=cells).raw.items()} == cells


def test_codes_that_are_one_number_are_told(read, csv):
    found = read(csv("a,b\n250.10,1\n250.1,1.0\n"), levels=["a", "b"])
    assert found.levels == {"a": ["250.1", "250.1"], "b": ["1", "1"]}
    assert ["'a' holds only numbers" in note for note in found.notes] == [True]


def test_plain_dates_are_whole_days(read, csv):
    traits = read(csv("a,b,c\n2024-01-31,31/01/2024,2024-01-31 00:00\n")).table.traits
    assert [(each.kind, each.whole_days) for each in traits.values()] == [("date", True)] * 2 + [
        ("date", False)
    ]


def test_a_wide_file(read, csv):
    names, values = [f"x{number}" for number in range(500)], np.random.default_rng(0).normal(size=(20, 500))
    found = read(csv("\n".join(",".join(map(str, row)) for row in [names, *values.tolist()])), names)
    assert_array_equal(list(found.numbers.values()), values.T)


@pytest.mark.parametrize("blocks_read", [0, 1])
def test_a_file_that_is_replaced_is_told(read, csv, blocks_read):
    blocks = read(csv(CLEAN), ["x"]).reader(0, 3).blocks()
    for _ in range(blocks_read):
        next(blocks)
    csv(CLEAN.replace("0,1.5", "10,1.5"))
    with pytest.raises(BlrError, match="changed"):
        list(blocks)


def test_a_catalog_in_json_spares_the_scan(read, csv, monkeypatch):
    path = csv("Title\n" + SEMICOLONS.replace(".", ","))
    with remembering(catalog := {}):
        scanned = read(path).table
    monkeypatch.delattr(scan, "_described")
    with remembering(json.loads(json.dumps(catalog))):
        assert read(path).table == scanned
