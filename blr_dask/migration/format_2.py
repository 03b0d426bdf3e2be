"""From format 2 to format 3. Each step changes a tree in place."""

from itertools import accumulate
from typing import Any

Tree = dict[str, Any]


def upgrade_fit(fit: Tree) -> None:
    """The tree that `model/stored.py` reads. Under `rejoin` it holds a second fit, of the same shape."""
    fit["live_series"] = None
    fit["smearing_sketches"] = fit["sketches"]
    fit["chosen_keys"] = []
    fit["has_student_intervals"] = False
    fit["has_floors"] = False
    fit["chosen_terms"] = list(range(len(fit["terms"]))) if fit["notes"] else []  # only a search left notes
    _name_structures(fit)
    for posterior in fit["posteriors"]:
        posterior["undetermined"] = None
    _note_lost_rows(fit["placement"], fit["inventory"])
    if fit["judged"]:
        upgrade_fit(fit["judged"])


def _name_structures(fit: Tree) -> None:
    """Format 2 told a statistic or a covariance by level from a dense one by its length."""

    def named(tree: list[Any], dense_length: int) -> list[Any]:
        return ["dense" if len(tree) == dense_length else "by_level", tree]

    fit["statistics"] = [named(each, 4) for each in fit["statistics"]]
    fit["forms"] = [named(each, 2) for each in fit["forms"]]
    fit["plain"] = fit["plain"] and named(fit["plain"], 4)


def _note_lost_rows(placement: Tree, inventory: Tree) -> None:
    """Format 2 listed the spans that placed the model. One whose end an append has moved is not lost."""
    placed = placement.pop("spans")
    cuts = inventory["cuts"]
    placement["has_lost_rows"] = not placed or any(
        key not in inventory["spans"] and (stop in cuts.get(name, [stop]) or stop > cuts[name][-1])
        for key, (name, stop) in placed.items()
    )


def upgrade_header(header: Tree) -> None:
    """The job's digests, the summary and the keys of the saved statistics."""
    header["summary_is_outdated"] = True
    absent: Tree = {"chosen": None, "pinned": None, "notes": [], "transform": None, "rows_filtered": 0}
    header["summary"] = absent | header["summary"]


def upgrade_output(record: Tree) -> None:
    """The record of an output, whose `ledger` says which rows of the source it holds. That of totals is empty."""
    if not (ledger := record["ledger"]):
        return
    names, locations, starts, stops, versions, fingerprints, checksums = zip(
        *ledger.pop("entries"), strict=True
    )
    entries = [list(each) for each in zip(names, starts, stops, fingerprints, locations, strict=True)]
    ledger["manifest"] = {"request": ledger.pop("request"), "targets": [], "entries": entries}
    ledger["stops"] = list(accumulate(stop - start for start, stop in zip(starts, stops, strict=True)))
    ledger["versions"] = [[version] for version in versions]
    ledger["sizes"] = {}
    ledger["unverified"] = {"checksums": checksums}  # see output_checks.py
