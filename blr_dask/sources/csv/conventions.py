"""The decimal mark and the order of day and month, which all the CSV files of a source share.

Cells such as 1.500 and 01/02/2024 have two readings. Other cells decide between them: those of the same file,
then those of the source's other files, and then those that the model was fitted on.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from blr_dask.sources.csv.affixes import PERCENT, SIGN_ONLY
from blr_dask.sources.csv.columns import FRACTION, CsvColumn
from blr_dask.sources.csv.readings import COMMA_SHAPES, POINT_SHAPES, READINGS
from blr_dask.sources.csv.scan import CsvScan
from blr_dask.sources.options import ReadOptions
from blr_dask.sources.table import folded
from blr_dask.sources.traits import Traits

# A "quoted comma" is a decimal comma in a file that commas also separate.
_COMMAS = frozenset({"comma", "quoted comma"})
_MARKS = _COMMAS | {"point"}
_ORDERS = frozenset({"day first", "month first"})
_POINT_THOUSANDS = "1.234,5"
_MARK_IN_DOUBT = "since 1.234 and 1,234 may be thousands or not. Set `read.decimal`."


@dataclass(frozen=True)
class _ConventionsSeen:
    """The conventions that bear on one column: of its `file`, of that `column` elsewhere, and of the `source`."""

    file: set[str]
    column: set[str]
    source: set[str]


def settled_scans(
    scans: Sequence[CsvScan], options: ReadOptions, known: Mapping[str, Traits]
) -> list[CsvScan]:
    """The scans of a source's files, with every column read by the source's conventions or marked as in doubt."""
    new_names = {folded(old): folded(new) for old, new in (options.rename or {}).items()}
    remembered = {folded(name): traits for name, traits in known.items()}
    names = [[new_names.get(name, name) for name in map(folded, scan.header)] for scan in scans]
    shown = [[_shown(column, scan) for column in scan.columns] for scan in scans]
    by_name: dict[str, set[str]] = defaultdict(set)
    for own_names, own in zip(names, shown, strict=True):
        for name, conventions in zip(own_names, own, strict=True):
            by_name[name] |= conventions
    in_source = set().union(*by_name.values())
    for name, traits in remembered.items():
        if traits.convention and not in_source & (_ORDERS if traits.kind == "date" else _MARKS):
            by_name[name].add(traits.convention)
        if traits.kind == "number" and not traits.is_vague:
            by_name[name].add("percentages" if traits.units == FRACTION else "plain numbers")
    settled = []
    for scan, own_names, own in zip(scans, names, shown, strict=True):
        in_file = set().union(*own)
        columns = [
            _settled(column, _ConventionsSeen(in_file, by_name[name], in_source), scan, options)
            for name, column in zip(own_names, scan.columns, strict=True)
        ]
        settled.append(replace(scan, columns=tuple(columns)))
    return settled


def _is_numeric(column: CsvColumn) -> bool:
    fits = any(READINGS[reading].shapes.issuperset(column.shapes) for reading in ("point", "comma"))
    return fits and bool(column.shapes)


def _is_between_commas(scan: CsvScan) -> bool:
    return scan.dialect.separator == "," and scan.dialect.width > 1


def _shown(column: CsvColumn, scan: CsvScan) -> set[str]:
    """The conventions that a column's own cells prove."""
    if not _is_numeric(column):
        return set() if column.is_text else set(_ORDERS.intersection(column.shapes))
    shown = {"percentages" if PERCENT in column.affixes else "plain numbers"}
    if POINT_SHAPES.intersection(column.shapes):
        shown.add("point")
    if COMMA_SHAPES.intersection(column.shapes):
        shown.add("quoted comma" if _is_between_commas(scan) else "comma")
    return shown | {_POINT_THOUSANDS}.intersection(column.shapes)


def _settled(column: CsvColumn, evidence: _ConventionsSeen, scan: CsvScan, options: ReadOptions) -> CsvColumn:
    if column.doubt:
        return column
    if column.shapes == ("short year",) and not options.date_format:
        return replace(column, doubt="since its years have two digits. Set `read.date_format`.")
    if column.reading in _ORDERS and not column.is_text:
        return _with_date_order(column, evidence)
    if column.kind != "number" or not _is_numeric(column):
        return column
    if {"percentages", "plain numbers"} <= evidence.column:
        doubt = (
            "since its numbers end in % only in some files, or only before or after the fit. Use one form."
        )
        return replace(column, doubt=doubt)
    return column if options.decimal else _with_decimal_mark(column, evidence, _is_between_commas(scan))


def _with_date_order(column: CsvColumn, evidence: _ConventionsSeen) -> CsvColumn:
    nearest = (set(column.shapes), evidence.file, evidence.column, evidence.source)
    orders = next((each & _ORDERS for each in nearest if each & _ORDERS), set())
    if len(orders) == 1:
        [order] = orders
        return replace(
            column, reading=order if "either first" in column.shapes else column.reading, convention=order
        )
    if "either first" in column.shapes:
        return replace(column, doubt="with the day or the month first. Set `read.date_format`.")
    return column


def _with_decimal_mark(column: CsvColumn, evidence: _ConventionsSeen, is_between_commas: bool) -> CsvColumn:
    shapes = set(column.shapes)
    marks = evidence.file & _MARKS or evidence.column & _MARKS or evidence.source & _MARKS
    if len(marks) == 1:
        column = replace(column, convention=min(marks))
    has_comma = bool(marks & _COMMAS)
    may_be_text = (
        (not has_comma or is_between_commas) and _POINT_THOUSANDS not in shapes and not column.affixes
    )
    if not shapes <= READINGS["point"].shapes or shapes - {"12"} == {"1 234"}:
        # 192.168.100.200 may be an address, 555 123 456 a telephone, and "1,2" between commas a list.
        return replace(column, is_text=column.is_text or may_be_text)
    if not shapes <= READINGS["comma"].shapes or not shapes & {"1.234", "1,234"}:
        return column
    if "1,234" in shapes:
        if has_comma == ("point" in marks):
            return replace(column, doubt=_MARK_IN_DOUBT)
        return replace(column, reading="comma" if has_comma else "point")
    return _with_lone_points(column, evidence, marks, is_between_commas)


def _with_lone_points(
    column: CsvColumn, evidence: _ConventionsSeen, marks: set[str], is_between_commas: bool
) -> CsvColumn:
    """A column of cells like 1.234. Programs write fractions so, and thousands need good evidence."""
    if is_between_commas:
        are_fractions = "point" in marks or not evidence.column & _COMMAS
        are_thousands = "quoted comma" in evidence.column
    else:
        is_money = bool(set(column.affixes) - {PERCENT, SIGN_ONLY})  # which seldom has three decimals
        are_fractions = not marks & _COMMAS and ("point" in marks or not is_money)
        is_proved = bool(evidence.column & _COMMAS) or _POINT_THOUSANDS in evidence.source
        are_thousands = is_proved and "point" not in marks
    if are_fractions:
        return replace(column, convention="point" if "point" in marks else None)
    return replace(column, reading="comma") if are_thousands else replace(column, doubt=_MARK_IN_DOUBT)
