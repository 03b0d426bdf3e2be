"""The Prefect server that a command talks to: the configured one, or else its own."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import httpx
from prefect import get_client, settings
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.events.clients import PrefectEventsClient
from prefect.events.worker import EventsWorker, emit_events_to_cloud
from prefect.logging.handlers import APILogWorker, PrefectConsoleHandler

from blr_dask.errors import BlrError
from blr_dask.locations import redact
from blr_dask.orchestration.embedded import embedded
from blr_dask.orchestration.ending import Ending

log = logging.getLogger("blr_dask")

_FLUSH_SECONDS = 5
# Prefect's defaults wait over a minute for each request to a dead server. Some retries must stay, since a server
# on SQLite answers 503 when two writes collide. The user's own settings win.
_IMPATIENT: dict[Any, int] = {
    settings.PREFECT_CLIENT_MAX_RETRIES: 2,
    settings.PREFECT_API_REQUEST_TIMEOUT: 20,
}
_RECONNECTIONS = 3  # the most that Prefect tries without sleeping, for each event in its queue


def _fault() -> str | None:
    """Why the server does not answer, if it does not."""
    try:
        with settings.temporary_settings(_IMPATIENT), get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        return (str(error) or type(error).__name__).splitlines()[0].rstrip(".")
    return None


def answers() -> bool:
    """Whether a server is configured, and is up."""
    return bool(settings.get_current_settings().api.url) and _fault() is None


def _refuse_unreachable(url: str) -> None:
    if cause := _fault():
        raise BlrError(
            redact(
                f"Cannot use the Prefect server at {url} ({cause}). Start it, or correct PREFECT_API_URL, "
                "which should end in /api. To use an embedded server, unset that variable."
            )
        )


@contextmanager
def _reached(lasting: bool) -> Iterator[None]:
    current = settings.get_current_settings()
    if current.api.url:
        _refuse_unreachable(current.api.url)
        yield
        return
    log.info("Starting an embedded Prefect server. Set PREFECT_API_URL to use a running one.")
    with embedded(current.home, lasting) as url:
        ours: dict[Any, str] = {
            settings.PREFECT_API_URL: url,
            settings.PREFECT_UI_URL: url.removesuffix("/api"),
        }
        with settings.temporary_settings(ours):
            yield


@contextmanager
def _console_silenced() -> Iterator[None]:
    """Keep Prefect's log off the terminal, where the command prints its own. It still reaches the server."""
    handlers = [
        *(each for each in logging.getLogger().handlers if isinstance(each, PrefectConsoleHandler)),
        *logging.getLogger("prefect._internal").handlers,
    ]

    def nothing(record: logging.LogRecord) -> bool:
        return False

    with ExitStack() as stack:
        for handler in handlers:
            handler.addFilter(nothing)
            stack.callback(handler.removeFilter, nothing)
        stack.callback(setattr, logging, "raiseExceptions", logging.raiseExceptions)
        logging.raiseExceptions = False  # or the log's sender prints each failed request
        yield


def _flush(ending: Ending) -> None:
    """Wait for the server to store the tasks, which it does a moment after their events reach it."""
    EventsWorker.drain_all(timeout=_FLUSH_SECONDS)
    APILogWorker.drain_all(timeout=_FLUSH_SECONDS)
    if ending.flow_run is None:
        return
    ours = FlowRunFilter(id=FlowRunFilterId(any_=[ending.flow_run]))
    deadline = time.monotonic() + _FLUSH_SECONDS
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            stored = client.read_task_runs(flow_run_filter=ours)
            if ending.task_runs <= {each.id for each in stored if each.state and each.state.is_final()}:
                return
            time.sleep(0.1)


@contextmanager
def recording(ending: Ending) -> Iterator[None]:
    """A server for one run in this process, which must end promptly even if the server does not answer."""
    with ExitStack() as stack:
        stack.enter_context(_console_silenced())
        stack.enter_context(settings.temporary_settings(set_defaults=_IMPATIENT))
        stack.enter_context(_reached(lasting=False))
        if not emit_events_to_cloud():  # by default, a dead server costs minutes and floods the terminal
            url = settings.get_current_settings().api.url
            EventsWorker.set_client_override(
                PrefectEventsClient, api_url=url, reconnection_attempts=_RECONNECTIONS
            )
            stack.callback(EventsWorker.set_client_override, None)
        stack.callback(_flush, ending)
        yield


@contextmanager
def scheduling() -> Iterator[str]:
    """A server that schedules runs. Yields the address of its UI."""
    with _reached(lasting=True):
        yield redact(settings.get_current_settings().ui_url or "the Prefect UI")
