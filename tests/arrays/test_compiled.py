"""Numba's cache, which may be shared, full or damaged."""

import errno
import os
import runpy
import subprocess
import sys

import pytest
from numba.core.caching import IndexDataCacheFile

MODULE = """
from blr_dask.arrays.compiled import compiled

@compiled
def doubled(x):
    return 2 * x

if __name__ == "__main__":
    assert doubled(2) == 4
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    (path := tmp_path / "doubling.py").write_text(MODULE)
    return path


def imported(module):
    """The function as a new process would find it."""
    return runpy.run_path(str(module), run_name=__name__)["doubled"]


def test_a_full_disk_costs_only_the_cache(module, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", full)
    assert imported(module)(2) == 4


def test_code_is_reused_unless_it_is_damaged_or_for_other_types(module, tmp_path):
    first = imported(module)
    assert (first(2), first(0.25)) == (4, 0.5)
    again = imported(module)
    assert again(2) == 4 and again.stats.cache_hits
    of_integers, of_floats = sorted(tmp_path.rglob("*.nbc"))
    of_floats.write_bytes(of_integers.read_bytes())  # as when two processes choose the same number
    of_integers.write_bytes(b"")
    assert (imported(module)(0.25), imported(module)(2)) == (0.5, 4)


@pytest.mark.processes
def test_each_kind_of_cpu_has_its_own_folder(module, tmp_path):
    imported(module)(2)
    subprocess.run([sys.executable, module], env={**os.environ, "NUMBA_CPU_NAME": "generic"}, check=True)
    assert len({path.parent for path in tmp_path.rglob("*.nbc")}) == 2
