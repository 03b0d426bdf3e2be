"""What a model shows of itself in a notebook."""

from blr_dask.errors import listing
from blr_dask.fitted import Fitted
from blr_dask.report import tables
from blr_dask.report.ranking import idle_terms
from blr_dask.report.sentences import MEDIANS, description
from blr_dask.report.templates import render
from blr_dask.report.text import Figures

_MOST_TARGETS = 3
_MOST_TERMS = 12


def card(fitted: Fitted, summary: Figures) -> str:
    """The fit's figures and the most important terms of the first few targets."""
    targets = {}
    for name, fit in list(summary["targets"].items())[:_MOST_TARGETS]:
        terms = fit.get("terms", ())
        targets[name] = [tables.terms(terms, idle_terms(terms), _MOST_TERMS), tables.fit(summary, [name])]
    return render(
        "card.html",
        title=listing(summary["targets"], _MOST_TARGETS),
        description=description(fitted),
        targets=targets,
        target_count=len(summary["targets"]),
        notes=[*summary["notes"], MEDIANS] if "per" in summary else summary["notes"],
    )
