"""The base of every validated piece of a job: immutable, strict about keys, plain in its errors."""

import reprlib
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from blr_dask.errors import BlrError, suggestion

S = TypeVar("S", bound="Spec")


def as_sequence(value: Any) -> Any:
    """Let one value stand for a list of one."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return value if isinstance(value, list | tuple) else (value,)


Names = Annotated[tuple[str, ...], BeforeValidator(as_sequence)]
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


class _Explaining(type(BaseModel)):  # type: ignore[misc]
    # Overriding __init__ would also catch nested validation, and lose the path to the faulty key.
    def __call__(cls, **keys: Any) -> Any:
        try:
            return super().__call__(**keys)
        except ValidationError as error:
            raise _explained(error) from None


class Spec(BaseModel, metaclass=_Explaining):
    """Validators raise ValueError; callers see a BlrError that names the key."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, arbitrary_types_allowed=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, keys: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in keys if isinstance(keys, Mapping) else ():
            if key not in known:
                raise ValueError(f"unknown key {key!r}. {suggestion(str(key), known)}")
        return keys

    @classmethod
    def parse(cls, keys: Any, context: Any = None) -> Self:
        try:
            return cls.model_validate(keys, context=context)
        except ValidationError as error:
            raise _explained(error) from None


def by_kind(registry: Mapping[str, type[S]]) -> Callable[[Any, Any], Any]:
    """A validator that turns `{kind: ...}`, or the bare name of a kind, into the registered class."""

    def choose(value: Any, info: Any) -> Any:
        if isinstance(value, str):
            value = {"kind": value}
        if not isinstance(value, Mapping):
            return value
        if "kind" not in value:
            raise ValueError(f"the key 'kind' is required. Choose from: {', '.join(registry)}.")
        kind = str(value["kind"])
        if kind not in registry:
            raise ValueError(f"unknown kind {kind!r}. {suggestion(kind, registry)}")
        return registry[kind].model_validate(value, context=info.context)

    return choose
