"""Results that can be made again, such as each partition's, which give resuming, updates and rolling windows."""

import io
import json
import re
import zipfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from blr_dask.locations import filesystem
from blr_dask.sources.storage import content, in_bulk
from blr_dask.storage import files
from blr_dask.storage.packing import pack, unpack

_ENTRY = re.compile(r"[0-9a-f]{32}\.npz")
_FIRST_MEMBER = b"tree.npy"
_FIRST_MEMBER_AT = 30  # a zip file names its first member at that byte


def write_tree(location: str, tree: Any) -> None:
    """Save a tree as a .npz. It is not flushed, since the zip's checksums expose a torn file."""
    plain, arrays = pack(tree)
    texts = {"tree": json.dumps(plain), "name": location.rpartition("/")[2]}
    members: dict[str, Any] = {key: np.frombuffer(text.encode(), np.uint8) for key, text in texts.items()}
    is_in_the_way = (IsADirectoryError, NotADirectoryError, FileExistsError)  # and not ours to remove
    with suppress(*is_in_the_way), files.replacing(location, durable=False) as file:
        np.savez(file, *arrays, allow_pickle=False, **members)


def read_tree(location: str) -> Any:
    """A saved tree, or None if the file is absent, damaged, or was saved under another name."""
    try:
        with zipfile.ZipFile(io.BytesIO(content(location) or b"")) as archive:

            def member(name: str) -> Any:
                # NumPy stops reading where a header says, which may be short of where the checksum is verified.
                return np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)

            if not location.endswith(member("name").tobytes().decode()):
                return None
            return unpack(json.loads(member("tree").tobytes()), lambda number: member(f"arr_{number}"))
    except Exception:  # a flipped bit can ask zipfile for anything, from a password to another compression
        return None


@dataclass(frozen=True)
class StatisticsCache:
    """A folder of trees, each under a key that `digest` made.

    `generation` is part of every key: a full fit starts a new one, and its updates stay in it.
    """

    location: str
    generation: str

    def get(self, key: str) -> Any:
        """The tree saved under a key, or None."""
        return read_tree(f"{self.location}/{key}.npz")

    def put(self, key: str, tree: Any) -> None:
        """Save a tree under a key."""
        write_tree(f"{self.location}/{key}.npz", tree)

    def keys(self) -> set[str]:
        """The keys that have an entry, sound or not, from one listing."""
        return {name.removesuffix(".npz") for name in files.entries(self.location) if _ENTRY.fullmatch(name)}

    def keep_only(self, keys: Collection[str]) -> None:
        """Remove our other entries."""
        stale = sorted(set(files.entries(self.location)) - {f"{key}.npz" for key in keys})
        in_bulk(self.location, self._remove_if_ours, stale)

    def _remove_if_ours(self, name: str) -> None:
        if not _ENTRY.fullmatch(files.intended(name)):
            return
        store, path = filesystem(location := f"{self.location}/{name}")
        with suppress(OSError):  # it is gone, or is no file that we wrote
            first = store.cat_file(path, start=_FIRST_MEMBER_AT, end=_FIRST_MEMBER_AT + len(_FIRST_MEMBER))
            if first == _FIRST_MEMBER or name != files.intended(name):
                files.remove(location)
