"""What a model remembers of a column, and how other rows of that column are held to it."""

import re
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["number", "boolean", "date", "duration", "text"]

_SAME_UNITS = {
    "K": r"kelvins?|deg(rees?)?_?k(elvin)?",
    "degC": r"celsius|°c|deg(rees?)?_?c(elsius)?",
    "degF": r"fahrenheit|°f|deg(rees?)?_?f(ahrenheit)?",
    "degrees": r"deg(rees?)?(_?(n|north|e|east))?",
    "m": r"met(er|re)s?",
    "km": r"kilomet(er|re)s?",
    "mm": r"millimet(er|re)s?",
    "s": r"secs?|seconds?",
    "min": r"minutes?",
    "h": r"hrs?|hours?",
    "d": r"days?",
    "Pa": r"pascals?",
    "hPa": r"mbar|millibars?",
    "%": r"percent",
}


@dataclass(frozen=True)
class Traits:
    """The meaning of a column's values.

    `kind` also decides how its levels are spelt. `calendar` is set for dates that are not Gregorian, and
    `whole_days` for dates that are not instants. `is_integer` says that numbers were stored as integers, and
    `is_vague` that no more is known than whether the column held dates. `convention` is the decimal mark or the
    order of day and month that the column had in CSV files, by which later files are read where they leave it open.
    """

    kind: Kind
    units: str | None = None
    calendar: str | None = None
    whole_days: bool = False
    is_integer: bool = False
    is_vague: bool = False
    convention: str | None = field(default=None, compare=False)

    @property
    def attributes(self) -> dict[str, str]:
        """The CF attributes that describe the column's raw values."""
        if self.calendar:
            return {"units": "days since 1970-01-01", "calendar": self.calendar}
        return {"units": self.units} if self.units else {}

    def describe(self, *, plural: bool = False) -> str:
        """The traits in words, such as "a number in K"."""
        if self.kind == "text":
            return "text"
        noun = f"{self.kind}s" if plural else f"a {self.kind}"
        if self.calendar:
            return f"{noun} of the {self.calendar} calendar"
        return f"{noun} in {self.units}" if self.units else noun

    def admits(self, other: "Traits", *, as_number: bool) -> bool:
        """Whether values with the `other` traits can stand beside these. Text may spell any level."""
        if self.is_vague:
            return not as_number or ((self.kind == "date") == (other.kind == "date") and not other.calendar)
        if "text" in (self.kind, other.kind) and not as_number:
            return True
        if self.units and other.units and _factors(self.units) != _factors(other.units):
            return False
        if {self.kind, other.kind} & {"date", "duration"}:
            return (self.kind, self.calendar) == (other.kind, other.calendar)
        return True


def _factors(units: str) -> list[tuple[str, int]]:
    """Units as names and powers, so that `m/s`, `m s-1` and `metres s**-1` are alike."""
    plain = re.sub(r"(?i)\b(deg|degrees?) +", r"\1_", re.sub(r"\*\*|\^", "", units))
    factors = []
    for divides, name, power in re.findall(r"(/?)\s*([^\s/*.\d-]+|\d[\d.e-]*)(-?\d*)", plain):
        usual = (key for key, others in _SAME_UNITS.items() if re.fullmatch(others, name, re.IGNORECASE))
        factors.append((next(usual, name), int(power.rstrip("-") or 1) * (-1 if divides else 1)))
    return sorted(factors)
