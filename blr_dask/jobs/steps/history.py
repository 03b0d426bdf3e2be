"""The rows of a model's history: what each run or rollback did, and the figures that it saw."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from blr_dask.locations import redact
from blr_dask.report.text import Figures
from blr_dask.storage.history import History
from blr_dask.storage.models import ModelStore

RECENT_ROWS = 90  # what a run reads of the history, so that its cost does not grow with the nights


class Verdict(StrEnum):
    """How a run ended, as far as the model goes."""

    PUBLISHED = "published"
    UNCHANGED = "unchanged"
    REJECTED = "rejected"
    FAILS_GATE = "fails its gate"
    FAILED = "failed"
    CANCELLED = "cancelled"
    ROLLED_BACK = "rolled back"


def _overall(evaluation: Figures | None) -> dict[str, Any] | None:
    if evaluation is None:
        return None
    targets = {name: {**figures, "by": {}} for name, figures in evaluation["targets"].items()}
    return {**evaluation, "targets": targets}


def _row(time: datetime, version: str | None, verdict: Verdict, **known: Any) -> dict[str, Any]:
    unknown = dict.fromkeys(("rows", "rows_read", "evaluation", "forward", "corrected", "message"))
    return (
        {"time": f"{time:%Y-%m-%dT%H:%M:%SZ}", "version": version, "verdict": verdict.value} | unknown | known
    )


def record(
    store: ModelStore,
    verdict: Verdict,
    *,
    rows: int | None = None,
    rows_read: int | None = None,
    evaluation: Figures | None = None,
    forward: Figures | None = None,
    corrected: Figures | None = None,
    message: str | None = None,
) -> None:
    """Add a row. Its version is the one that is current afterwards, and its figures lose their segments."""
    row = _row(
        datetime.now(UTC),
        store.current(),
        verdict,
        rows=rows,
        rows_read=rows_read,
        evaluation=_overall(evaluation),
        forward=_overall(forward),
        corrected=_overall(corrected),
        message=message and redact(message),
    )
    History(store.location).add(row)


def history(store: ModelStore, most: int | None = None) -> list[dict[str, Any]]:
    """The newest `most` rows, or all, oldest first.

    A kept version that no run recorded, such as one from `model.save`, gets a row of its own.
    """
    rows = [row | {"corrected": row.get("corrected")} for row in History(store.location).rows(most)]
    recorded = {row["version"] for row in rows if row["verdict"] == Verdict.PUBLISHED}
    earliest = rows[0]["time"] if len(rows) == most else ""
    for version in reversed(store.history()):
        row = _row(datetime.fromisoformat(version.split("-")[1]), version, Verdict.PUBLISHED)
        if version not in recorded and row["time"] > earliest:
            is_later = [(each["version"] or "") >= version or each["time"] > row["time"] for each in rows]
            rows.insert([*is_later, True].index(True), row)
    return rows
