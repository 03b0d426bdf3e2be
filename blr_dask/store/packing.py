"""Trees of plain values and arrays, as strict JSON beside a list of arrays. Nothing is ever pickled."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from blr_dask.features.custom import import_name

Arrays = list[NDArray[Any]]
_SMALL = 128  # an array this small goes into the JSON, which keeps every bit and spares a file


def pack(tree: Any) -> tuple[Any, Arrays]:
    arrays: Arrays = []

    def packed(node: Any) -> Any:
        if type(node) in (str, int):
            return node
        if isinstance(node, np.ndarray):
            if node.size <= _SMALL:
                return {
                    "$values": packed(node.ravel().tolist()),
                    "shape": [*node.shape],
                    "type": node.dtype.name,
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
            return [packed(each) for each in node]
        return import_name(node) if callable(node) else node

    return packed(tree), arrays


def unpack(node: Any, arrays: Sequence[NDArray[Any]]) -> Any:
    if isinstance(node, list):
        return [unpack(each, arrays) for each in node]
    if not isinstance(node, dict):
        return node
    if "$array" in node:
        return arrays[node["$array"]]
    if "$values" in node:
        return np.array(unpack(node["$values"], arrays), node["type"]).reshape(node["shape"])
    if "$sparse" in node:
        return csr_array(tuple(unpack(node["$sparse"], arrays)), tuple(node["shape"]))
    if "$float" in node:
        return float(node["$float"])
    return {key.removeprefix("$"): unpack(value, arrays) for key, value in node.items()}


def digest(tree: Any) -> str:
    plain, arrays = pack(tree)
    hashed = hashlib.sha256(json.dumps([plain, [each.shape for each in arrays]], sort_keys=True).encode())
    for each in arrays:
        hashed.update(np.ascontiguousarray(each).data)
    return hashed.hexdigest()[:32]


def jsonable(node: Any) -> Any:
    """Plain Python values for people and programs to read; a number that is not finite becomes None."""
    if isinstance(node, np.ndarray | np.generic):
        node = node.tolist()
    if isinstance(node, Mapping):
        return {key: jsonable(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [jsonable(each) for each in node]
    return None if isinstance(node, float) and not math.isfinite(node) else node
