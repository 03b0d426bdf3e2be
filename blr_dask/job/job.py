"""The job file: read, overridden and validated."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from dask.utils import parse_bytes
from pydantic import Field, PlainValidator, PositiveInt, ValidationInfo, field_validator, model_validator

from blr_dask.engine.apply.settings import EvaluateSettings, PredictSettings
from blr_dask.engine.model_spec import ModelSpec
from blr_dask.errors import BlrError
from blr_dask.features.custom import source_digest
from blr_dask.locations import absolute, redact
from blr_dask.spec import Fraction, Positive, Spec, folder_of
from blr_dask.store.packing import digest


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


class Predict(PredictSettings):
    """The default source is the job's own."""

    source: Source | None = None
    output: Location


class Evaluate(EvaluateSettings):
    """The default source is the holdout."""

    source: Source | None = None


class Gate(Spec):
    """Limits for every target. Coverage is within a distance of the evaluation's `interval`."""

    max_rmse: Positive | None = None
    max_nlpd: float | None = None
    coverage_within: Fraction | None = None
    segment_coverage_within: Fraction | None = None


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
    source: Source
    model: Location
    predict: Predict | None = None
    evaluate: Evaluate | None = None
    gate: Gate | None = None
    report: Location | None = None
    cluster: Cluster = Cluster()

    @model_validator(mode="after")
    def _has_rows_to_judge_by(self) -> Self:
        other = self.evaluation.source
        if self.evaluate and not other and not self.holdout:
            raise ValueError("There is nothing to evaluate on. Add `holdout: 0.1`, or `evaluate.source`.")
        if self.gate and (other == self.source or not (other or self.holdout)):
            raise ValueError(
                "A gate needs held-out rows. Add `holdout: 0.1`, or an `evaluate.source` of other rows."
            )
        if self.gate and self.gate.segment_coverage_within and not self.evaluation.columns:
            raise ValueError("`gate.segment_coverage_within` needs segments. Add `evaluate.by`.")
        return self

    def digests(self) -> dict[str, str]:
        """Equal for jobs whose models may update one another.

        Another path is another job. A list may gain and lose entries, as a glob may.
        """
        keys = self.spec().written()
        reading = [keys.pop("read", None), keys.pop("chunk_rows", None)]
        return {
            "model": digest([keys, [source_digest(each) for each in self.functions]]),
            "rows": digest([*reading, redact(self.source) if isinstance(self.source, str) else None]),
        }

    @property
    def evaluation(self) -> Evaluate:
        return self.evaluate or Evaluate()

    @property
    def can_evaluate(self) -> bool:
        return bool(self.holdout or self.evaluation.source)

    @property
    def report_location(self) -> str:
        return self.report or f"{self.model}/report.html"


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and reads `no`, `on`, `010` and dates as the text that names a column."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        names = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in names[:place]:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark
                )
        return super().construct_mapping(node, deep)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        name = tag.rpartition(":")[2]
        is_word = name == "bool" and value.lower() not in ("true", "false")
        # A number that would not print as typed stays text, which a numeric key still takes.
        is_code = name in ("int", "float") and not re.fullmatch(
            r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9]|\.0)?", value
        )
        return self.DEFAULT_SCALAR_TAG if is_word or is_code or name in ("timestamp", "value") else tag


def _parsed(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BlrError(
            redact(f"{origin}{line}: {error.problem}. Mend the YAML, and indent with spaces.")
        ) from None
    except yaml.YAMLError:
        raise BlrError(f"{origin} is not text in UTF-8. Save it in that encoding.") from None


def _override(keys: dict[str, Any], setting: str) -> None:
    path, equals, text = setting.partition("=")
    if not equals or not path.strip():
        raise BlrError(redact(f"Cannot read --set {setting}. Write it as key.path=value."))
    *parents, last = re.split(r"[.\[]", path.strip().replace("]", ""))
    node: Any = keys
    try:
        for name in parents:
            if isinstance(node, dict) and not isinstance(node.get(name), dict | list):
                node[name] = {"kind": node[name]} if name in ("prior", "noise") and node.get(name) else {}
            node = node[int(name) if isinstance(node, list) else name]
        is_sign = len(text) == 1 and not text.isalnum()  # a separator, which YAML would not take bare
        node[int(last) if isinstance(node, list) else last] = (
            text if is_sign else _parsed(text, f"--set {path}")
        )
    except (ValueError, IndexError, TypeError):
        raise BlrError(
            f"The job has no {path} to set. Number a list's items from 0, as features.0.size."
        ) from None


def overridden(keys: dict[str, Any], settings: Sequence[str]) -> dict[str, Any]:
    for setting in settings:
        _override(keys, setting)
    return keys


def load_job(path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Job:
    """`overrides` are written `key.path=value`. Relative paths start at the file's folder."""
    file = Path(absolute(path))
    try:
        keys = _parsed(file.read_bytes(), str(file))
    except OSError as error:
        raise BlrError(
            redact(f"Cannot read the job file {path}: {error.strerror}. Check the path.")
        ) from None
    if not isinstance(keys, dict):
        raise BlrError(
            f"{file} holds no job. It needs the keys source, target and model; `blr init` writes one."
        )
    keys = overridden(keys, overrides)
    try:
        return Job.parse(
            {key: value for key, value in keys.items() if value is not None}, {"folder": file.parent}
        )
    except BlrError as error:
        raise BlrError(redact(f"{file.name}: {error}")) from None
