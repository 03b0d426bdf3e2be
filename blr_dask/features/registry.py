"""The validated type of a term. The package fills TERMS, since a product's parts are terms too."""

from typing import Annotated

from pydantic import BeforeValidator

from blr_dask.features.base import Term
from blr_dask.spec import as_sequence, by_kind

TERMS: dict[str, type[Term]] = {}
AnyTerm = Annotated[Term, BeforeValidator(by_kind(TERMS))]
Terms = Annotated[tuple[AnyTerm, ...], BeforeValidator(as_sequence)]
