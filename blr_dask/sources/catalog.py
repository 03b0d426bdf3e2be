"""What was learnt by opening files, kept so that an unchanged file need not be opened again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from blr_dask.locations import redact
from blr_dask.sources.storage import Version, repr_digest, version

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
    current = _CURRENT.get()
    if current is None:
        return describe()
    key = redact(location)
    stamp = repr_digest(_EDITION, location, seen, options)
    current.seen.add(key)
    entry = current.entries.get(key, {})
    if entry.get(topic, {}).get("stamp") != stamp:
        current.has_grown |= not entry
        entry = current.entries[key] = {**entry, topic: {"stamp": stamp, "description": describe()}}
    return entry[topic]["description"]
