"""The record, in a model's folder, of the flow run that last held its lock."""

from typing import Any

from blr_dask.storage.models import ModelStore
from blr_dask.storage.records import read_cached_record, write_record


def last_run(store: ModelStore) -> dict[str, Any]:
    """The job's `name`, and the id of its `flow_run` unless that has ended. Empty if no flow has run."""
    return read_cached_record(f"{store.location}/run.json") or {}


def note_run(store: ModelStore, name: str, flow_run: str | None) -> None:
    """Record that a flow run holds the lock or, with None, that it has ended."""
    write_record(f"{store.location}/run.json", {"name": name, "flow_run": flow_run}, durable=False)
