"""The difference between two manifests, against a count of the rows' values."""

from collections import Counter

import numpy as np
import pytest

from blr_dask.arrays.block import Block, Levels
from blr_dask.changes import difference as differences
from blr_dask.changes.hashes import RowHasher
from blr_dask.changes.manifest import Manifest, ManifestEntry
from blr_dask.sources import Request
from blr_dask.sources.values import TEXT
from blr_dask.storage.cache import StatisticsCache


@pytest.fixture
def compare(tmp_path):
    """Compares two sources, each a mapping from a file's name to its (x, t) rows."""
    store = StatisticsCache(str(tmp_path), "")

    def manifest(files):
        entries = []
        for name, rows in files.items():
            x, t = np.array(rows, float).T
            hasher = RowHasher(["t"], store)
            hasher.add(Block(len(x), {"x": x, "t": t}))
            entries.append(ManifestEntry(name, name, 0, len(x), None, tuple(hasher.finish())))
        return Manifest(Request(("x", "t")), ("t",), entries)

    def run(earlier, present):
        found = differences.difference(manifest(earlier), manifest(present), store)
        return found, np.concatenate([each.positions(store) for each in found.origins])

    return run


def rows_of(files):
    return [tuple(row) for rows in files.values() for row in rows]


@pytest.mark.parametrize("seed", range(20))
def test_the_kept_rows_are_the_intersection_of_two_multisets(compare, monkeypatch, seed):
    monkeypatch.setattr(differences, "BATCH_ROWS", 25)
    monkeypatch.setattr("blr_dask.changes.hashes.CHUNK_ROWS", 12)
    random = np.random.default_rng(seed)

    def files():
        names = random.choice(list("abcdefg"), 5, replace=False)
        return {name: random.integers(0, 7, (random.integers(1, 30), 2)) for name in sorted(names)}

    earlier = files()
    present = files() | {"renamed": next(iter(earlier.values()))}
    found, positions = compare(earlier, present)
    then = rows_of(earlier)
    now = rows_of(present)
    shared = (Counter(then) & Counter(now)).total()
    kept = np.flatnonzero(positions >= 0)
    assert [then[positions[row]] for row in kept] == [now[row] for row in kept]
    assert len(set(positions[kept])) == len(kept) == shared
    assert (found.added + found.corrected, found.withdrawn) == (len(now) - shared, len(then) - shared)
    assert found.corrected <= found.withdrawn


def day(number, shift=0):
    return [(10 * number + row, row * number + shift) for row in range(4)]


@pytest.mark.parametrize(
    ("present", "added_corrected_withdrawn"),
    [
        ({"all": day(2) + day(1)}, (0, 0, 0)),
        ({"1": day(1), "2": day(2), "again": day(2)}, (4, 0, 0)),
        ({"2": day(2), "3": day(3)}, (4, 0, 4)),
        ({"1": day(1), "2": day(3)}, (4, 0, 4)),
        ({"1": day(1), "2": day(2, shift=1)}, (0, 4, 4)),
        ({"1": day(1), "2": [(60 * x, t) for x, t in day(2)]}, (0, 4, 4)),
        ({"1": day(1), "2": [(99, 9), *day(2)[1:]]}, (0, 1, 1)),
        ({"1": day(1), "2": [*day(2)[:2], (99, 9), *day(2)[2:]]}, (1, 0, 0)),
        ({"all": [*day(3), *day(2), *day(1)[:2], (99, 9), day(1)[3]]}, (4, 1, 1)),
        ({"all": day(3) + day(2)}, (4, 0, 4)),
    ],
    ids=[
        "merged",
        "copied",
        "rolled",
        "replaced",
        "targets",
        "inputs",
        "first",
        "inserted",
        "compacted",
        "window",
    ],
)
def test_corrected_rows_are_told_from_added_ones(compare, present, added_corrected_withdrawn):
    found, _ = compare({"1": day(1), "2": day(2)}, present)
    assert (found.added, found.corrected, found.withdrawn) == added_corrected_withdrawn


def test_a_row_that_gains_its_target_is_added_and_nothing_is_withdrawn(compare):
    found, _ = compare({"1": [*day(1), (20, np.nan)]}, {"1": [*day(1), (20, 5)]})
    assert (found.added, found.corrected, found.withdrawn) == (1, 0, 0)


def test_rows_of_a_few_levels_are_not_taken_for_yesterday_s_by_chance(compare):
    random = np.random.default_rng(0)
    first, second, third = random.integers(0, 4, (3, 1000, 2))
    earlier = {"1": first, "2": second}
    found, _ = compare(earlier, {"2": second, "3": third})
    assert (found.added, found.withdrawn) == (1000, 1000)
    found, _ = compare(earlier, {"all": random.permutation(np.concatenate([first, second, third[:50]]))})
    assert (found.added, found.withdrawn) == (50, 0)
    found, _ = compare(earlier, {"all": np.concatenate([second, np.delete(first, 500, axis=0)])})
    assert (found.added, found.withdrawn) == (0, 1)


def hashes_of(block, targets, folder):
    hasher = RowHasher(targets, store := StatisticsCache(str(folder), ""))
    hasher.add(block)
    return store.get(*hasher.finish())["values"]


def test_a_hash_follows_the_values_and_not_their_type_or_coding(tmp_path):
    def hashes(**columns):
        return hashes_of(Block(3, **columns), [], tmp_path).tolist()

    same = [np.array([0, 7, -3]), np.array([-0.0, 7, -3], np.float32), np.array(["0", "7", "-3"], TEXT)]
    assert hashes(raw={"a": same[0]}) == hashes(raw={"a": same[1]}) == hashes(raw={"a": same[2]})
    gaps = [np.full(3, np.nan), np.full(3, "NaT", "M8[s]"), np.full(3, "", TEXT)]
    assert hashes(raw={"a": gaps[0]}) == hashes(raw={"a": gaps[1]}) == hashes(raw={"a": gaps[2]})
    codings = [Levels(np.array([0, 1, -1]), ("u", "v")), Levels(np.array([2, 0, -1]), ("v", "w", "u"))]
    assert hashes(levels={"a": codings[0]}) == hashes(levels={"a": codings[1]})
    for large in (2**60 + np.arange(3), (2**60 + np.arange(3)).astype(TEXT)):
        assert len(set(hashes(raw={"a": large}))) == 3


def test_rows_of_small_whole_numbers_do_not_collide(tmp_path):
    columns = np.indices((9,) * 6).reshape(6, -1) - 4.0
    block = Block(columns.shape[1], dict(zip("abcdet", columns, strict=True)))
    assert len(np.unique(hashes_of(block, ["t"], tmp_path))) == block.rows
