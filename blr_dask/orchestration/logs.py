"""Our messages and warnings in the Prefect run's log."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from prefect.context import FlowRunContext, TaskRunContext
from prefect.logging.handlers import APILogHandler

from blr_dask.errors import BlrError, BlrWarning
from blr_dask.locations import redact

log = logging.getLogger("blr_dask")


def _in_a_run(record: logging.LogRecord) -> bool:
    return bool(TaskRunContext.get() or FlowRunContext.get())


def _plain(record: logging.LogRecord) -> bool:
    """A BlrError's message is the whole story, and its traceback only buries it."""
    if record.exc_info and isinstance(error := record.exc_info[1], BlrError):
        record.msg, record.args, record.exc_info = str(error), (), None
    return True


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


@contextmanager
def forwarded() -> Iterator[None]:
    """Whatever showed the messages and warnings before still shows them."""
    handler, show = APILogHandler(), warnings.showwarning
    handler.addFilter(_in_a_run)
    handler.setFormatter(_Redacting())

    def show_and_log(message: Warning | str, category: type[Warning], *where: Any, **keys: Any) -> None:
        if issubclass(category, BlrWarning):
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
