"""What we may delete: folders are claimed in a record, with their members, before they are written or given up."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from blr_dask.storage import files
from blr_dask.storage.records import read_cached_record, write_record

# Below a member there is an array's metadata, a chunk, or a numbered mark of progress.
_WITHIN_MEMBER = re.compile(r"|zarr\.json|c(/\d+)*|\d+")
_ZARR_TEMPORARY = re.compile(r"\.[0-9a-f]{32}\.partial$")  # it stands in place of the suffix


def is_ours(path: str, members: Collection[str]) -> bool:
    """Whether a path within a folder is one that we write, given the names that we put at its top."""
    if temporary := _ZARR_TEMPORARY.search(path):
        stem = path[: temporary.start()]
        return is_ours(stem, members) or is_ours(f"{stem}.json", members)
    member, _, rest = files.intended(path).partition("/")
    return member in members and bool(_WITHIN_MEMBER.fullmatch(rest))


def remove_ours(location: str, members: Iterable[str]) -> None:
    """Remove our files from a folder, and the folder if that empties it."""
    members = set(members)
    files.remove_within(location, (path for path in files.walk(location) if is_ours(path, members)))
    files.remove_empty_folders(location, lambda path: is_ours(path, members))


@dataclass(frozen=True)
class Claims:
    """The record at `location` of those folders in `parent` that are ours to remove, unless they are in use.

    If the record is lost or damaged, nothing is removed.
    """

    location: str
    parent: str

    def read(self) -> dict[str, list[str]]:
        """The members of each claimed folder."""
        record = read_cached_record(self.location)
        return record["folders"] if record else {}

    def add(self, folders: Mapping[str, Iterable[str]]) -> None:
        """Claim folders, or more members of them."""
        claimed = self.read()
        for name, members in folders.items():
            claimed[name] = sorted({*claimed.get(name, ()), *members})
        write_record(self.location, {"folders": claimed})

    def settle(self, in_use: Collection[str | None], spared: Collection[str] = ()) -> None:
        """Remove every claimed folder that is not in use, and drop the claims. The `spared` stay, and stay claimed."""
        claimed = self.read()
        for name, members in claimed.items():
            if name not in in_use and name not in spared:
                remove_ours(f"{self.parent}/{name}", members)
        if remaining := {name: members for name, members in claimed.items() if name in spared}:
            write_record(self.location, {"folders": remaining})
        elif claimed:
            files.remove(self.location)
