"""What `import blr_dask` offers."""

import subprocess
import sys

import pytest


@pytest.mark.processes
def test_a_class_shows_its_keys_before_its_first_use():
    code = "import inspect, blr_dask; print(inspect.signature(blr_dask.Spline).parameters['size'].default)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "10\n"
