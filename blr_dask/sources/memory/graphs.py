"""One task on top of a few chunks of Dask collections, at a cost that does not grow with the collections."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from dask.delayed import Delayed
from dask.optimization import cull


class TaskGraph:
    """The collections' tasks, listed once. Slicing a collection per range would list them every time."""

    def __init__(self, collections: Iterable[Any]) -> None:
        self._collections = list(collections)

    @cached_property
    def _tasks(self) -> dict[Any, Any]:
        tasks: dict[Any, Any] = {}
        for collection in self._collections:
            tasks.update(collection.__dask_graph__().items())
        return tasks

    def apply(self, function: Callable[[list[Any]], Any], keys: Sequence[Any]) -> Delayed:
        """`function` of the list of those keys' results."""
        tasks, _ = cull(self._tasks, list(keys))
        name = f"rows-{uuid.uuid4().hex}"
        return Delayed(name, {**tasks, name: (function, list(keys))})
