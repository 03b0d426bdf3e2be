"""Artifacts, sent from a thread of their own so that a slow or dead server never holds up the work."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any
from uuid import UUID

from prefect import get_client, runtime
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate

from blr_dask.execution.progress import Progress, Watcher
from blr_dask.orchestration import markdown
from blr_dask.report.layout import Section
from blr_dask.storage.packing import digest

log = logging.getLogger("blr_dask")

_ROUND_SECONDS = 1.0
_CLOSING_SECONDS = 15.0


def mark_of(model: str | None) -> dict[str, str]:
    """The metadata that tells which model an artifact is about."""
    return {"model": digest(model)} if model else {}


class ArtifactSender:
    """The artifacts of one run of the job `name`, whose model lies at `model`.

    Each belongs to the task or flow that first posts its key. Posting the key again replaces its content.
    """

    def __init__(self, name: str, model: str | None) -> None:
        self._name = name
        self._mark = mark_of(model)
        self._waiting: dict[str, ArtifactCreate] = {}
        self._owners: dict[str, dict[str, Any]] = {}
        self._sent: dict[str, UUID] = {}
        self._closed = threading.Event()
        self._thread = threading.Thread(target=copy_context().run, args=[self._send_rounds], daemon=True)
        self._thread.start()

    def _poster(self, key: str, kind: str) -> Callable[[str, Any], None]:
        key = f"{self._name}-{key}"
        running = {"flow_run_id": runtime.flow_run.id, "task_run_id": runtime.task_run.id}
        owners = self._owners.setdefault(key, running)
        artifact = partial(ArtifactCreate, key=key, type=kind, metadata_=self._mark, **owners)

        def post(description: str, data: Any) -> None:
            self._waiting[key] = artifact(description=description, data=data)

        return post

    def page(self, key: str, description: str, sections: Sequence[Section]) -> None:
        """Post a page of markdown."""
        self._poster(key, "markdown")(description, markdown.rendered(sections))

    def link(self, key: str, description: str, url: str) -> None:
        """Post a link."""
        self._poster(key, "markdown")(description, f"[{url}]({url})")

    def progress(self, key: str) -> Watcher:
        """A watcher that shows the pass in hand on one bar."""
        post = self._poster(f"{key}-progress", "progress")

        def watch(state: Progress) -> None:
            reused = f", {state.reused:,} reused" if state.reused else ""
            caption = (
                f"{markdown.text(state.label)}: {state.rows:,} of {state.total:,} rows{reused}, {state.speed}"
            )
            post(caption, 100 * state.rows / max(state.total, 1))

        return watch

    def _send(self, key: str, artifact: ArtifactCreate) -> None:
        with get_client(sync_client=True) as client:
            if key in self._sent:
                change = ArtifactUpdate(data=artifact.data, description=artifact.description)
                client.update_artifact(self._sent[key], change)
            else:
                self._sent[key] = client.create_artifact(artifact).id

    def _send_rounds(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closed.wait(_ROUND_SECONDS)
            for key in list(self._waiting):
                artifact = self._waiting.pop(key)
                try:
                    self._send(key, artifact)
                except Exception:
                    log.debug("Could not send the artifact %s.", key, exc_info=True)
                    # Last in the next round, so that it blocks no other.
                    self._waiting.setdefault(key, artifact)
                    if self._closed.is_set():
                        return
                    break

    def close(self) -> None:
        """Send what is waiting, within a few seconds."""
        self._closed.set()
        self._thread.join(_CLOSING_SECONDS)
