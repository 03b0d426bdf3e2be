"""Which dimensions of a set of arrays are the rows, and which columns the arrays then supply."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from blr_dask.errors import BlrError
from blr_dask.sources.column_types import UNREADABLE, Column
from blr_dask.sources.schema import NameMatcher, Schema, members

ROW = "row"
_MEMBER = re.compile(r"(.*)\[\d+\]\s*")
_MOST_UNASKED_COLUMNS = 10_000


@dataclass(frozen=True)
class GridVariable:
    """An array's description. `chunks` has, per axis, a regular length or every length; None in memory."""

    sizes: Mapping[str, int]
    column: Column | None
    item_bytes: int
    chunks: Sequence[int | tuple[int, ...]] | None = None
    is_coordinate: bool = False
    refusal: str = UNREADABLE  # why it has no `column`

    def describe(self) -> str:
        """The dimensions and their lengths, for a message."""
        return "(" + ", ".join(f"{dim}: {size:,}" for dim, size in self.sizes.items()) + ")"


@dataclass(frozen=True)
class GridLayout:
    """A grid of rows and its columns.

    `origins` has each column's variable and, in a matrix, its position along the extra dimension.
    """

    sizes: Mapping[str, int]
    schema: Schema
    origins: Mapping[str, tuple[str, int | None]]
    coordinates: tuple[str, ...]


def lay_out(
    variables: Mapping[str, GridVariable], place: str, requested: Sequence[str], anchor: Sequence[str]
) -> GridLayout:
    """The grid that the `anchor` variables span, or else the requested ones, and the columns on it."""
    names = NameMatcher(variables, place)
    anchor = [name for name in anchor if names.get(name) is not None or name in requested]
    sizes = _grid(variables, names, anchor or requested)
    asked = {_variable_of(name, names)[0] for name in (*requested, *anchor)}
    grid = GridVariable(sizes, None, 0).describe()
    columns = {}
    refused = {}
    matrices = {}
    origins: dict[str, tuple[str, int | None]] = {}
    for name, variable in variables.items():
        extra = [size for dim, size in variable.sizes.items() if dim not in sizes]
        fits = all(sizes.get(dim, size) == size for dim, size in variable.sizes.items())
        if variable.column is None:
            refused[name] = variable.refusal
        elif not fits or len(extra) > 1 or (extra and len(variable.sizes) == 1):
            refused[name] = (
                f"has the shape {variable.describe()}, which does not fit the rows, {grid}. "
                "Give the arrays the same dimensions and lengths."
            )
        elif not extra:
            columns[name] = variable.column
            origins[name] = (name, None)
        elif name in asked or extra[0] <= _MOST_UNASKED_COLUMNS:
            matrices[name] = extra[0]
            for position, member in enumerate(members(name, extra[0])):
                columns[member] = variable.column
                origins[member] = (name, position)
    coordinates = tuple(name for name in variables if variables[name].is_coordinate and name in columns)
    return GridLayout(sizes, Schema(place, columns, refused, matrices), origins, coordinates)


def _variable_of(name: str, names: NameMatcher) -> tuple[str, bool]:
    """The variable that supplies a column, and whether the column is one of a matrix."""
    member = _MEMBER.fullmatch(name)
    if member and names.get(name) is None and (matrix := names.get(member[1])) is not None:
        return matrix, True
    return names[name], False


def _grid(
    variables: Mapping[str, GridVariable], names: NameMatcher, deciding: Sequence[str]
) -> dict[str, int]:
    sizes: dict[str, int] = {}
    found = dict.fromkeys(_variable_of(name, names) for name in deciding)
    for name, is_member in sorted(found, key=lambda each: (each[1], -len(variables[each[0]].sizes))):
        own = dict(variables[name].sizes)
        if is_member and own:
            unmatched = [dim for dim in own if dim not in sizes]
            del own[(unmatched or list(own))[-1]]
        sizes |= {dim: size for dim, size in own.items() if dim not in sizes}
    data = [each for each in variables.values() if each.sizes and not each.is_coordinate]
    if not sizes:
        shapes = Counter(tuple(each.sizes.items()) for each in data or variables.values() if each.sizes)
        if not shapes:
            raise BlrError(f"There are no arrays with rows in {names.place}. Give a table of columns.")
        return dict(max(shapes, key=lambda shape: (shapes[shape], -len(shape))))
    if any(list(variables[name].sizes) == list(sizes) for name, _ in found):
        return sizes
    # No deciding variable spans the grid, so take the order of the axes from one that does.
    order = next((each.sizes for each in data if sizes.keys() <= each.sizes.keys()), sizes)
    return {dim: sizes[dim] for dim in order if dim in sizes}
