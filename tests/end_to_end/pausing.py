"""A feature function that stops a worker in the middle of a pass, for as long as a test wants."""

import os
import time
from pathlib import Path

import numpy as np
from distributed.worker import thread_state

SIGNALS = "BLR_TEST_SIGNALS"


def features(points):
    """While the file `hold` exists, three partitions go through, and each later one waits."""
    folder = Path(os.environ.get(SIGNALS, ""))
    is_a_partition = hasattr(thread_state, "execution_state") and len(points) > 100  # not the survey's probe
    if is_a_partition and (folder / "hold").exists():
        with (folder / "calls").open("a") as calls:
            calls.write(".")
        if (folder / "calls").stat().st_size > 3:
            (folder / f"held-{os.getpid()}").touch()
            while (folder / "hold").exists():
                time.sleep(0.02)
    return np.column_stack([points, points**2])
