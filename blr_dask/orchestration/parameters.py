"""What Prefect may know of a job. It stores a flow's parameters in clear text, and shows them in its UI."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from blr_dask.errors import BlrError
from blr_dask.jobs import Job, load_job
from blr_dask.jobs.document import read_keys
from blr_dask.jobs.steps.history import Verdict, record
from blr_dask.locations import absolute, redact
from blr_dask.storage.models import ModelStore

_WITHHELD = "BLR_DASK_WITHHELD_OVERRIDES"  # in the environment, which a served run's process inherits
_MAY_HOLD_A_SECRET = re.compile(r"options|password|secret|token|credential", re.IGNORECASE)


@dataclass(frozen=True)
class Identity:
    """A job's name in Prefect, and its model's location if the job file gives one."""

    name: str
    model: str | None

    def run_name(self) -> str:
        """The name of a run that starts now."""
        return f"{self.name}-{datetime.now(UTC):%Y%m%d-%H%M%S}"


def _slug(text: object) -> str:
    """The text in lower case and dashes, as an artifact's key needs."""
    return "-".join(re.findall("[a-z0-9]+", str(text).lower()))[:60]


def identity_of(job_path: str | os.PathLike[str], overrides: Sequence[str]) -> Identity:
    """The identity of a job, even of one that is not valid. A file named `job` goes by its folder."""
    path = Path(absolute(job_path))
    keys: dict[str, Any] = {}
    for settings in ((), overrides):
        with suppress(BlrError):
            keys = read_keys(path, settings)
    name = _slug(keys.get("name", "")) or _slug(path.parent.name if path.stem == "job" else path.stem)
    model = keys.get("model")
    return Identity(name or "job", absolute(model, path.parent) if isinstance(model, str) else None)


def load_or_record(job_path: str | os.PathLike[str], overrides: Sequence[str]) -> Job:
    """The job. If it is not valid, the history of the model that it names gets a failed run."""
    try:
        return load_job(job_path, overrides)
    except BlrError as error:
        with suppress(OSError, BlrError):  # the job's own error is the one to tell
            if (model := identity_of(job_path, overrides).model) and (store := ModelStore(model)).exists():
                with store.writing():
                    record(store, Verdict.FAILED, message=str(error))
        raise


@contextmanager
def withheld(overrides: Sequence[str]) -> Iterator[list[str]]:
    """The overrides, with a placeholder for each that could hold a credential."""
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
    """The overrides, with what `withheld` took out of them."""
    real = json.loads(os.environ.get(_WITHHELD, "{}"))
    return [real.get(each, each) for each in overrides]
