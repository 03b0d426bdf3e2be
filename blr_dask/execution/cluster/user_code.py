"""The user's own modules, which travel with each pass, so that any worker runs the code that the client has."""

import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from blr_dask.features.code import Dependencies


@dataclass(frozen=True)
class _Modules(MetaPathFinder, SourceLoader):  # type: ignore[misc]  # the stubs of its bases disagree
    """An importer of modules from their `sources`. Each keeps the path that it has on the client."""

    paths: dict[str, str]
    sources: dict[str, bytes]
    folders: frozenset[str]

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname in self.paths:
            return importlib.util.spec_from_file_location(fullname, self.paths[fullname], loader=self)
        below = next((name for name in self.paths if name.startswith(f"{fullname}.")), None)
        if below is None:
            return None
        package = ModuleSpec(fullname, None, is_package=True)  # a folder without __init__.py
        folder = _import_folder(below, self.paths[below]).joinpath(*fullname.split("."))
        package.submodule_search_locations = [str(folder)]
        return package

    def get_filename(self, fullname: str) -> str:
        return self.paths[fullname]

    def get_data(self, path: str) -> bytes:
        return self.sources[path] if path in self.sources else Path(path).read_bytes()


_shipped: ContextVar[_Modules | None] = ContextVar("shipped", default=None)
_lock = threading.Lock()
_installed: _Modules | None = None


def _import_folder(name: str, path: str) -> Path:
    """The entry of `sys.path` under which a module lies."""
    file = Path(path)
    return (file.parent if file.stem == "__init__" else file).parents[name.count(".")]


def _modules_of(functions: Sequence[Any]) -> _Modules | None:
    """The named functions' modules and those that they import from the same folder, but no library."""
    named = {each.partition(":")[0] for each in functions if isinstance(each, str)}
    found = Dependencies(own=set())
    paths = {}
    for name in named:
        found.add_module(name)
    for name in found.sources:
        with suppress(ImportError):  # it is reported where the function is first called
            spec = importlib.util.find_spec(name)
            if spec and spec.origin and spec.origin.endswith(".py") and Path(spec.origin).is_file():
                paths[name] = spec.origin
    folders = frozenset(str(_import_folder(name, paths[name])) for name in named & paths.keys())
    paths = {name: path for name, path in paths.items() if str(_import_folder(name, path)) in folders}
    sources = {path: Path(path).read_bytes() for path in paths.values()}
    return _Modules(paths, sources, folders) if paths else None


def _install(modules: _Modules) -> None:
    """A worker that outlives a run forgets that run's modules, which may have been edited since."""
    global _installed
    with _lock:
        if modules == _installed:
            return
        stale = {*modules.paths}
        if _installed:
            sys.meta_path.remove(_installed)
            stale |= {*_installed.paths}
        for name in stale | {each.partition(".")[0] for each in stale}:
            sys.modules.pop(name, None)
        sys.meta_path.insert(0, modules)
        sys.path.extend(modules.folders - {*sys.path})  # for imports that no source shows, on a shared disk
        _installed = modules


def _with_modules(modules: _Modules, work: Callable[[Any], Any], part: Any) -> Any:
    _install(modules)
    return work(part)


def with_shipped_code(work: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The work, which first installs on its worker the modules that are being shipped."""
    modules = _shipped.get()
    return partial(_with_modules, modules, work) if modules else work


@contextmanager
def shipping(functions: Sequence[Any]) -> Iterator[None]:
    """Send the modules of these `module:function` names with every pass that runs within this."""
    token = _shipped.set(_modules_of(functions))
    try:
        yield
    finally:
        _shipped.reset(token)
