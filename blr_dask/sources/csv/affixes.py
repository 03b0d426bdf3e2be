"""What is written around a cell's value: a currency, a percent sign, an accountant's minus or a time zone.

The affix is split off first, so that every reading of numbers and dates works with every affix.
"""

import re
from collections.abc import Mapping

from blr_dask.sources.csv.query import literal
from blr_dask.sources.csv.readings import formatted_sql, is_iso_sql, is_word_sql, matches_sql

PERCENT = "%"
SIGN_ONLY = ""  # the affix of (26.53) and 26.53-

_SPACE = r"[ \x{a0}\x{202f}]"
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|CZK|kr|zł|Kč"
_BEFORE = rf"(?:(?:{_CURRENCY}){_SPACE}*)?"
_AFTER = rf"(?:{_SPACE}*(?:{_CURRENCY}|%))?"
_DIGITS = r"[.,]?\d[\d.,' \x{a0}\x{202f}\x{2019}]*"
_SIGNED = (
    rf"[-+−]{_BEFORE}{_DIGITS}{_AFTER}",
    rf"{_BEFORE}[-+−]?{_DIGITS}{_AFTER}",
    rf"{_BEFORE}\({_BEFORE}{_DIGITS}{_AFTER}\){_AFTER}",
    rf"{_BEFORE}{_DIGITS}{_AFTER}-{_AFTER}",
)
_SYMBOL = rf"{_SPACE}*({_CURRENCY}|%){_SPACE}*"

_OFFSET = r"(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?(?: \(?[A-Z]{3,5}\)?)?"
_CLOCK = r":\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?"
_ZONED = rf"({_CLOCK}) ?({_OFFSET}|[A-Za-z]{{3,5}}|Z)( \d{{4}})?$"
# Hours east of UTC. Abbreviations that the tz database gives to several zones, as CST and IST, are left out.
_ABBREVIATIONS = {
    -10: "HST",
    -9: "AKST HDT",
    -8: "AKDT",
    -7: "MST PDT",
    -6: "MDT",
    -5: "EST",
    -4: "EDT",
    -3.5: "NST",
    -3: "ADT",
    -2.5: "NDT",
    0: "Z UTC GMT WET",
    1: "CET MET MEZ WEST BST WAT",
    2: "CEST MEST MESZ EET SAST CAT",
    3: "EEST MSK EAT IDT",
    5: "PKT",
    7: "WIB",
    8: "HKT SGT AWST WITA",
    9: "JST KST WIT",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_HOURS = {name: hours for hours, names in _ABBREVIATIONS.items() for name in names.split()}


def affix_sql(cell: str, date_format: str | None) -> str:
    """The cell's currency, percent sign or zone; SIGN_ONLY for an accountant's minus; or else NULL."""
    starts_plainly = f"(({cell} >= '0' AND {cell} < ':') OR ({cell} >= '-0' AND {cell} < '-:'))"
    ends_plainly = f"right({cell}, 1) BETWEEN '0' AND '9'"
    is_spelt_out = "false"
    if date_format and "%Z" not in date_format:
        is_spelt_out = f"{formatted_sql(cell, date_format)} IS NOT NULL"
    return f"""CASE
        WHEN contains({cell}, ':') THEN CASE
            WHEN NOT ({is_iso_sql(cell)} OR {is_spelt_out}) THEN nullif({_zone_sql(cell)}, '') END
        WHEN ({starts_plainly} AND {ends_plainly}) OR {is_word_sql(cell)} THEN NULL
        WHEN NOT {matches_sql(cell, "|".join(_SIGNED))} THEN NULL
        WHEN regexp_matches({cell}, {literal(f"{_SYMBOL}|[)-]$")}) THEN regexp_extract({cell}, {literal(_SYMBOL)}, 1)
        END"""


def bare_sql(cell: str, affix: str) -> str:
    """The cell without its `affix`, and with any minus in front."""
    unzoned = rf"regexp_replace({cell}, {literal(_ZONED)}, '\1\3')"
    digits = f"regexp_replace({cell}, {literal(_SYMBOL)}, '')"
    signed = rf"regexp_replace({digits}, '^\((.*)\)$|^(.*)-$', '-\1\2')"
    return (
        f"CASE WHEN {affix} IS NULL THEN {cell} WHEN contains({cell}, ':') THEN {unzoned} ELSE {signed} END"
    )


def _zone_sql(cell: str) -> str:
    return f"regexp_extract({cell}, {literal(_ZONED)}, 2)"


def hours_east(zone: str, given: Mapping[str, float] | None) -> float | None:
    """A zone's offset from UTC, or None if the name could mean several. `given` is `read.time_zones`."""
    if offset := re.search(r"([-+])(\d\d?):?(\d\d)?\b", zone):
        hours = int(offset[2]) + int(offset[3] or 0) / 60
        return -hours if offset[1] == "-" else hours
    named = {name.upper(): hours for name, hours in (given or {}).items()}
    return (_HOURS | named).get(zone.upper())


def offset_sql(affix: str, hours: Mapping[str, float]) -> str:
    """The interval by which a cell with that `affix` is ahead of UTC."""
    cases = " ".join(f"WHEN {literal(zone)} THEN {round(60 * each)}" for zone, each in hours.items())
    return f"to_minutes(CASE {affix} {cases} ELSE 0 END)"
