"""What Prefect may know of a job. It stores a flow's parameters in clear text, and shows them in its UI."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from blr_dask.locations import redact

_WITHHELD = "BLR_DASK_WITHHELD_OVERRIDES"  # in the environment, which a served run's process inherits
_MAY_HOLD_A_SECRET = re.compile(r"options|password|secret|token|credential", re.IGNORECASE)


def name_of(job_path: str) -> str:
    """Lower case and dashes, as an artifact's key needs. A file named `job` goes by its folder."""
    path = Path(job_path)
    name = path.parent.name if path.stem == "job" else path.stem
    return "-".join(re.findall("[a-z0-9]+", name.lower()))[:60] or "job"


@contextmanager
def withheld(overrides: Sequence[str]) -> Iterator[list[str]]:
    """Yields the overrides with a placeholder for each that could hold a credential."""
    shown = [
        f"{each.partition('=')[0]}=<withheld {number}>"
        if redact(each) != each or _MAY_HOLD_A_SECRET.search(each)
        else each
        for number, each in enumerate(overrides, 1)
    ]
    os.environ[_WITHHELD] = json.dumps({a: b for a, b in zip(shown, overrides, strict=True) if a != b})
    try:
        yield shown
    finally:
        os.environ.pop(_WITHHELD, None)


def restored(overrides: Sequence[str]) -> list[str]:
    real = json.loads(os.environ.get(_WITHHELD, "{}"))
    return [real.get(each, each) for each in overrides]
