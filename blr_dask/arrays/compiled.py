"""Numba's settings. Import this lazily: many models never need the compiler, which is slow to load."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, sigutils


class _OptionalCache(caching.FunctionCache):
    """Numba's cache of one function, in a folder for this kind of CPU. A fault in it only costs a compilation.

    Numba numbers its files without a lock, so processes that compile together can overwrite each other's code.
    """

    def __init__(self, function: Callable[..., Any], cpu: object) -> None:
        super().__init__(function)
        self._folder = Path(self.cache_path, f"cpu-{hashlib.sha256(repr(cpu).encode()).hexdigest()[:12]}")
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = caching.IndexDataCacheFile(str(self._folder), self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            found = super().load_overload(sig, target_context)
            if found and found.signature.args == sigutils.normalize_signature(sig)[0]:
                return found
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            self._folder.mkdir(exist_ok=True)
            super().save_overload(sig, data)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use, release the GIL, and cache the result where there is somewhere to write."""
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"})(function)
    if dispatcher is not function:  # NUMBA_DISABLE_JIT leaves the function as it is
        with suppress(RuntimeError):  # neither the install nor the user's cache folder is writable
            dispatcher._cache = _OptionalCache(function, dispatcher.targetctx.codegen().magic_tuple())
    return dispatcher
