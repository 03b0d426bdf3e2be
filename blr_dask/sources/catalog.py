"""What was learnt by opening files, kept so that an unchanged file need not be opened again."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from blr_dask.locations import redact
from blr_dask.sources.storage import Version, in_bulk, repr_digest, version

T = TypeVar("T")

_EDITION = 2  # raise it when a description changes its shape or its meaning


@dataclass
class _Catalog:
    entries: dict[str, Any]
    seen: set[str] = field(default_factory=set)
    has_grown: bool = False


_CURRENT: ContextVar[_Catalog | None] = ContextVar("catalog", default=None)


@contextmanager
def remembering(catalog: dict[str, Any]) -> Iterator[None]:
    """Within this, files' descriptions are taken from `catalog` and added to it, as plain JSON by location.

    When it has gained a file, it loses those that no longer exist. Otherwise it is left as it was.
    """
    current = _Catalog(catalog)
    token = _CURRENT.set(current)
    try:
        yield
    finally:
        _CURRENT.reset(token)
    if current.has_grown:
        for location in catalog.keys() - current.seen:
            if not _exists(location):
                del catalog[location]


def _exists(location: str) -> bool:
    try:
        return version(location) is not None
    except Exception:  # the entry lacks its credentials, say; losing it costs one more opening at worst
        return False


def recall(location: str, seen: Version, topic: str, describe: Callable[[], T], options: Any = None) -> T:
    """What `describe` says of the file in the version `seen`, from the catalog if that has it."""
    return recall_each(topic, lambda _: describe(), [(location, seen, None)], options)[0]


def recall_each(
    topic: str, describe: Callable[[Any], T], files: Sequence[tuple[str, Version, Any]], options: Any = None
) -> list[T]:
    """As `recall`, in bulk. Each file has a location, a version, and the argument for `describe`."""
    current = _CURRENT.get()
    if current is None or not files:
        return in_bulk(files[0][0], describe, [argument for _, _, argument in files]) if files else []
    keys = [redact(location) for location, _, _ in files]
    stamps = [repr_digest(_EDITION, location, seen, options) for location, seen, _ in files]
    current.seen.update(keys)
    found = [current.entries.get(key, {}).get(topic, {}) for key in keys]
    unknown = [number for number, stamp in enumerate(stamps) if found[number].get("stamp") != stamp]
    descriptions = in_bulk(files[0][0], describe, [files[number][2] for number in unknown])
    for number, description in zip(unknown, descriptions, strict=True):
        found[number] = {"stamp": stamps[number], "description": description}
        entry = current.entries.get(keys[number], {})
        current.has_grown |= not entry
        current.entries[keys[number]] = {**entry, topic: found[number]}
    return [each["description"] for each in found]
