"""What a user's function depends on: the user's modules that it can reach, and the values that it holds."""

import ast
import hashlib
import importlib.util
import inspect
import site
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from dask.tokenize import TokenizationError, tokenize


class Dependencies:
    """The `sources` of the user's modules by name, and a text for each of the `values` that no source shows.

    The user's modules are those of the packages in `own`, and any that are not installed as libraries.
    """

    def __init__(self, own: set[str]) -> None:
        self.own = own
        self.sources: dict[str, str] = {}
        self.values: list[str] = []
        self._ignored: dict[str, set[str]] = {}
        self._met: dict[int, Any] = {}

    def _users_spec(self, name: str) -> ModuleSpec | None:
        """Where a module of the user's lies, found without importing anything."""
        package, _, last = name.rpartition(".")
        if package:
            parent = self._users_spec(package)
            folders = list(parent.submodule_search_locations or ()) if parent else []
            found = PathFinder.find_spec(last, folders) if folders else None
            return getattr(sys.modules.get(name), "__spec__", found) if found else None
        with suppress(ImportError, ValueError):
            if name != "blr_dask" and (spec := importlib.util.find_spec(name)):
                places = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
                if name in self.own or any(not _is_library(Path(str(place))) for place in places):
                    return spec
        return None

    def add_module(self, name: str) -> None:
        """A module, its packages, and all that they import anywhere in their text."""
        if not name or name in self.sources or not (spec := self._users_spec(name)) or not spec.has_location:
            return
        content = Path(str(spec.origin)).read_bytes() if Path(str(spec.origin)).is_file() else b""
        self.sources[name] = hashlib.sha256(content).hexdigest()
        parent = name.rpartition(".")[0]
        self.add_module(parent)
        with suppress(SyntaxError, ValueError):  # a compiled module
            tree = ast.parse(content)
            self._ignored[name] = {*_literal_names(tree), *_cache_names(tree)}
            for imported in _imports(tree, name if spec.submodule_search_locations else parent):
                self.add_module(imported)

    def add_value(self, value: Any) -> None:
        """A value, and all that it holds."""
        if isinstance(value, str | bytes | int | float | complex | np.generic | None):
            self.values.append(str(value))
        elif id(value) not in self._met:
            self._met[id(value)] = value  # held, so that no other value takes its id
            for each in self._contents(value):
                self.add_value(each)

    def _contents(self, value: Any) -> list[Any]:
        if isinstance(value, np.ndarray):
            return [
                value.shape,
                value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).digest(),
            ]
        if isinstance(value, list | tuple):
            return [len(value), *value]
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, ModuleType):
            self.add_module(value.__name__)
            return []
        if isinstance(value, FunctionType):
            return self._held_by(value)
        if hasattr(value, "__wrapped__"):  # such as a cached or a compiled function
            return [value.__wrapped__]
        kind = value if isinstance(value, type) else type(value)
        self.add_module(kind.__module__)
        if kind.__module__ in self.sources:
            methods = [each for each in vars(kind).values() if isinstance(each, FunctionType)]
            return methods if value is kind else [kind, object.__getstate__(value)]
        if isinstance(value, type | np.ufunc) or inspect.isbuiltin(value):
            return []
        try:
            return [tokenize(value, ensure_deterministic=True)]
        except TokenizationError:  # such as a lock or an open file
            return []

    def _held_by(self, function: FunctionType) -> list[Any]:
        """The values in its closure and defaults, and the computed globals that it names."""
        held = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the cell is empty
                held.append(cell.cell_contents)
        module = function.__globals__.get("__name__", "")
        self.add_module(module)
        if module not in self.sources:  # a library's decorator may wrap a function of the user's
            return [each for each in held if isinstance(each, FunctionType)]
        held += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        names = sorted(set(_names(function.__code__)))
        spaces = {module: function.__globals__}
        waiting = [module]
        while waiting:
            space = waiting.pop()
            for name in names:
                if name in spaces[space] and name not in self._ignored.get(space, ()):
                    held.append(value := spaces[space][name])
                    if (
                        isinstance(value, ModuleType)
                        and value.__name__ not in spaces
                        and self._users_spec(value.__name__)
                    ):
                        self.add_module(value.__name__)
                        spaces[value.__name__] = vars(value)
                        waiting.append(value.__name__)
        return held


def _is_library(path: Path) -> bool:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return "site-packages" in path.parts or any(path.is_relative_to(folder) for folder in folders)


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """The names that may be modules."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _literal_names(tree: ast.Module) -> Iterator[str]:
    """The globals that are set once, to a literal, so that the source shows their values."""
    stores = Counter(
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )
    for node in tree.body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            with suppress(ValueError, TypeError):
                ast.literal_eval(node.value)
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                yield from (
                    each.id for each in targets if isinstance(each, ast.Name) and stores[each.id] == 1
                )


def _cache_names(tree: ast.Module) -> Iterator[str]:
    """The globals that functions write to, whose values change as they run."""
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        for node in ast.walk(function):
            match node:
                case ast.Global(names=names):
                    yield from names
                case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store()):
                    yield name


def _names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that some code names, with those of the functions inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
