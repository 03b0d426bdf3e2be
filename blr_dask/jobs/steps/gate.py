"""The gate: the limits that a model must meet before it is published or used."""

from collections.abc import Iterator
from math import sqrt

from blr_dask.errors import BlrError
from blr_dask.jobs import Gate, Job
from blr_dask.model import Model, fitted_of
from blr_dask.prediction.range_gate import RangeGate
from blr_dask.report.text import Figures

FEWEST_ROWS = 30


def _shown(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _coverage_error(figures: Figures, level: float) -> float:
    return 1.0 if figures["coverage"] is None else abs(figures["coverage"] - level)


def _above(name: str, value: float | None, limit: float | None) -> Iterator[str]:
    """The failure of a figure that is above its limit, or undefined."""
    if limit is not None and (value is None or value > limit):
        yield f"{name} is {_shown(value)}, above the limit of {limit:,.15g}"


def _mostly_unscored(evaluation: Figures, scored: int, rows: str) -> Iterator[str]:
    dropped = evaluation["rows_dropped"]
    unpredicted = evaluation["rows_unpredicted"]
    if dropped + unpredicted > scored:
        yield (
            f"only {scored:,} of the {rows} could be scored ({dropped:,} lack a value, and {unpredicted:,} "
            "have no prediction)"
        )


def _worst_segment(figures: Figures, level: float, limit: float) -> Iterator[str]:
    """The failure of the segment that misses most, of those that miss by more than two standard errors."""
    segments = {
        f"{column} = {label}": each
        for column, segments in figures["by"].items()
        for label, each in segments.items()
        if each["rows"] >= FEWEST_ROWS
    }
    if not segments:
        yield f"no segment has the {FEWEST_ROWS} rows that are needed to judge its coverage"
    misses = {
        name: miss
        for name, each in segments.items()
        if (miss := _coverage_error(each, level)) > max(limit, 2 * sqrt(level * (1 - level) / each["rows"]))
    }
    if misses:
        worst = max(misses, key=misses.__getitem__)
        yield f"coverage where {worst} is {_shown(segments[worst]['coverage'])}, not within {limit:g} of {level:g}"


def _target_failures(gate: Gate, evaluation: Figures, figures: Figures) -> Iterator[str]:
    level = evaluation["interval"]
    rows = figures["rows"]
    if unscored := list(_mostly_unscored(evaluation, rows, "evaluation rows")):
        yield from unscored
    elif rows < FEWEST_ROWS:
        yield f"only {rows} rows could be evaluated, and the gate needs {FEWEST_ROWS}"
    yield from _above("RMSE", figures["rmse"], gate.max_rmse)
    yield from _above("NLPD", figures["nlpd"], gate.max_nlpd)
    if (limit := gate.coverage_within) and _coverage_error(figures, level) > limit:
        yield f"coverage is {_shown(figures['coverage'])}, not within {limit:g} of {level:g}"
    if limit := gate.segment_coverage_within:
        yield from _worst_segment(figures, level, limit)


def evaluation_failures(gate: Gate, evaluation: Figures) -> list[str]:
    """A clause for each limit that an evaluation breaks."""
    if evaluation["on"] == "training rows":
        raise BlrError(
            "A gate needs held-out rows, but `evaluate.source` has files that were fitted. Leave them out."
        )
    return [
        f"for {target}, {failure}"
        for target, figures in evaluation["targets"].items()
        for failure in _target_failures(gate, evaluation, figures)
    ]


def forward_failures(gate: Gate, forward: Figures) -> list[str]:
    """A clause for each limit that the outgoing model's evaluation on the new rows breaks."""
    if gate.max_forward_rmse is None:
        return []
    return [
        f"for {target}, {failure}"
        for target, figures in forward["targets"].items()
        for failure in (
            *_mostly_unscored(forward, figures["rows"], "new rows"),
            *_above("the forward RMSE, on the new rows,", figures["rmse"], gate.max_forward_rmse),
        )
    ]


def correction_failures(gate: Gate, corrected: Figures) -> list[str]:
    """The same for the corrected rows. Blanking a few bad values is a correction too, and does not fail."""
    if gate.max_forward_rmse is None:
        return []
    failures = []
    for target, figures in corrected["targets"].items():
        found: list[str] = []
        if corrected["rows_dropped"] + corrected["rows_unpredicted"] >= FEWEST_ROWS:
            found += _mostly_unscored(corrected, figures["rows"], "corrected rows")
        if figures["rows"]:
            found += _above(
                "the forward RMSE, on the corrected rows,", figures["rmse"], gate.max_forward_rmse
            )
        failures += [f"for {target}, {failure}" for failure in found]
    return failures


def range_gate(job: Job, model: Model) -> RangeGate:
    """The check of `max_outside`, which applies with or without a `gate` key."""
    clocks = [job.backtest.by] if job.backtest else []
    return RangeGate.of(fitted_of(model), (job.gate or Gate()).max_outside, clocks)
