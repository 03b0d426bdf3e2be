"""The search of one path, folder, glob or URL for data files."""

import fnmatch
import functools
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fsspec.utils import glob_translate

from blr_dask.errors import BlrError
from blr_dask.locations import filesystem, is_http, is_url, redact
from blr_dask.sources import formats
from blr_dask.sources.formats import DataFile
from blr_dask.sources.parquet.delta import live_files
from blr_dask.sources.storage import concurrently, identity, retried, version

_WILDCARD = re.compile(r"[*?\[]")


class FileSearch:
    """Finds the files at `location`. `left_out` gathers what may hold rows, but is not taken."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.fs, self.path = filesystem(location)
        self.left_out: list[str] = []
        self._entries = functools.cache(self._list)
        self._live = functools.cache(self._live_files)
        self._resolved = str if is_url(location) else functools.cache(os.path.realpath)

    def files(self) -> list[DataFile]:
        """The files, in no order."""
        if self._is_zarr_on_the_web():
            return [DataFile("", self.location, "zarr")]
        kind = self._kind(self.location)
        if kind == "directory":
            return self._only_live(self._in_folder(self.location, ""))
        if kind is not None:
            return [DataFile("", self.location, formats.format_of_named(self.location))]
        if _WILDCARD.search(self.path):
            return self._only_live(self._matches())
        raise BlrError(f"The source {redact(self.location)} does not exist. Check the path.")

    def _is_zarr_on_the_web(self) -> bool:
        """A web server has no folders, so a store shows only by its metadata."""
        if not is_http(self.location) or _WILDCARD.search(self.path) or formats.format_by_name(self.path):
            return False
        return any(version(f"{self.location}/{mark}") for mark in formats.ZARR_MARKS)

    def _kind(self, location: str) -> str | None:
        """Unlike fsspec's `exists`, this does not report a refused or failed request as an absent file."""
        try:
            return str(retried(location, self.fs.info, filesystem(location)[1])["type"])
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _list(self, folder: str) -> dict[str, bool]:
        """The folder's entries by name, and whether each is a folder."""
        path = filesystem(folder)[1]
        entries = {}
        for entry in retried(folder, self.fs.ls, path, detail=True):
            own = entry["name"].rstrip("/")
            if own != path:
                is_folder = entry["type"] == "directory" or (entry.get("islink") and self.fs.isdir(own))
                entries[posixpath.basename(own)] = bool(is_folder)
            elif entry["type"] == "directory" and is_url(folder) and not is_http(folder):
                entries |= self._after_double_slash(folder, path)
        return entries

    def _after_double_slash(self, folder: str, path: str) -> dict[str, bool]:
        """Entries such as `/b.csv` for the key d//b.csv. fsspec cannot list their folder, whose name is empty."""
        keys = (key.removeprefix(f"{path}/") for key in retried(folder, self.fs.find, path))
        matches = (re.match(r"(/+[^/]+)(/?)", key) for key in keys)
        return {match[1]: bool(match[2]) for match in matches if match}

    def _matches(self) -> list[DataFile]:
        root = posixpath.dirname(_WILDCARD.split(self.path)[0])
        parts = self.path[len(root) :].strip("/").split("/")
        base = self.location.rsplit("/", len(parts))[0]
        matched = (
            self._matches_remotely(root)
            if is_url(self.location)
            else dict(self._matches_on_disk(base, parts))
        )
        are_folders = {
            path[len(root) :].removeprefix("/").rstrip("/"): is_folder for path, is_folder in matched.items()
        }

        def beneath(name: str) -> list[DataFile]:
            location = f"{base}/{name}".rstrip("/")
            is_folder = are_folders[name]
            *folders, last = name.split("/")
            if hidden := next(filter(formats.is_hidden, folders), None):
                if formats.may_hide_data(hidden, is_folder=True):
                    self.left_out.append(location)
                return []
            if self._is_passed_by(location, is_folder=is_folder) and last:
                return []
            if is_folder:
                return self._in_folder(location, name)
            if self.path.endswith("*") and not formats.format_by_name(name):  # the user named no kind of file
                if formats.is_spare_copy(name) or (seen := version(location)) is None:
                    self.left_out.append(location)
                    return []
                if formats.is_document(name) or seen[0] == 0:
                    return []
            return [DataFile(name, location, formats.format_of_named(location))]

        # `**` matches folders and their contents alike; the outermost match speaks for all beneath it.
        outermost = [name for name in are_folders if are_folders.keys().isdisjoint(_parents(name))]
        return [file for files in concurrently(self.location, beneath, outermost) for file in files]

    def _matches_remotely(self, root: str) -> dict[str, bool]:
        """Each match, and whether it is a folder. For fsspec, d/**/*.csv would not match the key d//a.csv."""
        if "**/" in self.path and not is_http(self.location):
            pattern = re.compile(glob_translate(self.path))
            every = retried(self.location, self.fs.find, root, withdirs=True, detail=True)
            listed = {path: entry for path, entry in every.items() if pattern.match(re.sub("/+", "/", path))}
        else:
            listed = retried(self.location, self.fs.glob, self.path, detail=True)
        return {path: entry["type"] == "directory" for path, entry in listed.items()}

    def _matches_on_disk(
        self, folder: str, parts: Sequence[str], above: tuple[str, ...] = ()
    ) -> Iterator[tuple[str, bool]]:
        """Each match, and whether it is a folder. fsspec's glob would not look into linked folders."""
        try:
            entries = self._entries(folder or "/")
        except (FileNotFoundError, NotADirectoryError):
            return
        except PermissionError:
            self.left_out.append(folder)
            return
        part, *rest = parts
        if part != "**":
            for name in [part] if part in entries else fnmatch.filter(entries, part):
                if not rest:
                    yield f"{folder}/{name}", entries[name]
                elif entries[name]:
                    yield from self._matches_on_disk(f"{folder}/{name}", rest)
        elif not rest:
            yield folder, True
        elif (here := identity(folder)) not in above:  # else a link has led back up
            yield from self._matches_on_disk(folder, rest)
            for name in filter(entries.get, entries):
                yield from self._matches_on_disk(f"{folder}/{name}", parts, (*above, here))

    def _is_passed_by(self, location: str, *, is_folder: bool) -> bool:
        """Whether an entry is hidden or a marker."""
        name = posixpath.basename(location)
        if formats.is_hidden(name) and formats.may_hide_data(name, is_folder=is_folder):
            self.left_out.append(location)
        return formats.is_hidden(name) or (not is_folder and formats.is_marker(name))

    def _in_folder(self, folder: str, name: str) -> list[DataFile]:
        """NetCDF files beside files of other formats are most likely what those were made from."""
        found = list(self._descend(folder, name, ()))
        others = [file for file in found if file.format != "netcdf"]
        if others:
            self.left_out += [file.location for file in found if file.format == "netcdf"]
        return others or found

    def _descend(self, folder: str, name: str, above: tuple[str, ...]) -> Iterator[DataFile]:
        here = identity(folder)
        if here in above:  # a link that leads back up
            return
        entries = self._entries(folder)
        if any(mark in entries for mark in formats.ZARR_MARKS):
            yield DataFile(name, folder, "zarr")
            return
        if (live := self._live(folder)) is not None:
            yield from (_renamed(file, posixpath.join(name, file.name)) for file in live.values())
            return
        for child, is_folder in entries.items():
            location = f"{folder}/{child}"
            own = f"{name}/{child}" if name else child
            if self._is_passed_by(location, is_folder=is_folder):
                continue
            if is_folder:
                yield from self._descend(location, own, (*above, here))
            elif format := formats.format_by_name(child):
                yield DataFile(own, location, format)
            elif not formats.is_document(child):
                content = formats.format_by_content(location)
                if content == "parquet" and not formats.is_spare_copy(child):
                    yield DataFile(own, location, "parquet")
                elif content != "empty":
                    self.left_out.append(location)

    def _live_files(self, folder: str) -> dict[str, DataFile] | None:
        """By location, the files that count, if the folder is a table with a log."""
        entries = self._entries(folder)
        format = formats.table_format(
            entries, lambda name: self._entries(f"{folder}/{name}") if entries[name] else ()
        )
        if format == formats.DELTA:
            return {file.location: file for file in live_files(folder)}
        if format:
            raise BlrError(
                f"{redact(folder)} is a table in the {format} format, whose files may hold rows that were "
                "deleted or never committed. Export it to plain Parquet or to Delta, or pass it as a "
                "pyarrow table or a polars lazy frame."
            )
        return None

    def _only_live(self, found: list[DataFile]) -> list[DataFile]:
        """Without the dead files of a table that the source reaches into, as `table/year=2024` does."""
        kept = []
        for file in found:
            folder, _, last = file.location.rpartition("/")
            folder = self._resolved(folder or "/")
            live = self._enclosing_table(folder) if file.format == "parquet" and not file.rank else None
            if live is None:
                kept.append(file)
            elif own := live.get(f"{folder}/{last}"):
                kept.append(_renamed(own, file.name))
        return kept

    def _enclosing_table(self, folder: str) -> dict[str, DataFile] | None:
        if is_http(folder):
            return None
        folder = re.sub(r"(/[^/]*=[^/]*)+$", "", folder) or "/"
        try:
            if folder.endswith("/data") and not (is_url(folder) and folder.count("/") < 3):  # as in Iceberg
                self._live(posixpath.dirname(folder))
            return self._live(folder)
        except PermissionError:  # it may lie above all that the user can list
            return None


def _renamed(file: DataFile, name: str) -> DataFile:
    """A table's file under the name that it has in the source, still ranked by when it was written."""
    assert file.rank is not None
    return replace(
        file, name=name, rank=posixpath.join(posixpath.dirname(name), posixpath.basename(file.rank))
    )


def _parents(name: str) -> Iterator[str]:
    while name:
        name = name.rpartition("/")[0]
        yield name
