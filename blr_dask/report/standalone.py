"""The page of a model that has no job to say how it is evaluated."""

from typing import Any

from blr_dask.errors import BlrError
from blr_dask.features.decomposition import by_term, by_view
from blr_dask.fitted import Fitted
from blr_dask.inspection.terms import term_figures
from blr_dask.locations import redact
from blr_dask.prediction.evaluation import evaluate
from blr_dask.prediction.settings import EvaluateSettings
from blr_dask.report.document import page
from blr_dask.report.text import Figures
from blr_dask.storage import files

_MOST_COLUMNS = 3
_MOST_LEVELS = 100


def _segment_columns(fitted: Fitted) -> list[str]:
    """The inputs of the most important terms, or with `per` of the first, but for factors of many levels."""
    if fitted.groups:
        bases = list(fitted.features.bases)
        columns = [each.name for each in fitted.groups.columns if len(each.labels) <= _MOST_LEVELS]
    else:
        readings = by_term(by_view(fitted.features))
        terms = term_figures(fitted)[fitted.spec.target[0]]
        bases = [readings[each["term"]][0].bases[0] for each in terms if each["term"] in readings]
        columns = [drift.column] if (drift := fitted.features.drift) else []
    for basis in bases:
        columns += [name for name, labels in basis.levels.items() if len(labels) <= _MOST_LEVELS]
        columns += basis.numbers
    return list(dict.fromkeys(columns))[:_MOST_COLUMNS]


def write_page(
    fitted: Fitted, summary: Figures, version: str | None, location: str, source: Any, *, held_out: bool
) -> None:
    """Evaluate the model, by its main inputs, and write the page. With no source, the page has no checks."""
    if not location.lower().endswith((".html", ".htm")):
        raise BlrError(redact(f"The report's path is {location}, but it must name an .html file."))
    evaluation = None
    if source is not None:
        settings = EvaluateSettings.parse({"by": _segment_columns(fitted)})
        evaluation = evaluate(fitted, source, held_out, settings)
    files.write(location, page(fitted, summary, evaluation, {"version": version}).encode(errors="replace"))
