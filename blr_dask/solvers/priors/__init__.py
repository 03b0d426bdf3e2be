"""Priors over the weights. A new one is a class in its own file and a line in PRIORS."""

from typing import Annotated

from pydantic import BeforeValidator

from blr_dask.solvers.priors.base import Prior
from blr_dask.solvers.priors.evidence import Evidence
from blr_dask.solvers.priors.flat import Flat
from blr_dask.solvers.priors.normal import Normal
from blr_dask.solvers.priors.penalty import Penalty
from blr_dask.spec import by_kind

PRIORS: dict[str, type[Prior]] = {
    "evidence": Evidence,
    "flat": Flat,
    "normal": Normal,
    "penalty": Penalty,
}
AnyPrior = Annotated[Prior, BeforeValidator(by_kind(PRIORS))]
