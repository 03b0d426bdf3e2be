"""Files on a disk or in an object store: listed, removed one by one, and written whole or not at all."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from blr_dask.checksums import DamagedError
from blr_dask.locations import filesystem, is_url
from blr_dask.sources.storage import concurrently, content, retried

_TEMPORARY = re.compile(r"\.([^/]+)\.[0-9a-f]{8}\.partial$")


def stamp() -> str:
    """The time now, as names hold it."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"


def required_content(location: str) -> bytes:
    """The content of a file that must be there. Raises DamagedError."""
    if (data := content(location)) is None:
        raise DamagedError(location, "is missing")
    return data


def entries(location: str) -> list[str]:
    """The names in a folder; none if it does not exist."""
    if not is_url(location) and Path(location).is_dir():  # fsspec would ask for the status of every entry
        return sorted(path.name for path in os.scandir(location))
    files, path = filesystem(location)
    try:
        listed = [name.rstrip("/") for name in files.ls(path, detail=False)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(
        name.rpartition("/")[2] for name in listed if name != path.rstrip("/") or files.isfile(name)
    )


def walk(location: str) -> list[str]:
    """The paths, within a folder, of all the files below it. A link counts as a file, and is not followed."""
    if is_url(location):
        files, root = filesystem(location)
        paths = (path.removeprefix(root).lstrip("/") for path in files.find(root))
        return sorted(path for path in paths if path and not path.endswith("/"))
    found = []
    for folder, folders, names in os.walk(location):
        links = [name for name in folders if Path(folder, name).is_symlink()]
        found += [f"{folder}/{name}".removeprefix(location).lstrip("/") for name in (*names, *links)]
    return sorted(found)


def modified_times(location: str) -> dict[str, Any]:
    """When each file below a folder was last written, by its path, in values that can be compared."""
    if not is_url(location):
        return {path: Path(location, path).lstat().st_mtime_ns for path in walk(location)}
    files, root = filesystem(location)
    return {
        path.removeprefix(root).lstrip("/"): info.get("LastModified") or info.get("mtime") or 0
        for path, info in files.find(root, detail=True).items()
    }


def intended(path: str) -> str:
    """The path itself, or for a temporary file that a killed write left, the path that it was to take."""
    return _TEMPORARY.sub(r"\1", path)


def remove(location: str) -> None:
    """Remove one file, if it is there. Never a folder, and a name is never taken for a pattern."""
    if is_url(location):
        files, path = filesystem(location)
        with suppress(FileNotFoundError):
            retried(location, files.rm_file, path)
    elif not Path(location).is_dir():
        with suppress(FileNotFoundError, NotADirectoryError):
            Path(location).unlink()


def remove_within(location: str, paths: Iterable[str]) -> None:
    """Remove files from a folder."""
    list(concurrently(location, remove, [f"{location}/{path}" for path in paths]))


def remove_empty_folders(location: str, is_ours: Callable[[str], bool]) -> None:
    """Remove the empty folders, by their paths within `location`, that are ours, and then it too if it is empty."""
    if is_url(location) or Path(location).is_symlink():
        return
    for folder, _, _ in os.walk(location, topdown=False):
        if folder == location or is_ours(folder.removeprefix(location).lstrip("/")):
            with suppress(OSError):  # it holds something else
                Path(folder).rmdir()


def flush(*paths: str | Path) -> None:
    """Have files or folders on the disk, in case the power fails."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def flush_tree(location: str) -> None:
    """Have a folder and all that it holds on the disk, before anything points to it."""
    if not is_url(location):
        flush(*Path(location).rglob("*"), location, Path(location).parent)


@contextmanager
def replacing(location: str, durable: bool = True) -> Iterator[IO[bytes]]:
    """A file to fill and read back, which takes the place of `location` if the block succeeds."""
    if is_url(location):
        with tempfile.NamedTemporaryFile() as spool:
            yield spool
            spool.flush()
            files, key = filesystem(location)
            retried(location, files.put_file, spool.name, key)
        return
    path = Path(location)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
        if durable:
            flush(partial)
        partial.replace(path)
        if durable:
            flush(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def write(location: str, data: bytes, durable: bool = True) -> None:
    """Replace a file in one step."""
    if is_url(location):
        files, key = filesystem(location)
        retried(location, files.pipe_file, key, data)
    else:
        with replacing(location, durable) as file:
            file.write(data)


def link(source: str, location: str) -> None:
    """Give a file a second name, or where that cannot be done, copy it within its store."""
    if is_url(location):
        files, key = filesystem(location)
        _, origin = filesystem(source)
        retried(location, files.cp_file, origin, key)
        return
    remove(location)
    Path(location).parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, location)
    except OSError:
        with Path(source).open("rb") as original, replacing(location) as copy:
            shutil.copyfileobj(original, copy)
