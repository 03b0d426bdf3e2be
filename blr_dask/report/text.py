"""Numbers and names, as every table and plot writes them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

Figures = Mapping[str, Any]
UNDEFINED = "–"
ROWS = {
    "holdout": "held-out rows",
    "source": "rows of the evaluation source",
    "training rows": "rows of the training data",
}


def number(value: float | None, digits: int = 4) -> str:
    """A figure with so many significant digits, or with all of its whole ones."""
    if value is None or not math.isfinite(value):
        return UNDEFINED
    if 10**digits <= abs(value) + 0.5 < 1e12:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}".removesuffix(".") if value else "0"


def percent(share: float | None) -> str:
    """A measured share."""
    return UNDEFINED if share is None else f"{share:.1%}"


def level(share: float) -> str:
    """An interval's level, unrounded: 0.9995 is not 100%."""
    return f"{100 * share:.10g}%"


def plain(value: Any) -> str:
    """Any single value."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value.astype("datetime64[s]"), unit="auto"))
    return number(value) if value is None or isinstance(value, float) else str(value)


def point(value: Any) -> str:
    """A value of an input, without trailing zeros."""
    return f"{value:,.6g}" if isinstance(value, float) else plain(value)


def moment(value: Any) -> str:
    """A point or a span of time, without the clock if that shows midnight."""
    return f"{value:.15g}" if isinstance(value, float) else str(value).removesuffix("T00:00:00")


def short(name: object, most: int = 24) -> str:
    """On one line, and cut in the middle, since long names tend to differ at one end."""
    text = "".join(each if each.isprintable() else " " for each in str(name))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def modelled(target: str, scale: str | None) -> str:
    """The quantity that a model is linear in, under a transform or a link."""
    return {None: "{}", "log": "log({})", "log1p": "log(1 + {})", "logit": "logit({})"}[scale].format(target)
