"""Results saved per partition, which give resuming, updates and rolling windows."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from blr_dask.locations import filesystem
from blr_dask.store.files import entries, read_tree, write_tree


@dataclass(frozen=True)
class StatisticsCache:
    """`generation` is part of every key: a full fit starts a new one, and its updates stay in it."""

    location: str
    generation: str

    def get(self, key: str) -> Any:
        return read_tree(f"{self.location}/{key}.npz")

    def put(self, key: str, tree: Any) -> None:
        write_tree(f"{self.location}/{key}.npz", tree)

    def keep_only(self, keys: Collection[str]) -> None:
        files, path = filesystem(self.location)
        if stale := set(entries(self.location)) - {f"{key}.npz" for key in keys}:
            files.rm([f"{path}/{name}" for name in stale])
