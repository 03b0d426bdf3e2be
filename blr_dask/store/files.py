"""Writes that are whole or absent, on a disk or in an object store."""

import io
import json
import os
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import numpy as np
from zarr.codecs import BloscCodec

from blr_dask.locations import filesystem, is_url
from blr_dask.store.packing import pack, unpack

FAST_CODEC = BloscCodec(cname="lz4", clevel=1, shuffle="shuffle")


def stamp() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"


def entries(location: str) -> list[str]:
    """The names in a folder; none if it does not exist."""
    files, path = filesystem(location)
    try:
        listed = [each.rstrip("/") for each in files.ls(path, detail=False)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(
        each.rpartition("/")[2] for each in listed if each != path.rstrip("/") or files.isfile(each)
    )


def remove(location: str) -> None:
    files, path = filesystem(location)
    with suppress(FileNotFoundError):
        files.rm(path, recursive=True)


def flush(*paths: str | Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def flush_tree(location: str) -> None:
    """Have a folder on the disk before anything points to it, in case the power fails."""
    if not is_url(location):
        flush(*Path(location).rglob("*"), location, Path(location).parent)


@contextmanager
def replacing(location: str, durable: bool = True) -> Iterator[IO[bytes]]:
    if is_url(location):
        yield (buffer := io.BytesIO())
        files, key = filesystem(location)
        files.pipe_file(key, buffer.getvalue())
        return
    path = Path(location)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        flush(*[partial] * durable)
        partial.replace(path)
        flush(*[path.parent] * durable)
    finally:
        partial.unlink(missing_ok=True)


def write_json(location: str, value: Any, durable: bool = True) -> None:
    with replacing(location, durable) as file:
        file.write(json.dumps(value, indent=1).encode())


def read_json(location: str) -> Any:
    """None if there is no such file."""
    files, path = filesystem(location)
    try:
        return json.loads(files.cat_file(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def write_tree(location: str, tree: Any) -> None:
    """As a .npz. It is not flushed: its checksums expose a torn file, and it can be made again."""
    plain, arrays = pack(tree)
    with replacing(location, durable=False) as file:
        np.savez(file, *arrays, allow_pickle=False, tree=np.frombuffer(json.dumps(plain).encode(), np.uint8))


def read_tree(location: str) -> Any:
    """None if the file is absent or damaged."""
    files, path = filesystem(location)
    try:
        with np.load(io.BytesIO(files.cat_file(path)), allow_pickle=False) as stored:
            arrays = [stored[f"arr_{place}"] for place in range(len(stored.files) - 1)]
            return unpack(json.loads(stored["tree"].tobytes()), arrays)
    except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError, KeyError):
        return None
