"""Files opened one by one, and the Table that they make end to end."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from blr_dask.errors import BlrError
from blr_dask.sources.column_types import Column, common
from blr_dask.sources.grid.coordinates import join_coordinates
from blr_dask.sources.schema import Schema, members
from blr_dask.sources.table import Request, Table
from blr_dask.sources.traits import Kind, Traits
from blr_dask.sources.values import TEXT

_DATES_REMEDY = "Store it as dates (in CSV, a dict or a pandas frame, as valid ISO text such as 2024-01-31)"


@dataclass(frozen=True)
class OpenedFile:
    """One file with its share of a `Table`. `file` is a File that is also a dataclass with a `schema`.

    `size` is the bytes of a stored file, or those of each array's first chunk. Equal files have equal sizes.
    """

    file: Any
    sizes: Mapping[str, int]
    row_coordinates: tuple[str, ...] = ()
    grid_coordinates: Mapping[str, xr.Variable] = field(default_factory=dict)
    size: Hashable = None


def joined(
    parts: Sequence[OpenedFile], request: Request, anchor: Sequence[str], known: Mapping[str, Traits]
) -> Table:
    """The files end to end. Their columns must agree with each other, and with the `known` traits."""
    distinct: dict[Hashable, Schema] = {}  # the first of each layout stands for the others
    for part in parts:
        distinct.setdefault(part.file.schema.layout, part.file.schema)
    schemas = list(distinct.values())
    first = schemas[0]
    asked = (*(name for name in anchor if _stored(first, name)), *request.names)
    needed = first.expanded(asked)
    for schema in schemas[1:]:
        if schema.expanded(asked) != needed:
            raise BlrError(
                f"{schema.place} and {first.place} differ in the width of a (row, column) variable. "
                "Use files of one shape."
            )
    columns = _shared_columns(schemas, needed)
    held = {name: known[name] for name in needed if name in known}
    _check_traits(schemas, held, first.expanded(request.numbers))
    columns |= {name: _blank(traits, columns[name]) for name, traits in held.items() if columns[name].empty}
    columns |= _with_every_digit(columns, first, first.expanded(request.raw))
    traits = {name: column.traits for name, column in columns.items()}
    traits |= {
        name: replace(each, convention=columns[name].convention or each.convention)
        for name, each in held.items()
        if not each.is_vague
    }
    matrices = {name: members(name, width) for name, width in first.matrices.items()}
    matrices |= {name: first.expanded([name]) for name in asked if first.find(name) in first.matrices}
    types = {layout: _retyping(schema, columns, traits) for layout, schema in distinct.items()}
    return Table(
        files=[
            replace(file, schema=replace(file.schema, **types[file.schema.layout]))
            for file in (part.file for part in parts)
        ],
        sizes=_sizes(parts),
        kinds={name: column.kind for name, column in columns.items()},
        matrices={name: own for name, own in matrices.items() if all(member in columns for member in own)},
        raw_types={name: column.raw for name, column in columns.items()},
        source_types={name: column.source_type for name, column in columns.items()},
        row_coordinates=tuple(name for name in parts[0].row_coordinates if name in columns),
        grid_coordinates=_grid_coordinates(parts),
        traits=traits,
        aliases={name: own for name in needed if (own := first.own_name(name)) != name},
        wide=frozenset(name for name, column in columns.items() if column.wide),
        requested=first.expanded(request.names),
    )


def _with_every_digit(columns: Mapping[str, Column], schema: Schema, raw: Sequence[str]) -> dict[str, Column]:
    """The columns that are requested in their own type, under each of their names."""
    stored = set(map(schema.find, raw))
    return {
        name: column.with_every_digit() for name, column in columns.items() if schema.find(name) in stored
    }


def _check_traits(schemas: Sequence[Schema], held: Mapping[str, Traits], numbers: Sequence[str]) -> None:
    for name, traits in held.items():
        for schema in schemas:
            column = schema.columns[schema.find(name)]
            if not column.empty and not traits.admits(column.traits, as_number=name in numbers):
                is_unread = traits.kind == "date" and column.kind == "text"
                remedy = _DATES_REMEDY if is_unread else "Convert it"
                raise BlrError(
                    f"The column {name!r} held {traits.describe(plural=True)} in the fit, but in {schema.place} "
                    f"it holds {column.traits.describe(plural=True)}. {remedy}, or fit the model again."
                )


def _blank(traits: Traits, stored: Column) -> Column:
    """A column without values, typed as it was at the fit."""
    types: dict[Kind, Any] = {"text": TEXT, "date": "M8[us]", "duration": "m8[us]"}
    raw = np.dtype(float if traits.calendar else types.get(traits.kind, float))
    blank = Column(traits.kind, raw, empty=True, calendar=traits.calendar, whole_days=traits.whole_days)
    return replace(blank, declared_type=stored.declared_type) if traits.kind == stored.kind else blank


def _stored(schema: Schema, name: str) -> str | None:
    try:
        found = schema.get(name)
    except BlrError:  # an ambiguous name matters only when it is requested
        return None
    return found if found in schema.columns else None


def _shared_columns(schemas: Sequence[Schema], needed: Sequence[str]) -> dict[str, Column]:
    """The columns that every file has, under the first file's names and under the requested ones."""
    columns = {}
    for name in dict.fromkeys((*map(schemas[0].own_name, schemas[0].columns), *needed)):
        parts = [
            schema.columns[stored] for schema in schemas if (stored := _stored(schema, name)) is not None
        ]
        if len(parts) < len(schemas):
            continue
        if column := common(parts):
            columns[name] = column
        elif name in needed:
            filled = [(part, each) for part, each in zip(parts, schemas, strict=True) if not part.empty]
            places = {part.traits.describe(): each.place for part, each in filled}
            found = " and ".join(f"{meaning} in {place}" for meaning, place in places.items())
            raise BlrError(f"The column {name!r} is {found}. Give it one type and one unit in every file.")
    return columns


def _retyping(schema: Schema, columns: Mapping[str, Column], traits: Mapping[str, Traits]) -> dict[str, Any]:
    """The fields that give a file's schema the types and the spelling of levels that the whole table has."""
    retyped = dict(schema.columns)
    spellings = {}
    for name, column in columns.items():
        stored = schema.find(name)
        kind = traits[name].kind
        retyped[stored] = column
        if kind != "text" and {schema.columns[stored].kind, column.kind} != {kind}:
            spellings[stored] = kind
    return {"columns": retyped, "spellings": spellings}


def _sizes(parts: Sequence[OpenedFile]) -> dict[str, int]:
    (dim, _), *inner = parts[0].sizes.items()
    for part in parts:
        if list(part.sizes.items())[1:] != inner:
            raise BlrError(
                f"{part.file.location} has the grid {dict(part.sizes)}, but {parts[0].file.location} has "
                f"{dict(parts[0].sizes)}. Only the first dimension may differ between files."
            )
    return {dim: sum(next(iter(part.sizes.values())) for part in parts), **dict(inner)}


def _grid_coordinates(parts: Sequence[OpenedFile]) -> dict[str, xr.Variable]:
    if len(parts) == 1:
        return dict(parts[0].grid_coordinates)
    by_location = {
        f"{part.file.location} (file {at})": part.grid_coordinates for at, part in enumerate(parts, 1)
    }
    return join_coordinates(by_location, next(iter(parts[0].sizes)))
