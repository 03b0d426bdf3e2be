"""Where a prediction store is built, and how it takes the place of the last one."""

import ctypes
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from blr_dask.errors import BlrError, listing
from blr_dask.locations import filesystem, is_url, redact
from blr_dask.sources.storage import content
from blr_dask.store import files
from blr_dask.store.locks import locked

MARK = "blr_dask_format"  # the attribute by which we know a store as ours
_POINTER = "current.json"


def _read_json(location: str) -> dict | None:
    return json.loads(content(location) or "null")


def _write_json(location: str, value: dict) -> None:
    files.write(location, json.dumps(value).encode())


def _remove(location: str) -> None:
    store, path = filesystem(location)
    if store.exists(path):
        store.rm(path, recursive=True)


def overlaps(first: str, second: str) -> bool:
    """Whether one location is, or holds, the other."""
    a, b = (
        f"{each if is_url(each) else os.path.realpath(each)}".rstrip("/") + "/" for each in (first, second)
    )
    return a.startswith(b) or b.startswith(a)


def refuse_output(output: str, inputs: Iterable[tuple[str, str]]) -> None:
    """Refuse a place whose replacement would lose anything but earlier predictions."""
    remedy = "Give `predict.output` a path of its own."
    for what, location in inputs:
        if overlaps(output, location):
            raise BlrError(f"The output {redact(output)} overlaps the {what} {redact(location)}. {remedy}")
    names = set(files.entries(output))
    if is_url(output):
        ours = {name for name in names if name in (_POINTER, ".lock") or name.startswith("run-")}
    else:
        try:
            root = _read_json(f"{output}/zarr.json") or {}
        except ValueError:
            root = {}
        ours = set()
        if MARK in root.get("attributes", {}) and "model_version" in root["attributes"]:
            ours = {"zarr.json", ".DS_Store", *root["attributes"]["written"]}
    if foreign := sorted(names - ours):
        raise BlrError(
            f"The output {redact(output)} holds {listing(foreign)}, which we did not write. {remedy}"
        )


@dataclass(frozen=True)
class Staged:
    """`building` is where to write, and `final` is where readers find the store once it is published."""

    building: str
    final: str


@contextmanager
def staged(output: str, key: str) -> Iterator[Staged]:
    """Publishes if the block succeeds. A run with the same `key` as a killed one finds its work."""
    with (_beneath if is_url(output) else _beside)(output, key) as places:
        yield places


@contextmanager
def _beside(output: str, key: str) -> Iterator[Staged]:
    path = Path(output).resolve()
    building, aside = (
        path.with_name(f".{path.name}.partial-{key[:12]}"),
        path.with_name(f".{path.name}.earlier"),
    )
    with locked(str(path.with_name(f".{path.name}.lock")), output):
        if aside.exists() and not path.exists():
            aside.rename(path)
        for name in files.entries(str(path.parent)):
            if name == aside.name or (name.startswith(f".{path.name}.partial-") and name != building.name):
                _remove(str(path.with_name(name)))
        yield Staged(str(building), output)
        files.flush_tree(str(building))
        if not path.exists():
            building.rename(path)
        elif not _exchanged(building, path):
            path.rename(aside)
            building.rename(path)
        files.flush(path.parent)
        if building.exists():  # it now holds the earlier store, which must never be taken for work to resume
            building.rename(aside)
        _remove(str(aside))


def _exchanged(first: Path, second: Path) -> bool:
    """Swap two folders in one step. Only Linux can, and not on NFS."""
    here, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    return swap is not None and swap(here, bytes(first), here, bytes(second), exchange) == 0


@contextmanager
def _beneath(output: str, key: str) -> Iterator[Staged]:
    """The store before the new one is kept too, for those who are still reading it."""
    with locked(f"{output}/.lock", output) as check:
        pointer = _read_json(f"{output}/{_POINTER}") or {"number": 0, "store": None, "previous": None}
        name = f"run-{pointer['number'] + 1:04d}-{key[:12]}.zarr"
        _keep_only(output, {name, pointer["store"], pointer["previous"]})
        yield Staged(f"{output}/{name}", f"{output}/{name}")
        check()
        _write_json(
            f"{output}/{_POINTER}",
            {"number": pointer["number"] + 1, "store": name, "previous": pointer["store"]},
        )
        _keep_only(output, {name, pointer["store"]})


def _keep_only(output: str, names: set[str]) -> None:
    for name in files.entries(output):
        if name.startswith("run-") and name not in names:
            _remove(f"{output}/{name}")
