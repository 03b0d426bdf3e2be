"""From format 2 to format 3. Each step changes a tree in place."""

from typing import Any

Tree = dict[str, Any]


def upgrade_fit(fit: Tree) -> None:
    """The tree that `model/stored.py` reads. Under `rejoin` it holds a second fit, of the same shape."""
    fit["smearing_sketches"] = fit["sketches"]
    if fit["judged"]:
        upgrade_fit(fit["judged"])


def upgrade_header(header: Tree) -> None:
    """The job's digests, the summary and the keys of the saved statistics."""
    header["summary_is_outdated"] = True


def upgrade_output(record: Tree) -> None:
    """The record of an output, whose `ledger` says which rows of the source it holds. That of totals is empty."""
