"""Trees of plain values and arrays, as strict JSON beside a list of arrays. Nothing is ever pickled."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from blr_dask.features.custom import import_name

Arrays = list[NDArray[Any]]
_SMALL = 128  # an array this small goes into the JSON, which keeps every bit and spares a file
_PLAIN = {str, int, bool, type(None)}
_SORTED_JSON = json.JSONEncoder(sort_keys=True)


def _list_as_arrays(values: Sequence[Any]) -> dict[str, Any] | None:
    """A list of texts, or of numbers with None for those that are not finite, in arrays. None for any other."""
    types = set(map(type, values))
    if types <= {str, np.str_}:
        joined = np.frombuffer("".join(values).encode(errors="surrogatepass"), np.uint8)
        return {"$texts": joined, "lengths": np.fromiter(map(len, values), np.int64, len(values))}
    if types <= {float, type(None)}:
        numbers = np.array(values, float)
        if np.isnan(numbers).sum() == values.count(None):
            return {"$numbers": numbers}
    return None


def pack(tree: Any, long_lists_as_arrays: bool = True) -> tuple[Any, Arrays]:
    """The tree as JSON values, and the arrays that they refer to by number."""
    arrays: Arrays = []

    def packed(node: Any) -> Any:
        if type(node) in _PLAIN:
            return node
        if type(node) in (list, tuple) and len(node) <= _SMALL:
            return [each if type(each) in _PLAIN else packed(each) for each in node]
        if isinstance(node, np.ndarray):
            if node.size <= _SMALL or node.dtype.kind in "OUT":
                return {
                    "$values": packed(node.ravel().tolist()),
                    "shape": [*node.shape],
                    "type": node.dtype.char if node.dtype.kind in "UT" else node.dtype.name,
                }
            arrays.append(node)
            return {"$array": len(arrays) - 1}
        if isinstance(node, csr_array):
            return {"$sparse": packed([node.data, node.indices, node.indptr]), "shape": packed(node.shape)}
        if isinstance(node, np.generic):
            node = node.item()
        if isinstance(node, float) and not math.isfinite(node):
            return {"$float": repr(node)}
        if isinstance(node, Mapping):
            # Users' column names are keys too, and may look like our markers.
            return {"$" * key.startswith("$") + key: packed(value) for key, value in node.items()}
        if isinstance(node, list | tuple):
            if long_lists_as_arrays and len(node) > _SMALL and (parts := _list_as_arrays(node)):
                return {key: packed(each) for key, each in parts.items()}
            return [packed(each) for each in node]
        return import_name(node) if callable(node) else node

    return packed(tree), arrays


def unpack(node: Any, array: Callable[[int], NDArray[Any]]) -> Any:
    """The tree that was packed, or any branch of it. `array` gives an array by its number."""
    if isinstance(node, list):
        return [unpack(each, array) for each in node]
    if not isinstance(node, dict):
        return node
    if "$array" in node:
        return array(node["$array"])
    if "$values" in node:
        return np.array(unpack(node["$values"], array), node["type"]).reshape(node["shape"])
    if "$sparse" in node:
        return csr_array(tuple(unpack(node["$sparse"], array)), tuple(node["shape"]))
    if "$texts" in node:
        joined = unpack(node["$texts"], array).tobytes().decode(errors="surrogatepass")
        ends = np.cumsum(unpack(node["lengths"], array)).tolist()
        return [joined[start:stop] for start, stop in pairwise([0, *ends])]
    if "$numbers" in node:
        return [None if math.isnan(each) else each for each in unpack(node["$numbers"], array).tolist()]
    if "$float" in node:
        return float(node["$float"])
    return {key.removeprefix("$"): unpack(value, array) for key, value in node.items()}


def digest(tree: Any) -> str:
    """A name for a tree's content. Stored models hold such names, so it must stay the same in every release."""
    plain, arrays = pack(tree, long_lists_as_arrays=False)
    hashed = hashlib.sha256(_SORTED_JSON.encode([plain, [each.shape for each in arrays]]).encode())
    for each in arrays:
        hashed.update(np.ascontiguousarray(each).data)
    return hashed.hexdigest()[:32]


def jsonable(node: Any) -> Any:
    """Plain Python values for people and programs to read; a number that is not finite becomes None."""
    if isinstance(node, np.ndarray) and node.dtype.kind == "f" and np.isfinite(node).all():
        return node.tolist()
    if isinstance(node, np.ndarray | np.generic):
        node = node.tolist()
    if isinstance(node, Mapping):
        return {key: jsonable(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return list(node) if set(map(type, node)) <= {str} else [jsonable(each) for each in node]
    return None if isinstance(node, float) and not math.isfinite(node) else node
