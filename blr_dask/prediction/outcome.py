"""The count of rows that were scored, and of those whose predictions need a word."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from blr_dask.arrays.keyed import added_by_key
from blr_dask.errors import listing
from blr_dask.rows.counts import merge_notes

_FEWEST_TO_DOUBT = 100  # rows, before unseen levels in most of them suggest a change of spelling


@dataclass(frozen=True)
class Outcome:
    """What became of some rows. `reused` ones were written by an earlier run.

    `incomplete` rows lack an input and `inestimable` ones ask what the fit cannot tell, so both got NaN.
    So did `groupless` ones, for which no model of `per` has the weights.
    `unseen` rows have a new level or gap, and those of them that are `unpredicted` got NaN for it. `far` counts,
    by column, the rows far outside its training range, and `respelled` the rows whose
    level was matched to another spelling, by a phrase that names both. `notes` are the readers' warnings, and
    `location` is where the predictions were written.
    """

    rows: int = 0
    reused: int = 0
    incomplete: int = 0
    unseen: int = 0
    unpredicted: int = 0
    inestimable: int = 0
    groupless: int = 0
    far: Mapping[str, int] = field(default_factory=dict)
    respelled: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()
    location: str = ""

    def __add__(self, other: "Outcome") -> "Outcome":
        return Outcome(
            rows=self.rows + other.rows,
            reused=self.reused + other.reused,
            incomplete=self.incomplete + other.incomplete,
            unseen=self.unseen + other.unseen,
            unpredicted=self.unpredicted + other.unpredicted,
            inestimable=self.inestimable + other.inestimable,
            groupless=self.groupless + other.groupless,
            far=added_by_key(self.far, other.far),
            respelled=added_by_key(self.respelled, other.respelled),
            notes=merge_notes(self.notes, other.notes),
        )

    def doubts(self) -> list[str]:
        """Warnings about the rows that the model cannot predict, or has to guess at."""
        found = []
        if self.unpredicted:
            found.append(
                f"{self.unpredicted:,} rows have a level that the fit never saw, or lack an input that it "
                "always had. The prior says nothing about such rows, so their predictions are NaN. Use the "
                "`evidence` prior, or fit on rows with those levels."
            )
        if self.inestimable:
            found.append(
                f"{self.inestimable:,} rows are not estimable: the training rows leave their combination of "
                "inputs undetermined, and so does the prior, so their predictions are NaN. Use the `evidence` "
                "prior, or fit on rows like them."
            )
        if self.groupless:
            found.append(
                f"{self.groupless:,} of {self.rows:,} rows are in a group that the fit never saw or that did "
                "not have enough rows, or have a level that no group had, so their predictions are NaN. "
                "Check their labels, or fit on rows of those groups."
            )
        if self.respelled:
            matches = (f"{match} ({count:,} rows)" for match, count in sorted(self.respelled.items()))
            found.append(
                "Some levels are spelt differently than in the fit, and were predicted as the level that "
                f"they match: {listing(matches, most=3)}. Spell them alike in the source, since a fit or an "
                "update on these rows would make each spelling a level of its own."
            )
        for name, count in self.far.items():
            found.append(
                f"{count:,} of {self.rows:,} rows lie far outside the training range of {name!r}. The model "
                "extrapolates there, and its intervals may be far too narrow. Check the column's units, or fit "
                "on rows that reach as far."
            )
        return found

    def warnings(self) -> list[str]:
        """All that a prediction should warn of."""
        found = [*self.notes, *self.doubts()]
        if not self.unpredicted and self.rows >= _FEWEST_TO_DOUBT and 2 * self.unseen > self.rows:
            found.append(
                f"{self.unseen:,} of {self.rows:,} rows have a level that the fit never saw, or lack an "
                "input that it always had. Check for empty columns, and for levels that are spelt "
                "differently."
            )
        return found
