"""The keys of a job that decide its model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, TypeAdapter, model_validator

from blr_dask.errors import BlrError
from blr_dask.families import AnyFamily, Binomial, Family, NormalFamily
from blr_dask.features.auto import Auto
from blr_dask.features.base import Term
from blr_dask.features.drift import Drift
from blr_dask.features.registry import Terms
from blr_dask.model_spec.pairings import check_pairings, family_obstacle
from blr_dask.noise import AnyNoise, ConstantNoise, Noise, PerRowNoise
from blr_dask.noise.working import WorkingNoise
from blr_dask.rows.derivation import Derivation, Step
from blr_dask.rows.dimensions import with_dimensions
from blr_dask.rows.expressions import columns_of
from blr_dask.rows.holdout import Holdout
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.rows.transform import Transform, TransformName
from blr_dask.solvers.priors import AnyPrior, Evidence
from blr_dask.sources import ReadOptions, Request, Table, Traits, open_table
from blr_dask.spec import Fraction, Names, SomeNames, Spec
from blr_dask.times import Timezone

MOST_CHUNK_ROWS = 10**12


def _expression(text: str) -> str:
    columns_of(text)
    return text


def _holdout(value: Any) -> float | Holdout:
    if isinstance(value, Mapping | Holdout):
        return Holdout.model_validate(value)
    return TypeAdapter(Fraction).validate_python(value)


class Clustered(Spec):
    """Standard errors that allow for any correlation among the rows which share a value of the column `cluster`."""

    cluster: str


def _standard_errors(value: Any) -> str | Clustered:
    if isinstance(value, Mapping | Clustered):
        return Clustered.model_validate(value)
    if value not in ("model", "robust"):
        raise ValueError(f"give `model`, `robust` or `{{cluster: COLUMN}}`, not {value!r}.")
    return value


Expression = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value),
    AfterValidator(_expression),
]


class ModelSpec(Spec):
    """What to fit: the targets, their terms, prior and noise, and which rows count and how."""

    target: SomeNames
    features: Terms = ()
    intercept: bool = True
    family: AnyFamily | None = None
    exposure: str | None = None
    prior: AnyPrior = Evidence()
    noise: AnyNoise = ConstantNoise()
    per: Names = ()
    derive: dict[str, Expression] | None = None
    where: Expression | None = None
    timezone: Timezone | None = None
    transform: TransformName | None = None
    missing: Literal["drop", "error", "keep"] = "drop"
    holdout: Annotated[float | Holdout, PlainValidator(_holdout)] | None = None
    intervals: Literal["normal", "calibrated"] = "normal"
    standard_errors: Annotated[str | Clustered, PlainValidator(_standard_errors)] = "model"
    solver: Literal["auto", "gram", "qr"] = "auto"
    chunk_rows: Annotated[int, Field(gt=0, le=MOST_CHUNK_ROWS)] | None = None
    read: ReadOptions = ReadOptions()

    @model_validator(mode="before")
    @classmethod
    def _no_holdout_may_be_zero(cls, keys: Any) -> Any:
        return {**keys, "holdout": None} if isinstance(keys, dict) and keys.get("holdout") == 0 else keys

    @model_validator(mode="after")
    def _is_a_model(self) -> Self:
        if not self.features and not self.intercept:
            raise ValueError("The model has no features and no intercept. Add one or the other.")
        if len(set(self.target)) < len(self.target):
            raise ValueError(f"The target {max(self.target, key=self.target.count)!r} is listed twice.")
        inputs = {name for term in self.all_terms for name in term.numbers + term.levels}
        if shared := inputs.intersection(self.target):
            raise ValueError(f"{min(shared)!r} is both a target and an input. Remove it from the features.")
        if self.intervals == "calibrated" and not self.holdout:
            raise ValueError("Calibrated intervals need held-out rows. Add `holdout: 0.1`.")
        if self.held and self.held.by in self.target:
            raise ValueError(
                f"holdout.by is the target {self.held.by!r}. Hold rows out by an input or a time."
            )
        if any(
            sum(isinstance(term, Auto) for term in terms) > 1 for terms in (self.features, self.noise.terms)
        ):
            raise ValueError("There are two `auto` terms side by side. Keep one.")
        if self.is_automatic and "missing" not in self.model_fields_set:
            return self.model_copy(update={"missing": "keep"})
        return self

    @model_validator(mode="after")
    def _has_keys_that_agree(self) -> Self:
        check_pairings(self)
        return self

    @property
    def cluster_column(self) -> str | None:
        """The column whose values are the clusters of the standard errors."""
        return self.standard_errors.cluster if isinstance(self.standard_errors, Clustered) else None

    @property
    def drifts(self) -> tuple[Drift, ...]:
        """The terms for levels that drift."""
        return tuple(term for term in self.features if isinstance(term, Drift))

    @property
    def likelihood(self) -> Family:
        """The family, which is the normal unless the job or a search has given another."""
        return self.family or NormalFamily()

    @property
    def scale(self) -> str | None:
        """The transform or the link under which the terms add up; None if they do in the targets' own units."""
        return self.transform or (None if self.likelihood.link == "identity" else self.likelihood.link)

    @property
    def is_normal(self) -> bool:
        """Whether the family is the normal, with or without a transform."""
        return isinstance(self.likelihood, NormalFamily)

    @property
    def has_classes(self) -> bool:
        """Whether the targets are text."""
        return isinstance(self.family, Binomial) and self.family.classes is not None

    @property
    def may_have_classes(self) -> bool:
        """Whether the targets may be text, whose two values a fit has yet to find."""
        is_searched = any(isinstance(term, Auto) for term in self.features)
        is_open = is_searched and not (self.family or self.exposure or family_obstacle(self))
        return is_open or (isinstance(self.family, Binomial) and not self.family.classes)

    @property
    def is_calibrated(self) -> bool:
        """Whether held-out rows set the quantiles. A yes or no has no shape to learn beyond its mean."""
        return self.intervals == "calibrated" and not (
            isinstance(self.family, Binomial) and not self.exposure
        )

    @property
    def row_weight(self) -> str | None:
        """The column that weighs the rows, if there is one."""
        return self.noise.weight if isinstance(self.noise, PerRowNoise) else None

    @property
    def working_noise(self) -> Noise:
        """The noise model that a fit's passes use: the job's own, or that of a family's working response."""
        if self.is_normal:
            return self.noise
        return WorkingNoise(
            family=self.likelihood, targets=self.target, exposure=self.exposure, weight=self.row_weight
        )

    def refuse_per(self, what: str) -> None:
        """Refuse something that needs one posterior for all rows, if each group has its own."""
        if self.per:
            raise BlrError(
                f"{what} cannot be computed with `per`, where each group has a posterior of its own. Use "
                "`posterior` and `predict`; or fit one model, with products of a `categorical` term in "
                "place of `per`."
            )

    @property
    def all_terms(self) -> tuple[Term, ...]:
        """The terms of the mean, and then those of the noise."""
        return self.features + self.noise.terms

    @property
    def is_automatic(self) -> bool:
        """Whether a search has yet to choose some of the terms."""
        return any(isinstance(term, Auto) for term in self.all_terms)

    @property
    def open_keys(self) -> tuple[str, ...]:
        """Those of `family`, `transform` and `noise` that the job leaves to `auto`."""
        if not any(isinstance(term, Auto) for term in self.features):
            return ()
        if self.exposure or not self.is_normal:
            return () if self.family else ("family",)
        if "noise" in self.model_fields_set:
            return ()
        if not self.suits_trials:
            return () if self.family or family_obstacle(self) else ("family",)
        return ("noise",) if self.family or self.transform else ("family", "transform", "noise")

    @property
    def suits_trials(self) -> bool:
        """Whether the trials of `auto` speak for this model. They have the evidence prior and an intercept."""
        return self.intercept and isinstance(self.prior, Evidence) and not self.per

    def written(self) -> dict[str, Any]:
        """Beside `auto`, a `noise` that is given is no default, even if it is constant."""
        is_given = self.is_automatic and "noise" in self.model_fields_set
        return super().written() | ({"noise": self.noise.written()} if is_given else {})

    @property
    def is_open(self) -> bool:
        """Whether a fit fills in some of the keys, which an update then takes from the earlier model."""
        return self.is_automatic or self.may_have_classes

    @property
    def functions(self) -> tuple[Any, ...]:
        """The user's code that the terms run."""
        return tuple(function for term in self.all_terms for function in term.functions)

    @property
    def held(self) -> Holdout | None:
        """The holdout in its long form."""
        return Holdout(share=self.holdout) if isinstance(self.holdout, float) else self.holdout

    @property
    def target_transform(self) -> Transform | None:
        return self.transform and Transform(self.transform, self.target)

    @property
    def filter_column(self) -> str | None:
        """The derived column that holds `where`."""
        return self.where and f"where {self.where}"

    @property
    def derivation(self) -> Derivation:
        """The steps of `derive`, then that of `where`, and those that turn a target's classes into 0 and 1."""
        steps = [Step.of(name, expression) for name, expression in (self.derive or {}).items()]
        if self.where and self.filter_column:
            steps.append(Step.of(self.filter_column, self.where, is_filter=True))
        if isinstance(self.family, Binomial) and self.family.classes:
            steps += [Step.of(name, self.family.coding(name)) for name in self.target]
        return Derivation(tuple(steps), self.timezone or "UTC")

    def feature_inputs(self) -> Request:
        """What the mean of a new row needs."""
        return _columns(self.features)

    def inputs(self) -> Request:
        """What a new row must bring."""
        return self.feature_inputs() | Request(self.working_noise.numbers, self.noise.levels + self.per)

    def request(self) -> Request:
        """The columns whose values a fit uses."""
        return self.inputs() | Request(self.target, self.noise.ordering)

    def training_request(self) -> Request:
        """Every column that a fit reads: those, the ones that pick its rows, and that of the clusters."""
        time, groups = (self.held.time, self.held.groups) if self.held else (None, None)
        return self.request() | Request(
            tuple(filter(None, (self.filter_column, time))),
            tuple(filter(None, (groups, self.cluster_column))),
        )

    def pipeline(self, columns: Request) -> RowPipeline:
        """The job's way with these columns, before any split. Under `missing: keep`, terms' inputs may have gaps."""
        optional = Request()
        if self.missing == "keep":
            needed = {
                *self.target,
                *self.per,
                *(term.column for term in self.drifts),
                *self.noise.ordering,
                *(() if self.noise.terms else self.working_noise.numbers),
            }
            optional = _without(_columns(self.all_terms), needed)
        return RowPipeline(
            required=_without(columns, set(optional.names)),
            optional=optional,
            noise=self.working_noise,
            where=self.filter_column,
            transform=self.target_transform,
            strict=self.missing == "error",
            targets=self.target,
        )

    def opened(
        self, source: Any, request: Request, known: Mapping[str, Traits] | None = None, lenient: bool = False
    ) -> Table:
        """A source with the derived columns that the request needs, held to the traits that are `known`."""
        stored = [name for name in self.per if name in request.levels and name not in (self.derive or ())]
        try:
            table = self._table(source, request, known, lenient)
        except BlrError:  # a dimension without a coordinate is no column
            others = replace(request, levels=tuple(name for name in request.levels if name not in stored))
            if not stored:
                raise
            table = self._table(source, others, known, lenient)
            if len(table.sizes) < 2 or not set(stored) <= set(table.sizes):
                raise
        dimensions = [name for name in stored if name in table.sizes]
        return with_dimensions(table, dimensions) if dimensions and len(table.sizes) > 1 else table

    def _table(
        self, source: Any, request: Request, known: Mapping[str, Traits] | None, lenient: bool
    ) -> Table:
        if self.has_classes and self.target[0] not in request.numbers:
            as_text = self.model_copy(update={"family": None})  # so that a kept target is not coded
            return as_text._table(source, request, known, lenient)
        if self.derivation.steps:
            from blr_dask.rows.derived import open_derived  # which loads Arrow's compute functions

            derivation = replace(self.derivation, is_lenient=lenient)
            table = open_derived(
                source, request, derivation, options=self.read, anchor=self.target, known=known or {}
            )
        else:
            table = open_table(source, request, self.read, anchor=self.target, known=known, every_row=lenient)
        if not table.rows:
            raise BlrError("The source has no rows. Check the path, and that the table has been written.")
        return table

    def expanded(self, groups: Mapping[str, tuple[str, ...]]) -> Self:
        """With each (row, column) variable among the inputs replaced by its columns."""
        features = tuple(term.expanded(groups) for term in self.features)
        return self.model_copy(update={"features": features, "noise": self.noise.expanded(groups)})

    def spec(self) -> "ModelSpec":
        """Without the keys that a subclass adds."""
        keys = {name: getattr(self, name) for name in ModelSpec.model_fields}
        return ModelSpec.model_construct(self.model_fields_set & keys.keys(), **keys)


def _columns(terms: tuple[Term, ...]) -> Request:
    numbers = tuple(name for term in terms for name in term.numbers)
    return Request() | Request(numbers, tuple(name for term in terms for name in term.levels))


def _without(request: Request, names: set[str]) -> Request:
    return Request(
        *(tuple(name for name in form if name not in names) for form in (request.numbers, request.levels))
    )
