"""Whether the intervals hold, overall and in each segment."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, bdtrc

from blr_dask.arrays.block import Floats
from blr_dask.errors import listing
from blr_dask.report.text import Figures, counted, level, percent, short

BAND = 1.959964  # deviations on each side of a 95% band
_CHANCE = 0.01  # that exact intervals are said to miss on one side
_TOLERANCE = 0.2  # of the share outside the intervals: 2 points at a level of 90%
_FEWEST_ROWS = 50
_MOST_NAMED = 4


@dataclass(frozen=True)
class CoverageVerdict:
    """A finding in words. `shortfall` is how far below its level the coverage clearly falls, at the worst."""

    sentence: str
    holds: bool = False
    shortfall: float = 0.0


def wilson(share: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """The ends of the 95% range of a share that was measured on so many rows."""
    prior = BAND**2 / rows
    middle = share + prior / 2
    reach = np.sqrt(prior * share * (1 - share) + prior**2 / 4)
    return (middle - reach) / (1 + prior), (middle + reach) / (1 + prior)


def furthest(segments: Mapping[str, Figures], interval: float, most: int) -> list[str]:
    """The segments whose coverage is the least likely by chance, in their own order."""

    def surprise(label: str) -> float:
        each = segments[label]
        return -1 if each["coverage"] is None else abs(each["coverage"] - interval) * np.sqrt(each["rows"])

    chosen = set(sorted(segments, key=surprise, reverse=True)[:most])
    return [label for label in segments if label in chosen]


def _chance_of_so_few(figures: Figures, interval: float) -> float:
    return float(bdtr(round(figures["coverage"] * figures["rows"]), figures["rows"], interval))


def _is_far(figures: Figures, interval: float) -> bool:
    return bool(abs(figures["coverage"] - interval) > _TOLERANCE * min(interval, 1 - interval))


def _is_narrow(figures: Figures, interval: float, comparisons: int = 1) -> bool:
    return _is_far(figures, interval) and _chance_of_so_few(figures, interval) < _CHANCE / comparisons


def _is_wide(figures: Figures, interval: float) -> bool:
    covered = round(figures["coverage"] * figures["rows"])
    return _is_far(figures, interval) and bool(bdtrc(covered - 1, figures["rows"], interval) < _CHANCE)


def _segment_findings(figures: Figures, levels: Figures, interval: float) -> tuple[str, str, float]:
    """A clause on the worst segment, a sentence on any others that fail, and the worst's shortfall if it is clear.

    The worst is the lowest of those that clearly fall short, or else the asked-for one that comes nearest to that.
    `levels` are the model's own levels and groups, which are named only if they fail.
    """
    asked = {
        f"{short(column, 60)} is {short(label, 60)}": each
        for column, own in figures["by"].items()
        for label, each in own.items()
        if each["rows"] and each["coverage"] is not None
    }
    segments = asked | {short(name, 120): each for name, each in levels["lowest"].items()}
    narrow = [
        name for name, each in segments.items() if _is_narrow(each, interval, len(asked) + levels["checked"])
    ]
    narrow.sort(key=lambda name: segments[name]["coverage"])
    if not (narrow or asked):
        return "", "", 0.0
    name = narrow[0] if narrow else min(asked, key=lambda each: _chance_of_so_few(asked[each], interval))
    worst = segments[name]
    words = (
        f"{percent(worst['coverage'])} in the worst segment, the {counted(worst['rows'], 'row')} where {name}"
    )
    if not narrow:
        return f", and {words}" + (", which may be chance" if _is_far(worst, interval) else ""), "", 0.0
    others = listing((f"{each} ({percent(segments[each]['coverage'])})" for each in narrow[1:]), _MOST_NAMED)
    return f", and only {words}", others and f". They also fail where {others}", interval - worst["coverage"]


def _of_target(
    subject: str, figures: Figures, levels: Figures, interval: float, rows: str
) -> CoverageVerdict:
    if not figures["rows"] or figures["nlpd"] is None:
        return CoverageVerdict(f"{subject} cannot be judged, since they are undefined on these rows.")
    worst, others, shortfall = _segment_findings(figures, levels, interval)
    found = f"they cover {percent(figures['coverage'])} of the {rows}{worst}{others}"
    if _is_narrow(figures, interval):
        shortfall = max(shortfall, interval - figures["coverage"])
        return CoverageVerdict(f"{subject} are too narrow: {found}.", False, shortfall)
    if shortfall:
        return CoverageVerdict(f"{subject} do not hold everywhere: {found}.", False, shortfall)
    if _is_wide(figures, interval):
        return CoverageVerdict(f"{subject} are wider than they need be: {found}.")
    if figures["rows"] < _FEWEST_ROWS:
        return CoverageVerdict(f"{subject} cannot be judged on {counted(figures['rows'], 'row')}: {found}.")
    if _is_far(figures, interval):
        return CoverageVerdict(
            f"{subject} hold, as far as {counted(figures['rows'], 'row')} can tell: {found}.", True
        )
    return CoverageVerdict(f"{subject} hold: {found}.", True)


def verdict(evaluation: Figures | None) -> CoverageVerdict:
    """On an evaluation's intervals. With several targets, it is on the one whose intervals do worst."""
    if evaluation is None:
        return CoverageVerdict(
            "The intervals were not checked: give this report a source, or fit with a holdout."
        )
    interval = evaluation["interval"]
    targets = evaluation["targets"]
    rows = "training rows" if evaluation["on"] == "training rows" else "rows"
    verdicts = []
    for name, figures in targets.items():
        subject = f"The {level(interval)} intervals"
        if len(targets) > 1:
            subject += f" of {short(name, 60)}, the worst of {len(targets):,} targets,"
        levels = evaluation.get("coverage_by_level", {}).get(name, {"checked": 0, "lowest": {}})
        found = _of_target(subject, figures, levels, interval, rows)
        verdicts.append(((found.shortfall, not found.holds, -(figures["coverage"] or 0)), found))
    return max(verdicts, key=lambda pair: pair[0])[1]
