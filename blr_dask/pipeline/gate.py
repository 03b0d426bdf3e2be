"""The check that a candidate must pass before it becomes current."""

from collections.abc import Iterator, Mapping
from math import sqrt
from typing import Any

from blr_dask.errors import BlrError, GateError
from blr_dask.job import Gate

_FEWEST_ROWS = 30


def _failures(gate: Gate, figures: Mapping[str, Any], level: float) -> Iterator[str]:
    """An undefined figure fails."""
    for name, limit in (("rmse", gate.max_rmse), ("nlpd", gate.max_nlpd)):
        if limit is not None and (figures[name] is None or figures[name] > limit):
            yield f"{name.upper()} is {_shown(figures[name])}, above the limit of {limit:g}"
    if (limit := gate.coverage_within) and _miss(figures, level) > limit:
        yield f"coverage is {_shown(figures['coverage'])}, not within {limit:g} of {level:g}"
    if limit := gate.segment_coverage_within:
        # A miss that chance explains (two standard errors), or a segment too small to judge, does not count.
        misses = [
            (_miss(each, level), f"{column} = {label}", each)
            for column, segments in figures["by"].items()
            for label, each in segments.items()
            if each["rows"] >= _FEWEST_ROWS
            and _miss(each, level) > 2 * sqrt(level * (1 - level) / each["rows"])
        ]
        if misses and (worst := max(misses, key=lambda miss: miss[0]))[0] > limit:
            yield f"coverage where {worst[1]} is {_shown(worst[2]['coverage'])}, not within {limit:g} of {level:g}"


def _miss(figures: Mapping[str, Any], level: float) -> float:
    return 1.0 if figures["coverage"] is None else abs(figures["coverage"] - level)


def _shown(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4g}"


def apply_gate(gate: Gate, evaluation: Mapping[str, Any]) -> None:
    if evaluation["on"] == "training rows":
        raise BlrError(
            "A gate needs held-out rows, but `evaluate.source` has files that were fitted. Leave them out."
        )
    failures = [
        f"for {target}, {failure}"
        for target, figures in evaluation["targets"].items()
        for failure in _failures(gate, figures, evaluation["interval"])
    ]
    if failures:
        raise GateError(
            f"The gate failed: {'; '.join(failures)}. Nothing was published; the stored model is as it was."
        )
