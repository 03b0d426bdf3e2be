"""Where an output is built, and how it takes the place of the last one."""

import ctypes
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from blr_dask.errors import BlrError
from blr_dask.storage import files
from blr_dask.storage.claims import Claims, is_ours
from blr_dask.storage.predictions.base import PROGRESS
from blr_dask.storage.records import DamagedError, read_record, write_record

Members = Callable[[str], list[str]]  # the names that the output at a location records as ours
POINTER = "current.json"
LOCK = ".lock"
CLAIMS = ".claims.json"
ROW_HASHES = ".rows"
_STORE = re.compile(r"run-([0-9]{4,})-\w+\.(zarr|parquet)")


def _claim(claims: Claims, name: str, members: Iterable[str], in_use: list[str | None]) -> None:
    """Remove what killed runs left, but for work in `name` that can be resumed, and claim that folder."""
    can_resume = files.entries(f"{claims.parent}/{name}/{PROGRESS}")
    claims.settle(in_use, resumed=name if can_resume else None)
    claims.add({name: [PROGRESS, *members]})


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
        _claim(self.claims, name := f"{self.prefix}.partial-{key[:12]}", members, [])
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
    here, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    return swap is not None and swap(here, bytes(first), here, bytes(second), exchange) == 0


class ObjectStaging:
    """Builds beneath the output, and moves a pointer. The store before stays, for those still reading it."""

    def __init__(self, output: str, members: Members, suffix: str) -> None:
        self.output = output
        self.members = members
        self.suffix = suffix
        self.lock = f"{output}/{LOCK}"
        self.row_hashes = f"{output}/{ROW_HASHES}"
        self.claims = Claims(f"{output}/{CLAIMS}", output)

    def _pointer(self) -> dict[str, Any]:
        location = f"{self.output}/{POINTER}"
        none = {"number": 0, "store": None, "previous": None}
        try:
            pointer = read_record(location) or none
            if not all(
                each is None or _STORE.fullmatch(str(each))
                for each in map(pointer.get, ("store", "previous"))
            ):
                raise DamagedError(location, "names no store of ours")
        except DamagedError as error:
            raise BlrError(
                f"{error.fault}. Restore it, or delete it to start a new store; those that are there will stay."
            ) from None
        return pointer

    def _in_use(self) -> list[str | None]:
        pointer = self._pointer()
        return [pointer["store"], pointer["previous"]]

    def current(self) -> str | None:
        """Where readers find the output, if there is one."""
        name = self._pointer()["store"]
        return name and f"{self.output}/{name}"

    def recover(self) -> None:
        """Nothing is ever moved, so there is nothing to put back."""

    def clear(self) -> None:
        """Remove what killed runs left."""
        self.claims.settle(self._in_use())

    def stage(self, key: str, members: Iterable[str]) -> str:
        """The folder to build in. A run with the same `key` as a killed one finds its work there."""
        in_use = self._in_use()
        others = (set(files.entries(self.output)) - self.claims.read().keys()) | set(filter(None, in_use))
        number = max((int(found[1]) for found in map(_STORE.fullmatch, others) if found), default=0) + 1
        _claim(self.claims, name := f"run-{number:04d}-{key[:12]}{self.suffix}", members, in_use)
        return f"{self.output}/{name}"

    def publish(self, location: str) -> str:
        """Make a staged folder the output, and return where readers find it."""
        name, (current, expired) = location.rpartition("/")[2], self._in_use()
        if expired:
            self.claims.add({expired: self.members(f"{self.output}/{expired}")})
        pointer = {"number": int(name.split("-")[1]), "store": name, "previous": current}
        write_record(f"{self.output}/{POINTER}", pointer)
        self.clear()
        return location
