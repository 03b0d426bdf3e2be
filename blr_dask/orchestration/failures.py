"""What a failed run says of itself in the list of runs."""

from typing import Any

from prefect import get_client
from prefect.states import Failed

from blr_dask.errors import BlrError, GateError
from blr_dask.locations import redact
from blr_dask.storage.locks import BusyError
from blr_dask.storage.models import ModelStore

_NAMES = {GateError: "GateFailed", BusyError: "Locked", BlrError: "BadJob"}


def standing(store: ModelStore | None, published: str | None = None) -> str:
    """A sentence that names the current version. `published` is the one that this run made, if any."""
    if store is None:
        return "No model was changed."
    try:
        version = store.current()
    except Exception:  # each driver has its own errors, and none may hide the run's
        return "The current version cannot be read."
    if version is None:
        return "There is no current version."
    if version == published:
        return f"Version {version}, which this run published, is current."
    return f"Version {version} stays current."


def cause_of(error: BaseException) -> str:
    """The error in one sentence or a few, free of credentials."""
    text = str(error) if isinstance(error, BlrError) else f"{type(error).__name__}: {error}"
    return redact(text if text.endswith((".", "?")) else f"{text}.")


def name_the_failure(flow: Any, flow_run: Any, state: Any) -> None:
    """A flow's hook that restates its failure, under a name for its kind and with the session's note.

    The run passes through Prefect's own Failed first, since automations listen for a state by its name.
    """
    error = state.result(raise_on_failure=False)
    if not isinstance(error, Exception):
        return
    name = next((name for kind, name in _NAMES.items() if isinstance(error, kind)), "Failed")
    message = " ".join([cause_of(error), *getattr(error, "__notes__", ())[-1:]])
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(flow_run.id, Failed(name=name, message=message), force=True)
