"""The ways to read a cell, as SQL that is NULL where the cell does not fit, and the shapes that each fits.

A cell has one shape, which one expression finds for all columns. So the cost of a scan is linear in them.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from blr_dask.sources.csv.query import literal, literals
from blr_dask.sources.traits import Kind

_SPACES = r" '\x{a0}\x{202f}\x{2019}"  # all are found between thousands
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", "T%H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_MONTH_NAMES = ("%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y")
_TOTALS = (
    *("total", "totals", "grand total", "subtotal", "sum", "all"),
    *("totale", "totaal", "summe", "summa", "somme", "suma", "gesamt", "insgesamt"),
)


def matches_sql(cell: str, pattern: str) -> str:
    """Whether the whole cell matches a regular expression."""
    return f"regexp_full_match({cell}, {literal(pattern)})"


def is_iso_sql(cell: str) -> str:
    """Whether the cell is laid out as ISO 8601 has it. DuckDB's casts would also take any word for a zone."""
    pattern = r"\d{4}-\d\d-\d\d([ T]\d\d:[\d:.]+(Z| UTC|[-+]\d\d(:?\d\d)?)?)?"
    return f"""CASE
        WHEN {cell} NOT LIKE '____-__-%' OR {cell} < '0' THEN false
        WHEN strlen({cell}) IN (10, 19) AND ({cell} LIKE '____-__-__' OR {cell} LIKE '%:__:__') THEN true
        ELSE {matches_sql(cell, pattern)} END"""


def is_word_sql(cell: str) -> str:
    """Whether the cell starts and ends with a letter, which spares most text the regular expressions."""
    return f"({cell} >= 'A' AND right({cell}, 1) >= 'A')"


def _plain(cell: str) -> str:
    """A number as programs write it, but for a minus that may be U+2212. The cast alone takes 1_2 for 12."""
    digits = f"CASE WHEN prefix({cell}, '−') THEN replace({cell}, '−', '-') ELSE {cell} END"
    return f"CASE WHEN NOT contains({cell}, '_') THEN try_cast({digits} AS DOUBLE) END"


def _written_with(mark: str, cell: str) -> str:
    """A number with this decimal mark, whose thousands may be set apart."""
    other = "," if mark == "." else "."
    apart = f"[{other}{_SPACES}]"
    whole = rf"(\d*|[1-9]\d{{0,2}}({apart}\d{{3}})+)"
    fits = matches_sql(cell, rf"[-+−]?{whole}([{mark}]\d*)?([eE][-+]?\d+)?")
    digits = f"translate(regexp_replace({cell}, {literal(apart)}, '', 'g'), '{mark}−', '.-')"
    value = f"try_cast({digits} AS DOUBLE)"
    return f"CASE WHEN {fits} THEN {value} WHEN NOT contains({cell}, '{other}') THEN {_plain(cell)} END"


def _boolean(cell: str) -> str:
    return f"CASE lower({cell}) WHEN 'true' THEN true WHEN 'false' THEN false END"


def _dated(cell: str, *orders: str) -> str:
    """A date with its parts in one of these orders, whatever stands between them, and perhaps a time."""
    dashed = rf"regexp_replace({cell}, '^(\w+)[-/. ]+(\w+)[-/., ]+(\d+),?', '\1-\2-\3')"
    return f"try_strptime({dashed}, [{literals(order + time for order in orders for time in _TIMES)}])"


def _year_first(cell: str) -> str:
    instant = f"make_timestamp(epoch_us(try_cast({cell} AS TIMESTAMPTZ)))"
    return f"CASE WHEN {matches_sql(cell, '[0-9]{4}[-/. ].*')} THEN coalesce({instant}, {_dated(cell, '%Y-%m-%d')}) END"


def _year_last(*orders: str) -> Callable[[str], str]:
    pattern = r"\w{1,9}[-/. ]+\w{1,9}[-/., ]+[1-9]\d{3}\b.*"
    return lambda cell: f"CASE WHEN {matches_sql(cell, pattern)} THEN {_dated(cell, *orders)} END"


def _period(cell: str) -> str:
    """The first day of a month, a quarter or an ISO week, as in 2015-01, 1/2015, Jan 2015, 2015Q1, 2015-W03."""
    year = r"(?:1[6-9]|2[01])\d\d"
    name = r"[A-Za-z]{3,9}|[MW]\d\d?|Q[1-4]"
    fits = matches_sql(cell, rf"{year}([-/]\d\d?|[-/ ]?({name}))|(\d\d?[-/]|({name})[-/ ]){year}")
    dashed = rf"regexp_replace({cell}, '^({year})[-/ ]?(.+)$|^(.+)[-/ ]({year})$', '\1\4-\2\3')"
    for quarter in range(4):
        dashed = f"replace({dashed}, '-Q{quarter + 1}', '-{3 * quarter + 1}')"
    orders = ("%Y-%m-%d", "%Y-M%m-%d", "%Y-%b-%d", "%Y-%B-%d", "%G-W%V-%u")
    return f"CASE WHEN {fits} THEN try_strptime({dashed} || '-1', [{literals(orders)}]) END"


def formatted_sql(cell: str, date_format: str) -> str:
    """A date in the user's format. strptime's %Y would take 24 for the year 24."""
    date = f"try_strptime({cell}, {literal(date_format)})"
    if "%Z" in date_format:  # an abbreviation has been split off the cell, since DuckDB would guess at it
        unzoned = f"try_strptime({cell}, {literal(re.sub(' ?%Z', '', date_format))})"
        date = f"CASE WHEN regexp_matches({cell}, '[a-z]/[A-Z]|US/|UTC|GMT') THEN {date} ELSE {unzoned} END"
    return f"CASE WHEN year({date}) >= 100 THEN make_timestamp(epoch_us({date})) END"


@dataclass(frozen=True)
class CellReading:
    """One way to read cells: what it makes of them, the shapes that it fits, and SQL for a cell's value."""

    kind: Kind
    shapes: frozenset[str]
    sql: Callable[[str], str]


# A number's shape is named by an example. 1.234 and 1,234 fit either decimal mark, with different values.
_UNMARKED = frozenset({"12", "+12"})
_EITHER = _UNMARKED | {"1 234", "1.234", "1,234"}
POINT_SHAPES = frozenset({"1.5", "1,234.5"})
COMMA_SHAPES = frozenset({"1,5", "1.234,5"})

# Of those that fit a column equally well, the first is taken.
READINGS: Mapping[str, CellReading] = {
    "integer": CellReading("number", frozenset({"12"}), lambda cell: f"try_cast({cell} AS BIGINT)"),
    "plain": CellReading("number", _UNMARKED | {"1.5", "1.234"}, _plain),
    "point": CellReading(
        "number", _EITHER | POINT_SHAPES | {"1,234,567"}, lambda cell: _written_with(".", cell)
    ),
    "comma": CellReading(
        "number", _EITHER | COMMA_SHAPES | {"1.234.567"}, lambda cell: _written_with(",", cell)
    ),
    "boolean": CellReading("boolean", frozenset({"boolean"}), _boolean),
    "year first": CellReading("date", frozenset({"year first"}), _year_first),
    "day first": CellReading(
        "date", frozenset({"day first", "either first", "same"}), _year_last("%d-%m-%Y")
    ),
    "month first": CellReading(
        "date", frozenset({"month first", "either first", "same"}), _year_last("%m-%d-%Y")
    ),
    "month name": CellReading("date", frozenset({"month name"}), _year_last(*_MONTH_NAMES)),
    "period": CellReading("date", frozenset({"period"}), _period),
}


def number_sql(cell: str) -> str:
    """The cell as a number in any spelling. In doubt, a lone point or comma is a decimal mark."""
    written = f"coalesce({_written_with(',', cell)}, {_written_with('.', cell)})"
    # This spares most text and dates the regular expressions.
    may_fit = f"({cell} < ':' AND {cell} NOT LIKE '____-__-%') OR prefix({cell}, '−')"
    return f"coalesce({_plain(cell)}, CASE WHEN {may_fit} THEN {written} END)"


def shape_sql(cell: str, number: str) -> str:
    """The name of the cell's shape. `number` is its `number_sql`. The cheap tests come first."""
    day_first = READINGS["day first"].sql(cell)
    month_first = READINGS["month first"].sql(cell)
    short_year = matches_sql(cell, r"\d\d?[-/. ](\d\d?|[A-Za-z]{3})[-/. ]\d\d( .*)?")
    is_iso = f"{is_iso_sql(cell)} AND try_cast({cell} AS TIMESTAMP) IS NOT NULL"
    has_three_parts = rf"regexp_matches({cell}, '^\w+[-/. ]+\w+[-/., ]+\d')"
    short_orders = ("%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%d-%b-%y")
    return f"""CASE
        WHEN {cell} IS NULL THEN 'missing'
        WHEN {number} IS NOT NULL THEN {_number_shape(cell)}
        WHEN {is_iso} THEN 'year first'
        WHEN strlen({cell}) < 6 OR NOT {has_three_parts} THEN CASE
            WHEN lower({cell}) IN ('true', 'false') THEN 'boolean'
            WHEN lower({cell}) IN ({literals(total + end for total in _TOTALS for end in ("", ":"))}) THEN 'total'
            WHEN {is_word_sql(cell)} THEN 'text'
            WHEN {_period(cell)} IS NOT NULL THEN 'period'
            ELSE 'text' END
        WHEN {_year_first(cell)} IS NOT NULL THEN 'year first'
        WHEN {day_first} IS NOT NULL THEN
            CASE {day_first} = {month_first} WHEN true THEN 'same' WHEN false THEN 'either first' ELSE 'day first' END
        WHEN {month_first} IS NOT NULL THEN 'month first'
        WHEN {READINGS["month name"].sql(cell)} IS NOT NULL THEN 'month name'
        WHEN {short_year} AND {_dated(cell, *short_orders)} IS NOT NULL THEN 'short year'
        ELSE 'text' END"""


def _number_shape(cell: str) -> str:
    """The common shapes come first, and without a regular expression."""
    has_point = f"contains({cell}, '.')"
    thousands = matches_sql(cell, r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
    has_three_decimals = f"length({cell}) - instr({cell}, '.') = 3"
    return f"""CASE
        WHEN {has_point} AND {has_three_decimals} AND {thousands} THEN '1.234'
        WHEN {_plain(cell)} IS NOT NULL THEN CASE
            WHEN {has_point} THEN '1.5' WHEN try_cast({cell} AS BIGINT)::VARCHAR = {cell} THEN '12' ELSE '+12' END
        WHEN {thousands} THEN '1,234'
        WHEN NOT {has_point} AND NOT contains({cell}, ',') THEN '1 234'
        WHEN {_written_with(",", cell)} IS NOT NULL THEN CASE
            WHEN NOT contains({cell}, ',') THEN '1.234.567' WHEN {has_point} THEN '1.234,5' ELSE '1,5' END
        WHEN {has_point} THEN '1,234.5'
        ELSE '1,234,567' END"""
