"""A model's folder: immutable versions, and one small pointer that says which is current."""

import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xarray as xr
import zarr

from blr_dask.errors import BlrError, listing, suggestion
from blr_dask.locations import redact
from blr_dask.store import files
from blr_dask.store.cache import StatisticsCache
from blr_dask.store.locks import locked
from blr_dask.store.packing import pack, unpack

FORMAT = 1
KEPT_VERSIONS = 10
_POINTER = "current.json"
_OURS = {_POINTER, "versions", "saved", "evaluations", "report.html"}


class ModelStore:
    """A version counts only once the pointer's history lists it; any other is a killed run's remains."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._check_lock: Callable[[], None] | None = None

    def __str__(self) -> str:
        return redact(self.location)

    def _pointer(self) -> dict[str, Any]:
        try:
            pointer = files.read_json(f"{self.location}/{_POINTER}") or {"version": None, "history": []}
            return {"version": pointer["version"], "history": list(pointer["history"])}
        except (ValueError, KeyError, TypeError):
            raise BlrError(
                f"{self}/{_POINTER} is not a model's pointer. Restore it, or use another folder."
            ) from None

    def current(self) -> str | None:
        return self._pointer()["version"]

    def history(self) -> list[str]:
        """The versions that are kept, oldest first."""
        return self._pointer()["history"]

    def required(self) -> str:
        if version := self.current():
            return version
        raise BlrError(f"There is no model at {self}. Check the path, or run `blr fit` first.")

    def refuse_other_files(self) -> None:
        names = [name for name in files.entries(self.location) if not name.startswith(".")]
        ours = ".lock" in files.entries(self.location) or _POINTER in names
        if names and not (ours and (_POINTER in names or set(names) <= _OURS)):
            raise BlrError(
                f"{self} holds {listing(names)}, and is no model. Give `model` a folder of its own."
            )

    @contextmanager
    def writing(self) -> Iterator[None]:
        self.refuse_other_files()
        with locked(f"{self.location}/.lock", self.location) as self._check_lock:
            try:
                yield
            finally:
                self._check_lock = None

    def saved(self, generation: str) -> StatisticsCache:
        return StatisticsCache(f"{self.location}/saved", generation)

    def publish(self, public: xr.Dataset, tree: Any) -> str:
        """Write a version and make it current. `public` is for people, and `tree` is what `read` returns."""
        plain, arrays = pack(tree)
        dataset = public.assign_attrs(blr_dask_format=FORMAT, model=plain).assign(
            {f"array_{n}": ([f"array_{n}_{axis}" for axis in range(a.ndim)], a) for n, a in enumerate(arrays)}
        )
        history = self.history()
        number = int(history[-1].partition("-")[0]) + 1 if history else 1
        version = f"{number:04d}-{files.stamp()}-{uuid.uuid4().hex[:4]}"
        place = f"{self.location}/versions/{version}"
        encoding = {name: {"compressors": files.FAST_CODEC, "_FillValue": None} for name in dataset.data_vars}
        self._forget_unlisted(history)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # on consolidation in format 3
            dataset.to_zarr(place, mode="w-", zarr_format=3, encoding=encoding, write_empty_chunks=True)
        files.flush_tree(place)
        history = [*history, version][-KEPT_VERSIONS:]
        self._point(version, history)
        self._forget_unlisted(history)
        return version

    def _point(self, version: str, history: list[str]) -> None:
        assert self._check_lock, "only while writing"
        self._check_lock()
        files.write_json(f"{self.location}/{_POINTER}", {"version": version, "history": history})

    def _forget_unlisted(self, history: list[str]) -> None:
        for folder in ("versions", "evaluations"):
            for name in files.entries(f"{self.location}/{folder}"):
                if name.removesuffix(".npz") not in history:
                    files.remove(f"{self.location}/{folder}/{name}")

    def rollback(self, to: str | None = None) -> str:
        """Make `to` (a version's name or number) current, or else the version before the current one."""
        self.required()
        with self.writing():
            history = self.history()
            if to is None:
                if not (place := history.index(self.required())):
                    raise BlrError(f"{self} has no version before {history[0]}, so it stays current.")
                version = history[place - 1]
            elif not (
                version := next(
                    (v for v in history if to in (v, v[: v.index("-")], v[: v.index("-")].lstrip("0"))), ""
                )
            ):
                raise BlrError(f"{self} keeps no version {to!r}. {suggestion(to, history)}")
            self.read(version)
            self._point(version, history)
        return version

    @contextmanager
    def _opened(self, version: str) -> Iterator[zarr.Group]:
        try:
            group = zarr.open_group(f"{self.location}/versions/{version}", mode="r")
            if (found := group.attrs["blr_dask_format"]) != FORMAT:
                raise BlrError(
                    f"{self} has format {found}, and this release reads {FORMAT}. Upgrade blr-dask."
                )
            yield group
        except (FileNotFoundError, KeyError, ValueError, RuntimeError) as error:
            raise BlrError(
                redact(f"Version {version} of {self} is damaged ({error}). Use `blr rollback`, or fit again.")
            ) from None

    def header(self, version: str) -> Any:
        """The part of the tree that holds no arrays, and is quick to read."""
        with self._opened(version) as group:
            attributes: Any = group.attrs
            return unpack(attributes["model"]["header"], [])

    def read(self, version: str) -> Any:
        with self._opened(version) as group:
            stored = {name: array for name, array in group.arrays() if name.startswith("array_")}
            for name, array in stored.items():
                if array.nchunks_initialized < array.nchunks:  # it would read as zeros
                    raise ValueError(f"{name} lacks a chunk")
            arrays: list[Any] = [stored[f"array_{n}"][...] for n in range(len(stored))]
            return unpack(group.attrs["model"], [np.asarray(each) for each in arrays])

    def write_evaluation(self, version: str, tree: Any) -> None:
        files.write_tree(f"{self.location}/evaluations/{version}.npz", tree)

    def read_evaluation(self, version: str) -> Any:
        return files.read_tree(f"{self.location}/evaluations/{version}.npz")
