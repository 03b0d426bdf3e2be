"""From paths, folders, globs and URLs to the files that they mean."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from blr_dask.errors import BlrError
from blr_dask.locations import absolute, filesystem, is_url, redact
from blr_dask.sources.storage import each, reading, retried

Format = Literal["zarr", "parquet", "csv"]

_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")
_PARQUET = re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE)
_CSV = re.compile(r"\.(csv|tsv|psv|txt|tab|dat)(\.(gz|zst|bz2|xz|zip))?$", re.IGNORECASE)
_TABLE_IN_FOLDER = re.compile(r"\.(parquet|parq|pq|(csv|tsv)(\.(gz|zst|bz2|xz|zip))?)$", re.IGNORECASE)
_OTHER = re.compile(r"\.(xlsx?|ods|nc4?|h5|hdf5|json|feather|arrow|npy|npz|pkl|zarr\.zip)$", re.IGNORECASE)


@dataclass(frozen=True)
class Found:
    name: str
    location: str
    format: Format


def discover(source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> list[Found]:
    """The source's files, sorted within each entry of a list."""
    if isinstance(source, str | os.PathLike):
        return _entry(absolute(source))
    if not source:
        raise BlrError("The source is an empty list. Name at least one file.")
    found = [file for entry in source for file in _entry(absolute(entry))]
    repeated = [location for location, count in Counter(file.location for file in found).items() if count > 1]
    if repeated:
        raise BlrError(f"The source lists {redact(repeated[0])} twice, which would count its rows twice.")
    return _distinctly_named(found)


def _distinctly_named(found: Sequence[Found]) -> list[Found]:
    """Files whose names clash take as many of their folders as tell them apart."""
    parts = [redact(file.location).split("/") for file in found]
    depths = [file.name.count("/") + 1 for file in found]
    while True:
        names = ["/".join(own[-depth:]) for own, depth in zip(parts, depths, strict=True)]
        counts = Counter(names)
        deeper = [
            depth + (counts[n] > 1 and depth < len(p))
            for n, depth, p in zip(names, depths, parts, strict=True)
        ]
        if deeper == depths:
            return [replace(file, name=name) for file, name in zip(found, names, strict=True)]
        depths = deeper


def _entry(location: str) -> list[Found]:
    fs, path = filesystem(location)
    with reading(location, "a source"):
        if retried(location, _kind, fs, path) is not None:
            found = list(_beneath(fs, location, path, ""))
        elif re.search(r"[*?\[]", path):
            found = _matches(fs, location, path)
        else:
            raise BlrError(f"The source {redact(location)} does not exist. Check the path.")
    if not found:
        raise BlrError(
            f"There is no Zarr store, Parquet file or CSV file at {redact(location)}. Check the path."
        )
    return sorted(found, key=lambda file: file.name)


def _kind(fs: Any, path: str) -> str | None:
    """Unlike fsspec's `exists`, this does not report a refused or failed request as an absent file."""
    try:
        return str(fs.info(path)["type"])
    except (FileNotFoundError, NotADirectoryError):
        return None


def _is_hidden(name: str) -> bool:
    """Spark's _SUCCESS and _temporary, checksums, and stores still being built."""
    return any(part.startswith((".", "_")) and "=" not in part for part in name.split("/"))


def _matches(fs: Any, location: str, pattern: str) -> list[Found]:
    root = posixpath.dirname(re.split(r"[*?\[]", pattern)[0])
    depth = pattern[len(root) :].strip("/").count("/") + 1
    base = location.rsplit("/", depth)[0]
    names = [path[len(root) :].strip("/") for path in retried(location, fs.glob, pattern)]

    def beneath(name: str) -> list[Found]:
        return list(_beneath(fs, f"{base}/{name}", f"{root}/{name}", name))

    # `**` matches folders and their contents alike; the outermost match speaks for all beneath it.
    matched = {name for name in names if not _is_hidden(name)}
    outermost = [name for name in matched if not name or not matched.intersection(_folders(name))]
    return [file for files in each(location, beneath, outermost) for file in files]


def _folders(name: str) -> Iterator[str]:
    while name:
        name = posixpath.dirname(name)
        yield name


def _beneath(fs: Any, location: str, path: str, name: str) -> Iterator[Found]:
    if retried(location, _kind, fs, path) != "directory":
        yield Found(name, location, _format(fs, location, path))
    else:
        yield from _folder(fs, location, path, name)


def _folder(fs: Any, location: str, path: str, name: str) -> Iterator[Found]:
    listed = retried(location, fs.ls, path, detail=True)
    entries = {posixpath.basename(entry["name"].rstrip("/")): entry for entry in listed}
    if any(mark in entries for mark in _ZARR_MARKS):
        yield Found(name, location, "zarr")
        return
    for child, entry in entries.items():
        if _is_hidden(child) or entry["name"].rstrip("/") == path:
            continue
        inner = f"{location}/{child}", f"{path}/{child}", posixpath.join(name, child)
        if entry["type"] == "directory" or (not is_url(location) and fs.isdir(inner[1])):
            yield from _folder(fs, *inner)
        elif _TABLE_IN_FOLDER.search(child):
            yield Found(inner[2], inner[0], "parquet" if _PARQUET.search(child) else "csv")
        elif "." not in child and _format(fs, *inner[:2]) == "parquet":  # as Hive and Athena name them
            yield Found(inner[2], inner[0], "parquet")


def _format(fs: Any, location: str, path: str) -> Format:
    name = redact(location)
    if _OTHER.search(name):
        raise BlrError(
            f"{name} is not Zarr, Parquet or CSV. Convert it, or open it with xarray or pandas and pass that."
        )
    if _CSV.search(name):
        return "csv"
    return (
        "parquet" if _PARQUET.search(name) or retried(location, fs.cat_file, path, 0, 4) == b"PAR1" else "csv"
    )
