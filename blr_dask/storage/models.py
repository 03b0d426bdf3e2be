"""A model's folder: immutable versions, and one small pointer that says which is current."""

import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import xarray as xr

from blr_dask.checksums import DamagedError
from blr_dask.errors import BlrError, listing, suggestion
from blr_dask.locations import redact
from blr_dask.storage import files
from blr_dask.storage.cache import StatisticsCache, read_tree, write_tree
from blr_dask.storage.claims import Claims
from blr_dask.storage.history import History
from blr_dask.storage.locks import locked
from blr_dask.storage.records import read_record, write_record
from blr_dask.storage.versions import StoredVersion, as_dataset, members_of

KEPT_VERSIONS = 10
_POINTER = "current.json"
_LOCK = ".lock"
_OURS = {
    *("versions", "saved", "rows", "evaluations", "history"),
    *("report.html", "report.json", "catalog.json", "backtest.json", "run.json"),
}
_VERSION = re.compile(r"[0-9]{4,}-[0-9]{8}T[0-9]{6}Z-[0-9a-f]{4}")


class LostPointerError(BlrError):
    """Nothing says which version is current. `rollback` to a named version mends that."""


def _number(version: str) -> int:
    return int(version.partition("-")[0])


def _is_pointer(record: dict[str, Any]) -> bool:
    history = record.get("history")
    if not isinstance(history, list) or record.get("version") not in history:
        return False
    return all(_VERSION.fullmatch(str(each)) for each in history)


def _after_rollback(withdrawn: set[str], published: Iterable[str], version: str) -> set[str]:
    """The withdrawn versions once `version` is current: all later ones are, and it is not."""
    later = {each for each in published if _number(each) > _number(version)}
    return (withdrawn | later) - {version}


class ModelStore:
    """The folder of a model. A version is removed only if it was claimed: before it was written, or as it expired."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._claims = Claims(f"{location}/.claims.json", f"{location}/versions")
        self._check_lock: Callable[[], None] | None = None

    def __str__(self) -> str:
        return redact(self.location)

    def _version(self, name: str) -> StoredVersion:
        return StoredVersion(f"{self.location}/versions/{name}")

    def _stored_versions(self) -> list[str]:
        """Those in the folder, whatever the pointer says, but for the remains of a killed run."""
        names = files.entries(f"{self.location}/versions")
        claimed = self._claims.read()
        names = [name for name in names if _VERSION.fullmatch(name) and name not in claimed]
        return sorted((name for name in names if self._version(name).exists()), key=_number)

    def _read_pointer(self) -> dict[str, Any] | None:
        location = f"{self.location}/{_POINTER}"
        pointer = read_record(location)
        if pointer is not None and not _is_pointer(pointer):
            raise DamagedError(location, "is not a model's pointer")
        return pointer

    def _pointer(self) -> dict[str, Any]:
        try:
            if pointer := self._read_pointer():
                return pointer
            if not (versions := self._stored_versions()):
                return {"version": None, "history": []}
            if pointer := self._read_pointer():  # a first fit has been published meanwhile
                return pointer
            fault = f"{self}/{_POINTER} is missing"
        except DamagedError as error:
            fault = error.fault
            versions = self._stored_versions()
        if not versions:
            raise BlrError(f"{fault}, and there are no versions beside it. Use another folder.")
        raise LostPointerError(
            f"{fault}, so no version is current. All are kept: {listing(versions, most=KEPT_VERSIONS)}. "
            f"Restore that file, or choose one: `blr rollback {self} --to {_number(versions[-1])}` takes the newest."
        )

    def current(self) -> str | None:
        """The current version, or None before the first."""
        return self._pointer()["version"]

    def history(self) -> list[str]:
        """The versions that are kept, oldest first."""
        return self._pointer()["history"]

    def withdrawn(self) -> set[str]:
        """The versions that a rollback took out of use and none has restored, whether or not they are still kept."""
        try:
            pointer = self._pointer()
        except LostPointerError:
            return self._withdrawn_by_history()
        if "withdrawn" in pointer:
            return set(pointer["withdrawn"])
        withdrawn = self._withdrawn_by_history()
        return (
            _after_rollback(withdrawn, pointer["history"], pointer["version"])
            if pointer["version"]
            else withdrawn
        )

    def _withdrawn_by_history(self) -> set[str]:
        """The same, by replaying the record of each run, for when the pointer does not say."""
        published: set[str] = set()
        withdrawn: set[str] = set()
        for row in History(self.location).rows():
            if version := row["version"]:
                published.add(version)
                withdrawn = _after_rollback(withdrawn, published, version)
        return withdrawn

    def required(self) -> str:
        """The current version, which there must be."""
        if version := self.current():
            return version
        raise BlrError(f"There is no model at {self}. Check the path, or run `blr fit` first.")

    def exists(self) -> bool:
        """Whether the folder is a model's: we have published there, or begun to."""
        names = files.entries(self.location)
        if _POINTER in names or ("versions" in names and self._stored_versions()):
            return True
        return _LOCK in names and all(name in _OURS or name.startswith(".") for name in names)

    def refuse_absent(self) -> None:
        """Refuse a folder that is not a model's. One whose pointer is lost passes."""
        if not self.exists():
            self.required()

    def refuse_other_files(self) -> None:
        """Refuse a folder that is neither empty nor a model's."""
        names = [name for name in files.entries(self.location) if not name.startswith(".")]
        if names and not self.exists():
            raise BlrError(
                f"{self} holds {listing(names)}, and is no model folder. Give `model` a folder of its own."
            )

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the folder's lock, unless this store holds it already."""
        if self._check_lock:
            yield
            return
        self.refuse_other_files()
        with locked(f"{self.location}/{_LOCK}", self.location) as self._check_lock:
            try:
                yield
            finally:
                self._check_lock = None

    def check_lock(self) -> None:
        """Refuse to go on if the lock has been lost."""
        assert self._check_lock, "only while writing"
        self._check_lock()

    def saved(self, generation: str) -> StatisticsCache:
        """The cache of each partition's results."""
        return StatisticsCache(f"{self.location}/saved", generation)

    def publish(self, public: xr.Dataset, tree: Any) -> str:
        """Write a version and make it current. `public` is for people, and `tree` is what `read` returns."""
        dataset = as_dataset(public, tree)
        self.check_lock()
        history = self.history()
        withdrawn = self.withdrawn()
        self._settle(history)
        number = max(map(_number, [*history, *withdrawn, *self._stored_versions()]), default=0) + 1
        version = f"{number:04d}-{files.stamp()}-{uuid.uuid4().hex[:4]}"
        self._claims.add({version: members_of(dataset)})
        self._version(version).write(dataset)
        history = [*history, version]
        self.check_lock()
        if expired := history[:-KEPT_VERSIONS]:
            self._claims.add({name: self._version(name).members() for name in expired})
        self._point(version, history[-KEPT_VERSIONS:], withdrawn)
        return version

    def _point(self, version: str, history: list[str], withdrawn: set[str]) -> None:
        self.check_lock()
        pointer = {"version": version, "history": history, "withdrawn": sorted(withdrawn)}
        write_record(f"{self.location}/{_POINTER}", pointer)
        self._settle(history)

    def _settle(self, history: list[str]) -> None:
        for name in self._claims.read().keys() - set(history):
            files.remove(self._evaluation(name))
        self._claims.settle(history)

    def rollback(self, to: str | None = None) -> str:
        """Make `to` (a version's name or number) current, or else the last earlier version that was not withdrawn.

        Every later version is then withdrawn. With `to`, a lost or damaged pointer is written anew.
        """
        self.refuse_absent()
        with self.writing():
            try:
                current = self.required()
                history = self.history()
            except LostPointerError:
                if to is None:
                    raise
                history = self._stored_versions()
            withdrawn = self.withdrawn()
            if to is not None:
                version = self._named(to, sorted({*history, *self._stored_versions()}, key=_number))
            else:
                version = self._before(current, history, withdrawn)
            self.read(version)
            history = sorted({*history, version}, key=_number)
            self._point(version, history, _after_rollback(withdrawn, history, version))
        return version

    def _before(self, current: str, history: list[str], withdrawn: set[str]) -> str:
        earlier = history[: history.index(current)]
        if sound := [each for each in earlier if each not in withdrawn]:
            return sound[-1]
        remedy = (
            f" Those that were withdrawn can be named with `--to`: {listing(earlier)}." if earlier else ""
        )
        raise BlrError(f"{self} has no version before {current} to go back to, so it stays current.{remedy}")

    def _named(self, text: str, versions: list[str]) -> str:
        for version in reversed(versions):
            if text in (version, version.partition("-")[0], str(_number(version))):
                return version
        raise BlrError(f"{self} keeps no version {text!r}. {suggestion(text, versions)}")

    @contextmanager
    def _reading(self, version: str) -> Iterator[StoredVersion]:
        try:
            yield self._version(version)
        except DamagedError as error:
            raise BlrError(
                f"Version {version} of {self} is damaged: {error.fault}. Restore it, use `blr rollback`, or fit "
                "again with `blr fit`."
            ) from None

    def header(self, version: str) -> Any:
        """The small part of a version's tree, which is quick to read."""
        with self._reading(version) as stored:
            return stored.header()

    def read(self, version: str) -> dict[str, Any]:
        """The tree that was published, in the present format."""
        with self._reading(version) as stored:
            return stored.read()

    def _evaluation(self, version: str) -> str:
        return f"{self.location}/evaluations/{version}.npz"

    def write_evaluation(self, version: str, tree: Any) -> None:
        """Keep a version's evaluation for as long as the version."""
        write_tree(self._evaluation(version), tree)

    def read_evaluation(self, version: str) -> Any:
        """What was kept, or None."""
        return read_tree(self._evaluation(version))
