"""Artifacts, sent from a thread of their own so that a slow or dead server never holds up the work."""

import logging
import threading
from collections.abc import Callable, Hashable
from contextvars import copy_context
from functools import partial
from typing import Any

from prefect import artifacts

from blr_dask.engine.dask.progress import Progress, Watcher
from blr_dask.orchestration import pages

log = logging.getLogger("blr_dask")

_ROUND_SECONDS = 1.0
_CLOSING_SECONDS = 15.0


class ArtifactSender:
    """Each artifact belongs to the task or flow that is running when it is posted."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._waiting: dict[Hashable, Callable[[], Any]] = {}
        self._closed = threading.Event()
        self._sender = threading.Thread(target=self._send, name="blr-artifacts", daemon=True)
        self._sender.start()

    def page(self, key: str, description: str, markdown: str) -> None:
        self._post(artifacts.create_markdown_artifact, key, description, markdown=markdown)

    def link(self, key: str, description: str, url: str) -> None:
        self._post(artifacts.create_link_artifact, key, description, link=url)

    def _post(self, create: Callable[..., Any], key: str, description: str, **content: str) -> None:
        key = f"{self._name}-{key}"
        self._waiting[key] = partial(copy_context().run, create, key=key, description=description, **content)

    def progress(self, key: str) -> Watcher:
        """One bar, which shows the pass in hand. Only the latest state is sent."""
        context, key, made = copy_context(), f"{self._name}-{key}-progress", None

        def show(state: Progress) -> None:
            nonlocal made
            percent, text = 100 * state.rows / max(state.total, 1), pages.progress(state)
            if made:
                artifacts.update_progress_artifact(made, percent, text)
            else:
                made = artifacts.create_progress_artifact(percent, key, text)

        def watch(state: Progress) -> None:
            self._waiting[key] = partial(context.run, show, state)

        return watch

    def _send(self) -> None:
        """What fails waits for the next round, in case the server comes back."""
        is_last = False
        while not is_last:
            is_last = self._closed.wait(_ROUND_SECONDS)
            for key in list(self._waiting):
                send = self._waiting.pop(key)
                try:
                    send()
                except Exception:
                    log.debug("Could not send the artifact %s.", key, exc_info=True)
                    self._waiting[key] = self._waiting.pop(key, send)  # last, so that it blocks no other
                    if self._closed.is_set():
                        return
                    break

    def close(self) -> None:
        self._closed.set()
        self._sender.join(_CLOSING_SECONDS)
