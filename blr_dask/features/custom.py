"""Features from the user's own function."""

import hashlib
import inspect
import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PlainValidator, ValidationInfo
from scipy import sparse

from blr_dask.arrays.block import Block, Floats
from blr_dask.errors import BlrError
from blr_dask.features.base import ColumnTerm, State, Survey, stacked
from blr_dask.features.basis import Basis, Index
from blr_dask.features.code import Dependencies
from blr_dask.migration import is_same_code
from blr_dask.solvers.structure import Scales, VarianceComponent
from blr_dask.spec import folder_of

Function = Callable[[Floats], Any]


def _named_or_callable(value: Any, info: ValidationInfo) -> str | Function:
    """Imports nothing, since a stored model passes through here too."""
    if callable(value):
        return value
    if not isinstance(value, str) or value.count(":") != 1:
        raise ValueError(f"give a callable or `module:function`, not {value!r}.")
    if (folder := folder_of(info)) and str(folder) not in sys.path:
        sys.path.append(str(folder))  # worker processes that start later inherit it
    return value


def _resolved(function: str | Function) -> Function:
    try:
        found = pkgutil.resolve_name(function) if isinstance(function, str) else function
    except (ImportError, AttributeError, ValueError) as error:
        raise BlrError(
            f"Cannot import the custom function {function}: {error}. Put its module beside the job file, "
            "or install it here and on every worker."
        ) from None
    if not callable(found):
        raise BlrError(f"The custom function {function} is a {type(found).__name__}. Name a function.")
    return found


def import_name(function: str | Function) -> str:
    """`module:function`, or a refusal if another process could not import it."""
    if isinstance(function, str):
        return function
    module = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", None)
    with suppress(BlrError):
        if module != "__main__" and _resolved(f"{module}:{name}") is function:
            return f"{module}:{name}"
    raise BlrError(
        f"The custom function {name or function!r} cannot be imported by name, and a model holds no code. "
        "Define it at the top level of a module, then fit and save again."
    )


def _applied(function: str | Function, points: Floats, size: int | None) -> Floats:
    name = function if isinstance(function, str) else getattr(function, "__name__", repr(function))
    call = _resolved(function)
    try:
        features = np.asarray(call(points), float)
    except Exception as error:
        raise BlrError(f"The custom function {name} failed with {error!r}. Correct the function.") from error
    if features.ndim != 2 or not features.size or features.shape != (len(points), size or features.shape[1]):
        raise BlrError(
            f"The custom function {name} returned shape {features.shape} for an input of shape "
            f"{points.shape}. It must return ({len(points)}, {size or 'features'})."
        )
    if not (finite := np.isfinite(features).all(axis=1)).all():
        raise BlrError(
            f"The custom function {name} returned {features[~finite][0].tolist()[:8]} for the input "
            f"{points[~finite][0].tolist()}. It must return finite numbers."
        )
    return features


class CustomBasis(Basis):
    """What the user's function makes of some columns."""

    unbounded = True

    def __init__(self, columns: tuple[str, ...], function: str | Function, size: int) -> None:
        self.label = f"custom({','.join(columns)})"
        self.numbers = columns
        self.size = size
        self.function = function

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        value[:] = _applied(self.function, stacked(block, self.numbers).T, self.size).T

    def components(self, scales: Scales | None) -> list[VarianceComponent]:
        """One precision for the standardised features, whose units may differ."""
        if scales is None:
            return super().components(scales)
        varies = scales.spreads > 1e-12 * np.abs(scales.means)
        inverse = np.divide(1.0, scales.spreads, out=np.zeros(self.size), where=varies)
        return [VarianceComponent(self.label, sparse.diags_array(inverse, format="csc"))]


class Custom(ColumnTerm):
    """A term whose features come from the user's own function.

    `function` maps a (rows, columns) array to (rows, features), each row on its own.
    """

    kind: Literal["custom"] = "custom"
    function: Annotated[str | Function, PlainValidator(_named_or_callable)]

    @property
    def functions(self) -> tuple[Any, ...]:
        return (self.function,)

    def placed(self, survey: Survey) -> State:
        points = stacked(survey.sample, self.columns).T
        points = points[~np.isnan(points).any(axis=1)][:64]
        if not len(points):
            points = np.array([[survey.middle(name) for name in self.columns]])
        together = _applied(self.function, points.copy(), None)
        alone = _applied(self.function, points[-1:].copy(), together.shape[1])
        if not np.allclose(alone, together[-1], rtol=1e-5, atol=1e-6 * np.abs(together).max()):
            raise BlrError(
                f"The custom function for {', '.join(self.columns)} gives a row other features alone than in "
                "a batch, so the fit would depend on the chunking. Compute each row's features from that "
                "row only, without a mean or another statistic of the input."
            )
        return {"size": together.shape[1]}

    def identity(self, state: State) -> Any:
        return [super().identity(state), source_digest(self.function)]

    def plain_bases(self, state: State, shifted: bool) -> list[Basis]:
        return [CustomBasis(self.columns, self.function, state["size"])]


def module_digest(function: str | Function) -> str | None:
    """A digest of the function's own module; None for compiled code."""
    try:
        source = inspect.getsource(inspect.getmodule(_resolved(function)))  # type: ignore[arg-type]
    except (OSError, TypeError):
        return None
    return hashlib.sha256(source.encode()).hexdigest()


def source_digest(function: str | Function) -> str | None:
    """A digest of the function's module, the user's modules that it imports, and the values that it holds."""
    call = _resolved(function)
    home = getattr(call, "__module__", None) or ""
    named = function.partition(":")[0] if isinstance(function, str) else home
    # The user's package may be installed like a library, but `numpy:sin` does not make NumPy the user's.
    found = Dependencies(own={named.partition(".")[0]} if inspect.isfunction(call) else set())
    found.add_module(named)
    found.add_value(call)
    others = sorted((name, each) for name, each in found.sources.items() if name != home)
    if not others and not found.values:
        return module_digest(function)
    return hashlib.sha256(repr([module_digest(function), others, found.values]).encode()).hexdigest()


def is_unchanged(function: str | Function, digest: str | None) -> bool:
    """Whether the function is still the one that a model recorded."""
    return is_same_code(digest, source_digest(function), module_digest(function))
