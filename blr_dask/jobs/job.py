"""The keys of a job file, validated."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from dask.utils import parse_bytes
from pydantic import Field, PlainValidator, PositiveInt, ValidationInfo, field_validator, model_validator

from blr_dask.errors import BlrError
from blr_dask.features.custom import module_digest, source_digest
from blr_dask.fitting.backtest import BacktestSettings
from blr_dask.jobs.document import read_keys
from blr_dask.locations import absolute, redact
from blr_dask.migration import is_same_code
from blr_dask.model_spec import ModelSpec
from blr_dask.prediction.settings import EvaluateSettings, PredictSettings, TotalSettings
from blr_dask.spec import Fraction, Positive, Spec, folder_of
from blr_dask.storage.packing import digest
from blr_dask.times import WrittenSpan


def _location(value: Any, info: ValidationInfo) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value).strip():
        raise ValueError(f"give a path or a URL, not {value!r}.")
    return absolute(value, folder_of(info))


def _source(value: Any, info: ValidationInfo) -> str | list[str]:
    if isinstance(value, list | tuple) and value:
        return [_location(each, info) for each in value]
    return _location(value, info)


Location = Annotated[str, PlainValidator(_location)]
Source = Annotated[str | list[str], PlainValidator(_source)]


class _OutputKeys(Spec):
    """Where results go, and their rows: those of a `source`, or the steps within a span `ahead` of the last row."""

    source: Source | None = None
    ahead: WrittenSpan | None = None
    output: Location

    @model_validator(mode="after")
    def _names_its_rows_once(self) -> Self:
        if self.source and self.ahead:
            raise ValueError("`ahead` takes the place of `source`. Remove one of them.")
        return self


class Predict(PredictSettings, _OutputKeys):
    """The `predict` key. The default source is the job's own."""

    rows: Literal["all", "new"] = "all"

    @model_validator(mode="after")
    def _forecasts_afresh(self) -> Self:
        if self.ahead and self.rows == "new":
            raise ValueError(
                "a forecast `ahead` is made afresh by each version. Remove `rows: new`, or give a `source`."
            )
        return self


class Totals(TotalSettings, _OutputKeys):
    """The `totals` key. The default rows are those of `predict`, or else the job's own."""


class Evaluate(EvaluateSettings):
    """The `evaluate` key. The default source is the holdout."""

    source: Source | None = None


class Gate(Spec):
    """The `gate` key: limits for every target. Coverage is within a distance of the evaluation's `interval`.

    `max_outside` limits the share of rows to predict that lie far outside a column's training range.
    """

    max_rmse: Positive | None = None
    max_nlpd: float | None = None
    coverage_within: Fraction | None = None
    segment_coverage_within: Fraction | None = None
    max_forward_rmse: Positive | None = None
    max_outside: Annotated[float, Field(ge=0, le=1)] | None = 0.5

    @property
    def needs_evaluation(self) -> bool:
        """Whether some limit is on the figures of held-out rows."""
        limits = (self.max_rmse, self.max_nlpd, self.coverage_within, self.segment_coverage_within)
        return any(limit is not None for limit in limits)


class Cluster(Spec):
    """Local processes (`workers`, and `memory` for each), a scheduler's `address`, or a Dask cluster `class`."""

    workers: PositiveInt | None = None
    memory: str | None = None
    address: str | None = None
    class_name: Annotated[str | None, Field(alias="class")] = None
    options: dict[str, Any] | None = None

    @field_validator("memory")
    @classmethod
    def _is_a_size(cls, text: str | None) -> str | None:
        try:
            if text is None or parse_bytes(text) >= 2**20:
                return text
        except ValueError:
            pass
        raise ValueError(f"give a size such as 2GB, not {text!r}.")

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if self.address and (self.workers or self.memory or self.class_name or self.options):
            raise ValueError("a cluster at an `address` has its own size. Remove the other keys.")
        if self.class_name and self.memory:
            raise ValueError("with `class`, give the memory under `options`, as that class names it.")
        if self.options and not self.class_name:
            raise ValueError("`options` are for a cluster `class`. Name one, or remove them.")
        return self


class Job(ModelSpec):
    """A model's keys, with where its rows come from and what is done with it."""

    name: Annotated[str, Field(pattern="[A-Za-z0-9]")] | None = None
    source: Source
    model: Location
    predict: Predict | None = None
    totals: Totals | None = None
    evaluate: Evaluate | None = None
    backtest: BacktestSettings | None = None
    gate: Gate | None = None
    report: Location | None = None
    cluster: Cluster = Cluster()

    @model_validator(mode="after")
    def _has_rows_to_evaluate_on(self) -> Self:
        other = self.evaluation.source
        if self.evaluate and not other and not self.holdout:
            raise ValueError("There is nothing to evaluate on. Add `holdout: 0.1`, or `evaluate.source`.")
        if self.gate and self.gate.needs_evaluation and (other == self.source or not (other or self.holdout)):
            raise ValueError(
                "A gate needs held-out rows. Add `holdout: 0.1`, or an `evaluate.source` of other rows."
            )
        if self.gate and self.gate.segment_coverage_within and not self.evaluation.columns:
            raise ValueError("`gate.segment_coverage_within` needs segments. Add `evaluate.by`.")
        return self

    def digests(self, digest_code: Callable[[Any], str | None] = source_digest) -> dict[str, str]:
        """Digests of the model's keys and of its rows, which a model keeps of the job that fitted it.

        Another path is another job. A list may gain and lose entries, as a glob may.
        """
        keys = self.spec().written()
        reading = [keys.pop("read", None), keys.pop("chunk_rows", None)]
        return {
            "model": digest([keys, [digest_code(each) for each in self.functions]]),
            "rows": digest([*reading, redact(self.source) if isinstance(self.source, str) else None]),
        }

    def differences(self, then: Mapping[str, str] | None) -> set[str]:
        """Which of a stored model's digests are not this job's."""
        now = self.digests()
        of_modules = self.digests(module_digest)
        return {name for name in now if not is_same_code((then or {}).get(name), now[name], of_modules[name])}

    @property
    def evaluation(self) -> Evaluate:
        """The `evaluate` key, or its defaults."""
        return self.evaluate or Evaluate()

    @property
    def can_evaluate(self) -> bool:
        """Whether the job names rows to evaluate its model on."""
        return bool(self.holdout or self.evaluation.source)

    def rows_of(self, key: Predict | Totals) -> tuple[str | list[str] | None, float | str | None]:
        """The source of the rows to predict or to total, or else the span ahead."""
        named = (each for each in (key, self.predict) if each and (each.source or each.ahead))
        return next(((each.source, each.ahead) for each in named), (self.source, None))

    @property
    def report_location(self) -> str:
        """Where the report goes."""
        return self.report or f"{self.model}/report.html"


def load_job(path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Job:
    """The job in a file, whose folder is where relative paths start. `overrides` are `key.path=value`."""
    file = Path(absolute(path))
    keys = read_keys(path, overrides)
    try:
        return Job.parse(keys, {"folder": file.parent})
    except BlrError as error:
        raise BlrError(redact(f"{file.name}: {error}")) from None
