"""Where an output is built, and how it takes the place of the last one."""

import ctypes
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from blr_dask.checksums import DamagedError
from blr_dask.errors import BlrError
from blr_dask.sources.storage import concurrently
from blr_dask.storage import files
from blr_dask.storage.claims import Claims, is_ours
from blr_dask.storage.outputs.base import PROGRESS
from blr_dask.storage.outputs.stale_readers import TOMBSTONE
from blr_dask.storage.records import read_record, write_record

Members = Callable[[str], list[str]]  # the names that the output at a location records as ours
POINTER = "current.json"
LOCK = ".lock"
CLAIMS = ".claims.json"
ROW_HASHES = ".rows"
RETIRED_STORES = 10
_CHUNK = re.compile(r"[^/]+/c(/[0-9]+)*")
_STORE = re.compile(r"run-([0-9]{4,})-\w+\.(zarr|parquet)")


def _resumable(claims: Claims, name: str) -> list[str]:
    """The folder's name, if a killed run left work there that can be resumed."""
    return [name] if files.entries(f"{claims.parent}/{name}/{PROGRESS}") else []


class DiskStaging:
    """Builds beside the output, and swaps the two folders."""

    def __init__(self, output: str, members: Members) -> None:
        self.output = output
        self.path = Path(output).resolve()
        self.members = members
        self.prefix = f".{self.path.name}"
        self.lock = str(self.path.with_name(f"{self.prefix}{LOCK}"))
        self.row_hashes = str(self.path.with_name(f"{self.prefix}{ROW_HASHES}"))
        self.claims = Claims(str(self.path.with_name(f"{self.prefix}{CLAIMS}")), str(self.path.parent))

    def current(self) -> str | None:
        """Where readers find the output."""
        return self.output

    def recover(self) -> None:
        """Put back an output that a killed run had moved aside."""
        for name in self.claims.read():
            aside = self.path.with_name(name)
            if name.startswith(f"{self.prefix}.earlier-") and aside.exists() and not self.path.exists():
                aside.rename(self.path)

    def clear(self) -> None:
        """Remove what killed runs left."""
        self.claims.settle([])

    def stage(self, key: str, members: Iterable[str]) -> str:
        """The folder to build in. A run with the same `key` as a killed one finds its work there."""
        name = f"{self.prefix}.partial-{key[:12]}"
        self.claims.settle([], spared=_resumable(self.claims, name))
        self.claims.add({name: [PROGRESS, *members]})
        return str(self.path.with_name(name))

    def publish(self, location: str) -> str:
        """Make a staged folder the output, and return where readers find it."""
        building = Path(location)
        earlier = self.members(str(self.path))
        aside = building.with_name(f"{self.prefix}.earlier-{location.rpartition('-')[2]}")
        if not self.path.exists():
            building.rename(self.path)
        else:
            self.claims.add({building.name: earlier, aside.name: earlier})
            if _exchange(building, self.path):
                aside = building
            else:
                self.path.rename(aside)
                building.rename(self.path)
            self._return_others(aside, set(earlier))
        files.flush(self.path.parent)
        self.clear()
        return self.output

    def _return_others(self, aside: Path, ours: set[str]) -> None:
        """Files that are not ours left with the earlier output. They go back to the paths that they had."""
        others = [path for path in files.walk(str(aside)) if not is_ours(path, ours)]
        for path in others:
            if not (self.path / path).exists():
                (self.path / path).parent.mkdir(parents=True, exist_ok=True)
                (aside / path).rename(self.path / path)
        files.remove_empty_folders(
            str(aside), lambda path: any(each.startswith(f"{path}/") for each in others)
        )


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, and say whether that worked. Only Linux can, and not on NFS."""
    here = -100  # AT_FDCWD
    exchange = 2  # RENAME_EXCHANGE
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    return swap is not None and swap(here, bytes(first), here, bytes(second), exchange) == 0


class ObjectStaging:
    """Builds beneath the output, and moves a pointer. The store before stays, for those still reading it.

    Zarr would read the chunks of a store that is gone as fill values. So an older one is first `retired` for some
    runs, during which only tombstones are left of it.
    """

    def __init__(self, output: str, members: Members, suffix: str) -> None:
        self.output = output
        self.members = members
        self.suffix = suffix
        self.lock = f"{output}/{LOCK}"
        self.row_hashes = f"{output}/{ROW_HASHES}"
        self.claims = Claims(f"{output}/{CLAIMS}", output)

    def _pointer(self) -> dict[str, Any]:
        location = f"{self.output}/{POINTER}"
        try:
            pointer = {"store": None, "previous": None, "retired": [], **(read_record(location) or {})}
            if not all(name is None or _STORE.fullmatch(str(name)) for name in _in_use(pointer)):
                raise DamagedError(location, "names no store of ours")
        except DamagedError as error:
            raise BlrError(
                f"{error.fault}. Restore it, or delete it to start a new store. The existing stores will not "
                "be deleted."
            ) from None
        return pointer

    def current(self) -> str | None:
        """Where readers find the output, if there is one."""
        name = self._pointer()["store"]
        return name and f"{self.output}/{name}"

    def recover(self) -> None:
        """Nothing is ever moved, so there is nothing to put back."""

    def clear(self) -> None:
        """Remove what killed runs left."""
        pointer = self._pointer()
        self.claims.settle(_in_use(pointer), spared=pointer["retired"])

    def stage(self, key: str, members: Iterable[str]) -> str:
        """The folder to build in. A run with the same `key` as a killed one finds its work there."""
        pointer = self._pointer()
        others = {*files.entries(self.output)} - self.claims.read().keys() | {*filter(None, _in_use(pointer))}
        number = max((int(found[1]) for found in map(_STORE.fullmatch, others) if found), default=0) + 1
        name = f"run-{number:04d}-{key[:12]}{self.suffix}"
        self.claims.settle(_in_use(pointer), spared=[*pointer["retired"], *_resumable(self.claims, name)])
        self.claims.add({name: [PROGRESS, *members]})
        return f"{self.output}/{name}"

    def publish(self, location: str) -> str:
        """Make a staged folder the output, and return where readers find it."""
        name = location.rpartition("/")[2]
        before = self._pointer()
        expired = before["previous"]
        members = self.members(f"{self.output}/{expired}") if expired else []
        retired = [expired] if members and self.suffix == ".zarr" else []
        if expired:
            self.claims.add({expired: members})
        pointer = {
            "number": int(name.split("-")[1]),
            "store": name,
            "previous": before["store"],
            "retired": [*before["retired"], *retired][-RETIRED_STORES:],
        }
        write_record(f"{self.output}/{POINTER}", pointer)
        if retired:
            _leave_tombstones(f"{self.output}/{expired}", members)
        self.clear()
        return location


def _in_use(pointer: dict[str, Any]) -> list[str | None]:
    return [pointer["store"], pointer["previous"]]


def _leave_tombstones(location: str, members: list[str]) -> None:
    """Remove a Zarr store's metadata, and overwrite its chunks."""
    ours = [path for path in files.walk(location) if is_ours(path, members)]
    files.remove_within(location, (path for path in ours if not _CHUNK.fullmatch(path)))
    chunks = [f"{location}/{path}" for path in ours if _CHUNK.fullmatch(path)]
    list(concurrently(location, lambda chunk: files.write(chunk, TOMBSTONE), chunks))
