"""A few lines on what the search chose, and what it left out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from blr_dask.auto.candidates import Product
from blr_dask.auto.encodings import Encoding
from blr_dask.errors import listing

_PHRASES = {
    "curve": "curves of",
    "levels": "levels of",
    "trend": "a trend in",
    "movements": "passing movements in",
    "day": "a daily cycle of",
    "week": "a weekly cycle of",
    "year": "a yearly cycle of",
}


def _name(encoding: Encoding) -> str:
    return (
        f"{encoding.column} ({encoding.kind})"
        if encoding.kind in ("day", "week", "year")
        else encoding.column
    )


def described(
    subject: str,
    products: Sequence[Product],
    encodings: Sequence[Encoding],
    reasons: Mapping[str, str],
    most_features: int | None,
) -> tuple[str, ...]:
    """A sentence on the `products`, which come in the order found, and one on the columns without any."""
    chosen: dict[str, dict[str, None]] = defaultdict(dict)
    for product in sorted(products, key=lambda each: len(each) > 1):
        own = [encodings[part.encoding] for part in product]
        if len(own) == 1:
            chosen[_PHRASES[own[0].kind]][own[0].column] = None
        else:
            chosen["the interactions"]["*".join(map(_name, own))] = None
    phrases = [f"{phrase} {listing(names)}" for phrase, names in chosen.items()]
    notes = [f"{subject} chose {'; '.join(phrases) or 'nothing, since no column shows an effect'}."]

    used = {part.column for product in products for part in product}
    left_out: dict[str, dict[str, None]] = defaultdict(dict)
    for name, reason in reasons.items():
        left_out[reason][name] = None
    for encoding in encodings:
        if encoding.column not in used:
            is_large = (
                most_features and encoding.kind == "levels" and encoding.resolutions[0].size > most_features
            )
            left_out["more levels than max_features" if is_large else "no effect found"][encoding.column] = (
                None
            )
    if left_out:
        notes.append(
            f"It left out {'; '.join(f'{listing(names)} ({why})' for why, names in left_out.items())}."
        )
    return tuple(notes)
