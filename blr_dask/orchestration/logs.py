"""Our messages and warnings in the Prefect run's log."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from typing import Any

from prefect import get_run_logger
from prefect.context import FlowRunContext, TaskRunContext
from prefect.exceptions import MissingContextError
from prefect.logging.handlers import APILogHandler

from blr_dask.errors import BlrError, BlrWarning
from blr_dask.execution.progress import Watcher, telling_ends
from blr_dask.locations import redact

log = logging.getLogger("blr_dask")


def _in_a_run(record: logging.LogRecord) -> bool:
    return bool(TaskRunContext.get() or FlowRunContext.get())


def _plain(record: logging.LogRecord) -> bool:
    """Strip the traceback from a BlrError, whose message is the whole story."""
    if record.exc_info and isinstance(error := record.exc_info[1], BlrError):
        record.msg = str(error)
        record.args = ()
        record.exc_info = None
    return True


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def record(message: str) -> None:
    """Put a line in the run's log alone, for what the terminal shows as a table or a bar."""
    with suppress(MissingContextError):
        get_run_logger().info(redact(message))


def passes() -> Watcher:
    """A watcher that logs each pass as it ends, from whichever thread hears of that."""
    context = copy_context()
    return telling_ends(lambda line: context.copy().run(record, line))


@contextmanager
def forwarded() -> Iterator[None]:
    """Send our messages and warnings to the run's log too."""
    handler = APILogHandler()
    show = warnings.showwarning
    logged: set[str] = set()
    handler.addFilter(_in_a_run)
    handler.setFormatter(_Redacting())

    def show_and_log(message: Warning | str, category: type[Warning], *where: Any, **keys: Any) -> None:
        if issubclass(category, BlrWarning) and str(message) not in logged:
            logged.add(str(message))
            handler.handle(log.makeRecord(log.name, logging.WARNING, "", 0, str(message), (), None))
        show(message, category, *where, **keys)

    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_plain)  # for good: Prefect logs a failure after the flow's body
    with ExitStack() as stack:
        if not log.isEnabledFor(logging.INFO):
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.INFO)
        if not any(isinstance(each, APILogHandler) for each in log.handlers):
            log.addHandler(handler)
            stack.callback(log.removeHandler, handler)
        stack.callback(setattr, warnings, "showwarning", show)
        warnings.showwarning = show_and_log
        yield
