"""The base of every validated piece of a job: immutable, strict about keys, plain in its errors."""

import os
import reprlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from blr_dask.errors import BlrError, suggestion
from blr_dask.locations import absolute, filesystem, redact

S = TypeVar("S", bound="Spec")


def as_sequence(value: Any) -> Any:
    """Let one value stand for a list of one."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return value if isinstance(value, list | tuple) else (value,)


def folder_of(info: ValidationInfo) -> Path | None:
    """The job file's folder, where relative paths start."""
    return (info.context or {}).get("folder")


def _as_array(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, str | os.PathLike) and os.fspath(value).lower().endswith(".npy"):
        location = absolute(value, folder_of(info))
        files, path = filesystem(location)
        try:
            with files.open(path) as file:
                value = np.load(file, allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise ValueError(redact(f"cannot read {location}: {error}. Write it with numpy.save.")) from None
    try:
        array = np.array(value, float)
    except (TypeError, ValueError):
        raise ValueError(
            f"{reprlib.repr(value)} is not a number, a list, a list of equal rows or a .npy path."
        ) from None
    if array.ndim > 2 or not array.size or not np.isfinite(array).all():
        raise ValueError(f"give finite numbers, in two dimensions at most, not {reprlib.repr(value)}.")
    return array


Array = Annotated[np.ndarray[Any, Any], PlainValidator(_as_array)]
Names = Annotated[tuple[str, ...], BeforeValidator(as_sequence)]
SomeNames = Annotated[Names, Field(min_length=1)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(gt=0, lt=1)]


def _explained(error: ValidationError) -> BlrError:
    first = error.errors()[0]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]).lstrip(".")
    if first["type"] == "missing":
        return BlrError(f"The key {path!r} is required. Add it.")
    if first["type"] == "value_error":
        reason = str(first["ctx"]["error"])
    else:
        reason = f"{first['msg']}, but it is {reprlib.repr(first['input'])}."
    return BlrError(f"{path}: {reason}" if path else reason)


if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)


class _Explaining(ModelMetaclass):
    # Overriding __init__ would also catch nested validation, and lose the path to the faulty key.
    def __call__(cls, *unnamed: Any, **keys: Any) -> Any:
        if unnamed:
            names = ", ".join(name for name in cls.__pydantic_fields__ if name != "kind")  # type: ignore[attr-defined]
            raise BlrError(f"{cls.__name__} takes its arguments by name: {names}.")
        try:
            return super().__call__(**keys)
        except ValidationError as error:
            raise _explained(error) from None


class Spec(BaseModel, metaclass=_Explaining):
    """Validators raise ValueError; callers see a BlrError that names the key."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        arbitrary_types_allowed=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, keys: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in keys if isinstance(keys, Mapping) else ():
            if key not in known:
                raise ValueError(f"unknown key {key!r}. {suggestion(str(key), known, most=len(known))}")
        return keys

    @classmethod
    def parse(cls, keys: Any, context: Any = None) -> Self:
        try:
            return cls.model_validate(keys, context=context)
        except ValidationError as error:
            raise _explained(error) from None

    def written(self) -> dict[str, Any]:
        """The keys that `parse` takes back, without those at their defaults: a new key changes no job."""
        return {
            field.alias or name: _written(value)
            for name, field in type(self).model_fields.items()
            if (value := getattr(self, name)) is not None
            and (
                name == "kind" or isinstance(value, np.ndarray) or _written(value) != _written(field.default)
            )
        }


def _written(value: Any) -> Any:
    if isinstance(value, Spec):
        return value.written()
    return [_written(each) for each in value] if isinstance(value, tuple) else value


def by_kind(registry: Mapping[str, type[S]]) -> Callable[[Any, Any], Any]:
    """A validator that turns `{kind: ...}`, or the bare name of a kind, into the registered class."""

    def choose(value: Any, info: Any) -> Any:
        if isinstance(value, str):
            value = {"kind": value}
        if not isinstance(value, Mapping):
            return value
        if "kind" not in value:
            raise ValueError(f"the key 'kind' is required. Choose from: {', '.join(registry)}.")
        kind = str(value["kind"]).strip().lower()
        if kind not in registry:
            raise ValueError(f"unknown kind {kind!r}. {suggestion(kind, registry, most=len(registry))}")
        return registry[kind].model_validate({**value, "kind": kind}, context=info.context)

    return choose
