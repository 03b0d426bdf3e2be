"""A model's folder under damage, loss and the files of others."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import blr_dask
from blr_dask import BlrError
from blr_dask.jobs import steps
from blr_dask.storage import files, models
from blr_dask.storage.cache import StatisticsCache
from blr_dask.storage.models import ModelStore
from blr_dask.storage.packing import digest
from tests.oracles import close, table

PUBLIC = xr.Dataset({"weight_mean": ("feature", [1.0, 2.0])}, {"feature": np.array(["a", "b"], object)})
TREE = {"header": {"rows": 3}, "fit": np.arange(200.0)}


def publish(folder, tree=TREE):
    store = ModelStore(str(folder))
    with store.writing():
        return store.publish(PUBLIC, tree)


def flips(path, step):
    """Yields with one bit of the file flipped, at every `step`th byte, and then restores it."""
    sound = path.read_bytes()
    for place in range(0, len(sound), step):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 1 << place % 8]) + sound[place + 1 :])
        yield
    path.write_bytes(sound)


def test_a_flipped_bit_or_a_lost_file_in_a_version_is_an_error_that_names_it(tmp_path):
    store, version = ModelStore(str(tmp_path)), publish(tmp_path)
    folder = tmp_path / "versions" / version
    for name in files.walk(str(folder)):
        for _ in flips(path := folder / name, path.stat().st_size // 7):
            with pytest.raises(BlrError, match=re.escape(f"{version}/{name}")):
                store.read(version)
        path.rename(tmp_path / "aside")
        with pytest.raises(BlrError, match=f"damaged.*{re.escape(name)}"):
            store.read(version)
        (tmp_path / "aside").rename(path)
    assert store.read(version)["header"] == TREE["header"]


def test_a_flipped_bit_in_the_pointer_is_an_error_that_names_it(tmp_path):
    publish(tmp_path)
    for _ in flips(tmp_path / "current.json", 1):
        with pytest.raises(BlrError, match=r"current\.json.*blr rollback .* --to 1"):
            ModelStore(str(tmp_path)).current()


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_text("{}")], ids=["lost", "emptied"])
def test_without_its_pointer_a_model_keeps_every_version_until_one_is_chosen(job, tmp_path, harm):
    table().to_parquet(tmp_path / "rows.parquet")
    job, store = job(source="rows.parquet"), ModelStore(str(tmp_path / "model"))
    versions = [steps.train(job, refit=True).model.version for _ in range(3)]
    harm(tmp_path / "model/current.json")
    for step in (lambda: steps.train(job, refit=False), store.rollback, lambda: blr_dask.load(job.model)):
        with pytest.raises(BlrError, match=r"All are kept.*blr rollback .* --to 3"):
            step()
    store.rollback("2")
    assert (blr_dask.load(job.model).version, store.history()) == (versions[1], versions)
    assert steps.train(job, refit=True).model.version.startswith("0004")


def test_a_rollback_passes_over_withdrawn_versions_and_remembers_them(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "KEPT_VERSIONS", 3)
    store = ModelStore(str(tmp_path))
    first, second = publish(tmp_path), publish(tmp_path)
    assert store.rollback() == first
    third = publish(tmp_path)
    assert store.rollback() == first
    assert store.withdrawn() == {second, third}
    assert store.rollback("3") == third
    assert store.withdrawn() == {second}
    fourth = publish(tmp_path)
    assert store.rollback() == third
    with pytest.raises(BlrError, match=f"no version before.*--to.*{second}"):
        store.rollback()
    publish(tmp_path)
    assert second not in store.history()
    assert store.withdrawn() == {second, fourth}


def test_withdrawn_versions_are_known_from_the_history_when_the_pointer_is_lost(job, tmp_path):
    table().to_parquet(tmp_path / "rows.parquet")
    job = job(source="rows.parquet")
    store = ModelStore(job.model)
    first, second = (steps.train(job, refit=True).model.version for _ in range(2))
    steps.rollback(store)
    steps.train(job, refit=True)
    (tmp_path / "model/current.json").unlink()
    store.rollback("3")
    assert store.withdrawn() == {second}
    assert store.rollback() == first


def test_a_full_fit_replaces_a_damaged_version(job, tmp_path):
    table().to_parquet(tmp_path / "rows.parquet")
    job = job(source="rows.parquet")
    (tmp_path / "model/versions" / steps.train(job, refit=True).model.version / "zarr.json").write_text("{")
    with pytest.raises(BlrError, match=r"zarr\.json.*blr fit"):
        steps.train(job, refit=False)
    assert steps.train(job, refit=True).model.version == blr_dask.load(job.model).version


def test_a_pointer_from_an_old_backup_costs_no_later_version(tmp_path):
    publish(tmp_path)
    backup, second = (tmp_path / "current.json").read_bytes(), publish(tmp_path)
    (tmp_path / "current.json").write_bytes(backup)
    assert publish(tmp_path).startswith("0003")
    assert ModelStore(str(tmp_path)).rollback("2") == second


def test_versions_of_both_formats_roll_back_and_expire_without_the_user_s_files(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "KEPT_VERSIONS", 2)
    shutil.unpack_archive(Path(__file__).parent / "stored/format-1.zip", tmp_path)
    store = ModelStore(str(folder := tmp_path / "blocks"))
    old = blr_dask.load(folder)
    first = old.version
    old.save(folder)
    second = old.version
    close(blr_dask.load(folder).posterior.weight_mean, old.posterior.weight_mean)
    assert store.rollback() == first == blr_dask.load(folder).version
    theirs = [
        *(
            f"versions/{each}/{name}"
            for each in (first, second)
            for name in ("notes.txt", "weight_mean/c/notes.txt")
        ),
        "versions/best/zarr.json",
        "versions/0000-20200101T000000Z-0000/zarr.json",
        "evaluations/mine.npz",
    ]
    for path in theirs:
        files.write(f"{folder}/{path}", b"mine")
    store.write_evaluation(first, {})
    kept = tuple(f"versions/{publish(folder)}" for _ in range(2))
    left = [path for path in files.walk(str(folder)) if not path.startswith(kept)]
    assert left == sorted([".lock", "current.json", *theirs])


def test_long_lists_go_into_arrays_and_come_back_the_same(tmp_path):
    levels = [f"{number}é\0" for number in range(100_000)] + ["", "\udc80"]
    tree = {
        "header": {"names": levels, "mean": [0.1, None] * 50_000},
        "fit": [[np.inf] * 200, [1, "a"] * 200],
    }
    store, version = ModelStore(str(tmp_path)), publish(tmp_path, tree)
    assert (tmp_path / "versions" / version / "zarr.json").stat().st_size < 30_000
    assert store.read(version) == tree
    assert store.header(version) == tree["header"]


def test_a_digest_is_that_of_the_first_release():
    """Or else a job with a long list would no longer update its model."""
    assert (
        digest({"levels": [str(number) for number in range(200)], "edges": [0.5] * 200})
        == "c6ce649a239d07cf7ac43d9f8796aa95"
    )


def test_any_damage_to_a_saved_result_is_a_miss(tmp_path):
    cache, (key, other) = StatisticsCache(str(tmp_path), ""), map(digest, "ab")
    cache.put(key, TREE)
    misses = 0
    for _ in flips(tmp_path / f"{key}.npz", 7):
        if (found := cache.get(key)) is None:
            misses += 1
        else:  # the bit was of a date in the zip, or the like
            assert found["header"] == TREE["header"] and (found["fit"] == TREE["fit"]).all()
    assert misses > 250
    (tmp_path / f"{key}.npz").rename(tmp_path / f"{other}.npz")
    (tmp_path / f"{key}.npz").mkdir()
    cache.put(key, TREE)
    assert cache.get(key) is None and cache.get(other) is None


def test_only_our_entries_leave_the_cache(tmp_path):
    cache, (kept, stale, theirs) = StatisticsCache(str(tmp_path), ""), map(digest, "abc")
    for key in (kept, stale):
        cache.put(key, TREE)
    shutil.copy(tmp_path / f"{stale}.npz", tmp_path / "backup.npz")
    np.savez(tmp_path / f"{theirs}.npz", [1])
    (tmp_path / f".{stale}.npz.0123abcd.partial").touch()
    cache.keep_only([kept])
    assert files.entries(str(tmp_path)) == sorted(["backup.npz", f"{kept}.npz", f"{theirs}.npz"])


def test_windows_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(BlrError, match=r"Windows.*WSL"):
        patch.setattr(sys, "platform", "win32")
        publish(tmp_path / "model")
    assert not (tmp_path / "model").exists()
