"""A spec with `auto` terms as one with ordinary terms, by a search on a sample of the rows to be fitted."""

import logging
from dataclasses import dataclass
from typing import Any

from blr_dask.fitted import Fitted
from blr_dask.fitting.classes import with_classes
from blr_dask.model_spec import ModelSpec
from blr_dask.storage.cache import StatisticsCache

log = logging.getLogger("blr_dask")


@dataclass(frozen=True)
class Searched:
    """The spec with the terms that were chosen, a few lines on the choice, and the search's warnings."""

    spec: ModelSpec
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def searched(
    source: Any,
    spec: ModelSpec,
    cache: StatisticsCache | None,
    holds_out: bool = True,
    like: Fitted | None = None,
) -> Searched:
    """One pass to sample the rows, then the search, on the client. If it `holds_out`, the sample lacks the holdout.

    The result takes the drift, the family, the transform and the kind of noise of a model of fewer rows that it
    must be `like`.
    """
    job = with_classes(source, spec)
    if not job.is_automatic:
        return Searched(job)
    from blr_dask.fitting import auto_search  # which loads the compiler

    sample = auto_search.sample_for(source, job, cache, holds_out, like)
    log.info("Searching for terms on %s rows.", f"{sample.block.rows:,}")
    chosen, notes, warnings = auto_search.search(job, sample, like)
    for note in notes:
        log.info("%s", note)
    return Searched(chosen, notes, warnings)
