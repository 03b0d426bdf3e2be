"""What a run leaves behind."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class RunResult:
    """`fit` and `evaluation` are what the commands print with `--json`; the others are locations."""

    fit: dict[str, Any]
    evaluation: dict[str, Any] | None = None
    predictions: str | None = None
    report: str | None = None
    totals: str | None = None
