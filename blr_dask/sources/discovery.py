"""From paths, folders, globs and URLs to the files that they mean, each once and in order."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from blr_dask.errors import BlrError, listing, warn
from blr_dask.locations import absolute, is_url, redact
from blr_dask.sources.formats import DataFile
from blr_dask.sources.storage import identity, reading
from blr_dask.sources.walk import FileSearch


def discover(source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> list[DataFile]:
    """The source's files, sorted within each entry of a list."""
    if isinstance(source, str | os.PathLike):
        return _without_aliases(_files_at(absolute(source)))
    if not source:
        raise BlrError("The source is an empty list. Name at least one file.")
    found = [file for entry in source for file in _files_at(absolute(entry))]
    repeated = [location for location, count in Counter(file.location for file in found).items() if count > 1]
    if repeated:
        raise BlrError(f"The source lists {redact(repeated[0])} twice, which would count its rows twice.")
    return _with_distinct_names(_without_aliases(found))


def _files_at(location: str) -> list[DataFile]:
    walk = FileSearch(location)
    with reading(location, "a source"):
        found = walk.files()
    left_out = listing(sorted(map(redact, walk.left_out)))
    if not found:
        advice = f"Name the files that hold the rows: it has {left_out}." if left_out else "Check the path."
        raise BlrError(f"There is no Zarr store, Parquet, NetCDF or CSV file at {redact(location)}. {advice}")
    if left_out:
        warn(
            f"The source {redact(location)} also holds {left_out}, which is not read. If that holds rows, "
            "list it under `source`. If not, use a glob that matches only the data."
        )
    return sorted(found, key=_natural_order)


def _natural_order(file: DataFile) -> tuple[str, str]:
    """A key that puts part.2 before part.10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(40), file.rank or file.name), file.name


def _without_aliases(found: Sequence[DataFile]) -> list[DataFile]:
    """Each file under one of its names: the one with the fewest links, which is the likeliest to last."""
    names: dict[str, list[DataFile]] = {}
    for file in found:
        # Signed URLs that differ only in their query are as likely to be different files.
        key = file.location if "?" in file.location and is_url(file.location) else identity(file.location)
        names.setdefault(key, []).append(file)
    kept = {(own[0] if len(own) == 1 else min(own, key=_count_links)).location for own in names.values()}
    return [file for file in found if file.location in kept]


def _count_links(file: DataFile) -> int:
    parts = file.location.split("/")
    return sum(os.path.islink("/".join(parts[:end])) for end in range(2, len(parts) + 1))  # noqa: PTH114


def _with_distinct_names(found: Sequence[DataFile]) -> list[DataFile]:
    """Files whose names clash take as many of their folders as tell them apart."""
    parts = [redact(file.location).split("/") for file in found]
    depths = [file.name.count("/") + 1 for file in found]
    while True:
        names = ["/".join(own[-depth:]) for own, depth in zip(parts, depths, strict=True)]
        counts = Counter(names)
        deeper = [
            depth + 1 if counts[name] > 1 and depth < len(own) else depth
            for name, depth, own in zip(names, depths, parts, strict=True)
        ]
        if deeper == depths:
            return [replace(file, name=name) for file, name in zip(found, names, strict=True)]
        depths = deeper
