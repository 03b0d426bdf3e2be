"""From format 2 to format 3. Each step changes a tree in place."""

from typing import Any

Tree = dict[str, Any]


def upgrade_fit(fit: Tree) -> None:
    """The tree that `model/stored.py` reads. Under `rejoin` it holds a second fit, of the same shape."""
    fit["smearing_sketches"] = fit["sketches"]
    _name_structures(fit)
    if fit["judged"]:
        upgrade_fit(fit["judged"])


def _name_structures(fit: Tree) -> None:
    """Format 2 told a statistic or a covariance by level from a dense one by its length."""

    def named(tree: list[Any], dense_length: int) -> list[Any]:
        return ["dense" if len(tree) == dense_length else "by_level", tree]

    fit["statistics"] = [named(each, 4) for each in fit["statistics"]]
    fit["forms"] = [named(each, 2) for each in fit["forms"]]
    fit["plain"] = fit["plain"] and named(fit["plain"], 4)


def upgrade_header(header: Tree) -> None:
    """The job's digests, the summary and the keys of the saved statistics."""
    header["summary_is_outdated"] = True


def upgrade_output(record: Tree) -> None:
    """The record of an output, whose `ledger` says which rows of the source it holds. That of totals is empty."""
