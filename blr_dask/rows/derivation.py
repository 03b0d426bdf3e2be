"""A job's expressions in order, and which of them a set of columns needs."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from blr_dask.rows.expressions import columns_of
from blr_dask.sources import Request
from blr_dask.sources.table import folded


@dataclass(frozen=True)
class Step:
    """One derived column, and the `columns` that its expression reads. The step of `where` is a filter."""

    name: str
    expression: str
    columns: tuple[str, ...]
    is_filter: bool = False

    @staticmethod
    def of(name: str, expression: str, is_filter: bool = False) -> "Step":
        return Step(name, expression, columns_of(expression), is_filter)

    @property
    def key(self) -> str:
        """Its place in the job, for messages."""
        return "where" if self.is_filter else f"derive.{self.name}"


@dataclass(frozen=True)
class Derivation:
    """Steps, each of which sees the source's columns and the steps before it, on the clock of `timezone`.

    If it `is_lenient`, a value that cannot be computed is missing, with a warning, and not an error. `stored`
    has the source's columns whose names differ from a step's only in letter case.
    """

    steps: tuple[Step, ...] = ()
    timezone: str = "UTC"
    is_lenient: bool = False
    stored: frozenset[str] = field(default=frozenset(), repr=False)

    def step_named(self, name: str, before: Step | None = None) -> Step | None:
        """The step that a name means, or None if it means a column of the source. An exact spelling wins."""
        steps = self.steps[: self.steps.index(before)] if before else self.steps
        exact = [step for step in steps if step.name == name]
        alike = [step for step in steps if folded(step.name) == folded(name) and name not in self.stored]
        return next(reversed(exact or alike), None)

    def of(self, names: Iterable[str]) -> "Derivation":
        """Only the steps that these columns need."""
        wanted = set(map(self.step_named, names))
        for step in reversed(self.steps):
            if step in wanted:
                wanted |= {self.step_named(name, step) for name in step.columns}
        return replace(self, steps=tuple(step for step in self.steps if step in wanted))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The source's columns that the steps read."""
        names = (name for step in self.steps for name in step.columns if not self.step_named(name, step))
        return tuple(dict.fromkeys(names))

    def divided(self, request: Request) -> tuple[Request, Request]:
        """The request's derived columns, and the others."""
        forms = (request.numbers, request.levels, request.raw)
        derived = Request(*(tuple(name for name in form if self.step_named(name)) for form in forms))
        others = Request(*(tuple(name for name in form if not self.step_named(name)) for form in forms))
        return derived, others
