"""A few lines on what the search chose, and what it left out."""

from collections import defaultdict
from collections.abc import Sequence

from blr_dask.arrays.block import Block
from blr_dask.auto.candidates import PartProduct
from blr_dask.auto.copies import originals
from blr_dask.auto.encodings import Encoding
from blr_dask.auto.menu import Menu
from blr_dask.errors import listing

_PHRASES = {
    "curve": "curves of",
    "levels": "levels of",
    "trend": "a trend in",
    "movements": "passing movements in",
    "day": "a daily cycle of",
    "week": "a weekly cycle of",
    "month": "days of the month in",
    "year": "a yearly cycle of",
    "dates": "fixed dates of the year in",
}


def _name(encoding: Encoding) -> str:
    is_cycle = encoding.kind in ("day", "week", "month", "year", "dates")
    return f"{encoding.column} ({encoding.kind})" if is_cycle else encoding.column


def on_chosen(
    subject: str, products: Sequence[PartProduct], encodings: Sequence[Encoding], has_others: bool = False
) -> str:
    """A sentence on the `products`, which come in the order found. The model may have other terms."""
    chosen: dict[str, dict[str, None]] = defaultdict(dict)
    for product in sorted(products, key=lambda each: len(each) > 1):
        own = [encodings[part.encoding] for part in product]
        if len(own) == 1:
            chosen[_PHRASES[own[0].kind]][own[0].column] = None
        else:
            chosen["the interactions"]["*".join(map(_name, own))] = None
    phrases = [f"{phrase} {listing(names)}" for phrase, names in chosen.items()]
    nothing = "no further terms" if has_others else "nothing, since no column shows an effect"
    return f"{subject} chose {'; '.join(phrases) or nothing}."


def on_left_out(
    products: Sequence[PartProduct], menu: Menu, sample: Block, most_features: int, drifts_along: str | None
) -> list[str]:
    """A sentence on the columns that no term reads, if there are any."""
    used = list(dict.fromkeys(part.column for product in products for part in product))
    unused = [name for name in menu.columns if name not in used and name != drifts_along]
    reasons = dict(menu.reasons) | dict.fromkeys(unused, "no effect found")
    too_large = {
        each.column
        for each in menu.encodings
        if each.kind == "levels" and each.resolutions[0].size > most_features
    }
    reasons |= {name: "more levels than max_features" for name in unused if name in too_large}
    reasons |= {name: f"adds nothing to {other}" for name, other in originals(unused, used, sample).items()}
    names = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name)
    phrases = [f"{listing(own)} ({reason})" for reason, own in names.items()]
    return [f"It left out {'; '.join(phrases)}."] if phrases else []
