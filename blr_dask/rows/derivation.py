"""A job's expressions in order, and which of them a set of columns needs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from blr_dask.rows.expressions import columns_of
from blr_dask.sources import Request
from blr_dask.sources.schema import folded


@dataclass(frozen=True)
class Step:
    """One derived column. That of `where` `is_filter`, and is named for its expression."""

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

    If it `is_lenient`, a value that cannot be computed is missing, with a warning, and not an error.
    """

    steps: tuple[Step, ...] = ()
    timezone: str = "UTC"
    is_lenient: bool = False

    def of(self, names: Iterable[str]) -> "Derivation":
        """Only the steps that these columns need."""
        wanted = set(map(folded, names))
        steps = []
        for step in reversed(self.steps):
            if folded(step.name) in wanted:
                wanted = wanted - {folded(step.name)} | set(map(folded, step.columns))
                steps.append(step)
        return replace(self, steps=tuple(reversed(steps)))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The source's columns that the steps read."""
        inputs: dict[str, str] = {}
        derived = set()
        for step in self.steps:
            inputs |= {folded(name): name for name in step.columns if folded(name) not in derived}
            derived.add(folded(step.name))
        return tuple(inputs.values())

    def divided(self, request: Request) -> tuple[Request, Request]:
        """The request's derived columns, and the others."""
        ours = {folded(step.name) for step in self.steps}
        forms = (request.numbers, request.levels, request.raw)
        derived = Request(*(tuple(name for name in form if folded(name) in ours) for form in forms))
        return derived, Request(*(tuple(name for name in form if folded(name) not in ours) for form in forms))
