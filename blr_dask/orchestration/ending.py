"""A run's result, and how its flow ended, which `blr run` needs when Prefect fails to record that."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID


@dataclass(frozen=True)
class RunResult:
    """What a flow returns.

    `fit` and `evaluation` are what the commands print with `--json`; the others are locations.
    """

    fit: dict[str, Any]
    evaluation: dict[str, Any] | None = None
    predictions: str | None = None
    report: str | None = None
    totals: str | None = None


@dataclass
class Ending:
    """A flow's result or error, and the runs whose records the server should come to hold."""

    result: RunResult | None = None
    error: Exception | None = None
    flow_run: UUID | None = None
    task_runs: set[UUID] = field(default_factory=set)


_ending: ContextVar[Ending | None] = ContextVar("ending", default=None)


@contextmanager
def observing() -> Iterator[Ending]:
    """The ending of the flow that is called within this."""
    token = _ending.set(observed := Ending())
    try:
        yield observed
    finally:
        _ending.reset(token)


def ending() -> Ending:
    """The ending that is being observed, or else one that nobody reads."""
    return _ending.get() or Ending()
