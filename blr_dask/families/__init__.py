"""Families: the distribution of a target, given its linear predictor. A new one is a class and a line in FAMILIES."""

from typing import Annotated

from pydantic import BeforeValidator

from blr_dask.families.base import Family
from blr_dask.families.binomial import Binomial
from blr_dask.families.gamma import Gamma
from blr_dask.families.normal import NormalFamily
from blr_dask.families.poisson import NegativeBinomial, Poisson
from blr_dask.families.student import StudentT
from blr_dask.families.tweedie import Tweedie
from blr_dask.spec import by_kind

FAMILIES: dict[str, type[Family]] = {
    "normal": NormalFamily,
    "student_t": StudentT,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "gamma": Gamma,
    "tweedie": Tweedie,
}
AnyFamily = Annotated[Family, BeforeValidator(by_kind(FAMILIES))]
