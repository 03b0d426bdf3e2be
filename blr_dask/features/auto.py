"""The term that asks for a search. The fit replaces it with the ordinary terms that the search chose."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from blr_dask.errors import BlrError
from blr_dask.features.base import Basis, State, Term
from blr_dask.spec import Names, SomeNames


class Auto(Term):
    """Curves, levels, cycles and their products, chosen from the data among `columns` less `exclude`.

    The chosen terms have about `max_features` weights at most, and each reads `max_order` inputs at most.
    With `drift` false, the search adds no drift term.
    """

    kind: Literal["auto"] = "auto"
    columns: SomeNames | None = None
    exclude: Names = ()
    max_features: Annotated[int, Field(ge=1, le=10_000)] = 3000
    max_order: Annotated[int, Field(ge=1, le=6)] = 4
    drift: bool = True

    @model_validator(mode="after")
    def _leaves_a_column(self) -> Self:
        if self.columns and set(self.columns) <= set(self.exclude):
            raise ValueError("`exclude` names every one of `columns`. Leave at least one.")
        return self

    @property
    def needs_survey(self) -> bool:
        return True

    def expanded(self, variables: Mapping[str, tuple[str, ...]]) -> Self:
        def flat(names: Iterable[str]) -> tuple[str, ...]:
            return tuple(dict.fromkeys(each for name in names for each in variables.get(name, (name,))))

        columns = flat(self.columns) if self.columns else None
        return self.model_copy(update={"columns": columns, "exclude": flat(self.exclude)})

    def bases(self, state: State, shifted: bool, keeps_missing: bool = False) -> list[Basis]:
        raise BlrError("An `auto` term cannot be part of another term. List it directly under `features`.")
