"""A long fit's progress, as a bar under the notebook's cell."""

import html
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from importlib import import_module

from blr_dask.execution.progress import Progress, watching

QUIET_SECONDS = 2.0
REFRESH_SECONDS = 0.5


def _is_notebook() -> bool:
    """It does not import IPython to find out. A shell in a terminal has no kernel."""
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def _shown(now: Progress | None, seconds: float) -> dict[str, str]:
    """A bar and its words, by media type. Between passes, the bar has no length."""
    if now and now.rows < now.total:
        words = f"{now.label}: {now.rows:,} of {now.total:,} rows"
        length = f' value="{now.rows / now.total:.3f}"'
    else:
        words = "Working"
        length = ""
    words += f", {seconds:,.0f} s in all"
    return {"text/html": f"<progress{length}></progress> {html.escape(words)}", "text/plain": words}


class _Bar:
    """The latest progress, which a thread of its own shows, so that no task waits for the notebook."""

    def __init__(self) -> None:
        self.ended = threading.Event()
        self._latest: Progress | None = None

    def update(self, now: Progress) -> None:
        self._latest = now

    def show_until_ended(self) -> None:
        began = time.monotonic()
        if self.ended.wait(QUIET_SECONDS):
            return
        display = import_module("IPython.display").display
        handle = display(_shown(self._latest, QUIET_SECONDS), raw=True, display_id=True)
        while not self.ended.wait(REFRESH_SECONDS):
            handle.update(_shown(self._latest, time.monotonic() - began), raw=True)
        handle.update({"text/html": "", "text/plain": ""}, raw=True)


@contextmanager
def notebook_progress() -> Iterator[None]:
    """In a notebook, show the passes within this once it has taken a while, and clear the bar at its end."""
    if not _is_notebook():
        yield
        return
    bar = _Bar()
    # The kernel tells by the context which cell an output belongs to.
    thread = threading.Thread(target=copy_context().run, args=(bar.show_until_ended,), daemon=True)
    thread.start()
    try:
        with watching(bar.update):
            yield
    finally:
        bar.ended.set()
        thread.join()
