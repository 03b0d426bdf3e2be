"""Files of a source that have the same bytes as another, because a delivery was sent twice."""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice

from blr_dask.errors import listing, warn
from blr_dask.locations import filesystem, is_http, redact
from blr_dask.sources.catalog import recall_each
from blr_dask.sources.formats import DataFile
from blr_dask.sources.opened import OpenedFile
from blr_dask.sources.parquet.hive import partition_values
from blr_dask.sources.storage import (
    Version,
    arrival,
    concurrently,
    read_range,
    reading,
    repr_digest,
    retried,
    version,
)

FEWEST_ROWS = 100  # smaller files can be equal by chance

_SAMPLE_BYTES = 2**16
_SAMPLED_OBJECTS = 16
_PIECE_BYTES = 2**24


def without_copies(found: Sequence[DataFile], parts: Sequence[OpenedFile]) -> list[OpenedFile]:
    """The `parts` of the `found` files, with each set of equal files reduced to the one that arrived first.

    Only files of equal size are hashed, and only those whose sampled bytes agree are hashed whole.
    """
    files = [(file, part) for file, part in zip(found, parts, strict=True) if _may_be_copy(file, part)]
    sets = _alike([file for file, _ in files], [_outline(file, part) for file, part in files])
    for topic, hashed in ("sampled hash", _hash_samples), ("whole hash", _hash_whole):
        suspects = [file for alike in sets for file in alike]
        hashes = iter(_remembered(suspects, topic, hashed) if suspects else ())
        sets = [equal for alike in sets for equal in _alike(alike, islice(hashes, len(alike)))]
    originals: dict[str, str] = {}
    for equal in sets:
        first, *later = sorted(equal, key=_seniority)
        originals |= {file.location: first.location for file in later}
    if originals:
        pairs = (f"{redact(copy)} is a copy of {redact(original)}" for copy, original in originals.items())
        warn(
            f"{listing(pairs, most=3)}. The rows of equal files count once in fitting and evaluating. Delete "
            "the copy, or set `read.copies` to keep if its rows are observations of their own."
        )
    return [part for file, part in zip(found, parts, strict=True) if file.location not in originals]


def _may_be_copy(file: DataFile, part: OpenedFile) -> bool:
    """A web server need not tell a file's size, and cannot list a store's objects."""
    is_listed = not (file.format == "zarr" and is_http(file.location))
    return part.file.rows >= FEWEST_ROWS and is_listed and part.size is not None


def _alike(files: Sequence[DataFile], keys: Iterable[Hashable]) -> list[list[DataFile]]:
    """The sets of two or more files that have the same key."""
    sets = defaultdict(list)
    for file, key in zip(files, keys, strict=True):
        sets[key].append(file)
    return [alike for alike in sets.values() if len(alike) > 1]


def _outline(file: DataFile, part: OpenedFile) -> Hashable:
    """What copies share, of the things that are known without another request."""
    constants = {**partition_values(file.location, ()), **(file.constants or {})}
    values = sorted((name, str(value[0])) for name, value in constants.items())
    return file.format, part.file.rows, part.size, tuple(values)


def _seniority(file: DataFile) -> tuple[float, int, str]:
    """Of files that arrived together, `1.parquet` is likelier to be the original than `1 (2).parquet`."""
    with reading(file.location, "a file"):
        return arrival(next(iter(_objects(file).values()))), len(file.location), file.location


def _objects(file: DataFile) -> dict[str, str]:
    """The locations of a Zarr store's objects by their names in it, or that of a plain file."""
    if file.format != "zarr":
        return {"": file.location}
    fs, path = filesystem(file.location)
    names = sorted(name.removeprefix(path) for name in retried(file.location, fs.find, path))
    return {name: file.location + name for name in names}


_Contents = tuple[tuple[str, str, Version], ...]  # each object's name, location and version


def _remembered(files: Sequence[DataFile], topic: str, hashed: Callable[[_Contents], str]) -> list[str]:
    contents = zip(files, concurrently(files[0].location, _contents, files), strict=True)
    described = [(file.location, (repr_digest(own),), (file.location, own)) for file, own in contents]
    return recall_each(topic, functools.partial(_hash_of, hashed), described)


def _contents(file: DataFile) -> _Contents:
    with reading(file.location, "a file"):
        objects = _objects(file)
        versions = concurrently(file.location, version, list(objects.values()))
        return tuple(zip(objects, objects.values(), versions, strict=True))


def _hash_of(hashed: Callable[[_Contents], str], file: tuple[str, _Contents]) -> str:
    location, contents = file
    with reading(location, "a file"):
        return hashed(contents)


@functools.lru_cache(maxsize=4096)  # a job opens its source more than once
def _hash_samples(contents: _Contents) -> str:
    state = hashlib.sha256(repr([(name, _size(seen)) for name, _, seen in contents]).encode())
    for _, location, seen in contents[:: 1 + len(contents) // _SAMPLED_OBJECTS]:
        size = _size(seen)
        for start in sorted({0, size // 2, max(0, size - _SAMPLE_BYTES)}) if size else ():
            state.update(read_range(location, start, min(size, start + _SAMPLE_BYTES)))
    return state.hexdigest()


@functools.lru_cache(maxsize=4096)
def _hash_whole(contents: _Contents) -> str:
    state = hashlib.sha256()
    for _, location, seen in contents:
        for start in range(0, _size(seen), _PIECE_BYTES):
            state.update(read_range(location, start, min(_size(seen), start + _PIECE_BYTES)))
    return state.hexdigest()


def _size(seen: Version) -> int:
    return int(seen[0] or 0) if seen else 0
