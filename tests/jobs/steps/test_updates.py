"""An update reads only what is new, and equals a full fit on the same feature map."""

import logging

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import blr_dask
from blr_dask import BlrError, BlrWarning, GateError
from blr_dask.jobs import steps
from blr_dask.model import fitted_of
from blr_dask.storage.models import KEPT_VERSIONS, ModelStore
from tests.oracles import TERMS, close, store, table

NEW = table(20, seed=77)


def update(job):
    return steps.train(job, refit=False)


def equals_full_fit(job, model, **changes):
    full = blr_dask.fit(job.source, **job.spec().written() | changes)
    assert model.summary()["rows"] == full.summary()["rows"]
    close(model.predict(NEW).to_dataarray(), full.predict(NEW).to_dataarray(), 1e-7)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"solver": "qr", "holdout": 0.2},
        {"noise": {"kind": "ar1", "rho": 0.7, "series": "s"}},
        {"noise": {"kind": "blocks", "covariance": [[1, 0.5], [0.5, 2]]}},
    ],
)
def test_appended_rows_with_a_new_level(job, tmp_path, keys):
    store(table(220), tmp_path / "rows.zarr")
    job = job(features=TERMS, **keys)
    assert update(job).rows_read == 220
    store(table(90, seed=1).replace({"g": {"a": "ab"}}), job.source, append_dim="row")
    found = update(job)
    assert (found.action, found.rows_read, found.rows_reused) == ("update", 110, 200)
    assert found.model.summary()["features"][-4:] == ["g[a]", "g[ab]", "g[b]", "g[c]"]
    equals_full_fit(job, blr_dask.load(job.model))


def test_a_csv_file_that_grows_is_read_whole_but_only_its_last_lines_are_new(job, tmp_path):
    for number in (1, 2):
        table(500, seed=number).to_csv(tmp_path / f"{number}.csv", index=False)
    job = job(source="*.csv", features=TERMS)
    update(job)
    table(10).to_csv(tmp_path / "2.csv", index=False, header=False, mode="a")
    found = update(job)
    assert (found.rows_read, found.rows_reused, found.forward["targets"]["t"]["rows"]) == (510, 500, 10)
    equals_full_fit(job, found.model)


def test_nothing_new_reads_no_rows_and_makes_no_version(job, tmp_path, caplog, monkeypatch):
    store(table(6000), tmp_path / "rows.zarr", 2000)
    job = job(features=TERMS, holdout=0.2, intervals="calibrated")
    version = update(job).model.version
    monkeypatch.setattr(
        "blr_dask.rows.pipeline.RowPipeline.numbered", lambda *_: pytest.fail("rows were read")
    )
    with caplog.at_level(logging.INFO, "blr_dask"):
        again = update(job)
    assert (again.rows_read, again.model.version) == (0, version) and "Nothing is new" in caplog.text


def test_a_chunk_changed_in_place_is_read_again(job, tmp_path):
    store(table(200), tmp_path / "rows.zarr")
    job = job(features=TERMS, chunk_rows=50)
    update(job)
    zarr.open_array(tmp_path / "rows.zarr" / "t", mode="r+")[60] = 9.0
    found = update(job)
    assert found.rows_read == 50
    equals_full_fit(job, found.model)


@pytest.mark.parametrize(
    "keys",
    [
        {"holdout": 0.2},
        {"noise": {"kind": "ar1", "rho": -0.5}},
        {"prior": {"kind": "penalty", "strength": "cv", "folds": 3}},
    ],
)
def test_a_glob_of_daily_files_is_a_rolling_window(job, tmp_path, keys):
    (days := tmp_path / "days").mkdir()
    for day in range(1, 4):
        table(60 + day, seed=day).to_parquet(days / f"{day}.parquet")
    job = job(source="days/*.parquet", features=TERMS, **keys)
    update(job)
    (days / "1.parquet").unlink()
    table(70, seed=4).to_parquet(days / "4.parquet")
    found = update(job)
    assert found.rows_read == 70 and len(list((tmp_path / "model" / "saved").iterdir())) == 3
    equals_full_fit(job, found.model)


@pytest.mark.parametrize(
    ("keys", "levels"),
    [
        ({"prior": "flat", "intercept": False}, "abc"),
        ({"noise": {"kind": "ar1", "rho": 0.3}, "solver": "qr"}, "abc"),
        ({"prior": {"kind": "normal", "precision": [1, 2, 3, 4]}}, "Zabc"),
    ],
)
def test_a_level_leaves_with_its_last_rows_unless_the_prior_names_it(job, tmp_path, keys, levels):
    (days := tmp_path / "days").mkdir()
    table(60).replace({"g": {"a": "Z"}}).to_parquet(days / "1.parquet")
    table(60, seed=1).to_parquet(days / "2.parquet")
    job = job(source="days/*.parquet", features=TERMS[2:], **keys)
    update(job)
    (days / "1.parquet").unlink()
    found = update(job)
    assert found.rows_read == 0
    assert [name for name in found.model.summary()["features"] if name != "intercept"] == [
        f"g[{each}]" for each in levels
    ]
    if levels == "abc":
        equals_full_fit(job, found.model)


def test_the_holdout_stays_the_same_rows_when_files_are_named_otherwise(job, tmp_path):
    for seed, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        table(300, seed).to_parquet(tmp_path / name / "rows.parquet")
    keys = {"features": TERMS, "holdout": 0.3}
    model = update(both := job(source=["a/rows.parquet", "b/rows.parquet"], **keys)).model
    parts = [steps.evaluate(job(source=f"{name}/rows.parquet", **keys), model) for name in "ab"]
    close(sum(each.residuals for each in parts), steps.evaluate(both, model).residuals)
    (tmp_path / "a").rename(tmp_path / "c")
    with pytest.warns(BlrWarning, match="did not read .*c/rows.parquet.*flatter"):
        steps.evaluate(job(source=["c/rows.parquet", "b/rows.parquet"], **keys), model)


def test_a_gate_refuses_rows_that_were_fitted(job, tmp_path):
    for name in ("a", "b"):
        table(50).to_parquet(tmp_path / f"{name}.parquet")
    with pytest.raises(BlrError, match="files that were fitted"):
        update(job(source="*.parquet", evaluate={"source": "b.parquet"}, gate={"max_rmse": 100}))
    assert ModelStore(str(tmp_path / "model")).current() is None


def test_predicting_reads_as_the_job_says_now_and_warns_of_other_changes(job, tmp_path):
    table().to_csv(tmp_path / "rows.csv", index=False)
    NEW.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    keys = {"source": "rows.csv", "predict": {"source": "new.csv", "output": "out.zarr"}}
    expected = update(job(features=TERMS, **keys)).model.predict(NEW).t_mean
    later = job(features=TERMS, read={"separator": ";", "decimal": ","}, **keys)
    close(xr.open_zarr(steps.predict(later, steps.current(later)).location).t_mean, expected)
    with pytest.warns(BlrWarning, match="model keys have changed"):
        steps.current(job(features=TERMS[1:], **keys))


def test_knots_and_rho_stay_fixed_until_a_column_outgrows_them(job, tmp_path):
    data = table(200)
    store(data, tmp_path / "rows.zarr")
    spline = {"kind": "spline", "columns": ["x"], "size": 6}
    job = job(features=[spline], noise="ar1")
    rho = update(job).model.summary()["noise"]["rho"]
    store(table(50, seed=1).assign(x=lambda frame: frame.x + 0.5), job.source, append_dim="row")
    fixed = [spline | {"range": [data.x.min(), data.x.max()]}]
    equals_full_fit(job, update(job).model, features=fixed, noise={"kind": "ar1", "rho": rho})
    store(table(50, seed=2).assign(x=lambda frame: frame.x + 3), job.source, append_dim="row")
    equals_full_fit(job, update(job).model)


@pytest.mark.parametrize("keys", [{}, {"holdout": 0.2, "where": "v > -9"}])
def test_one_wild_value_leaves_the_knots_but_many_far_rows_move_them(job, tmp_path, keys):
    data = table(200)
    store(data, tmp_path / "rows.zarr")
    job = job(features=[{"kind": "spline", "columns": ["x"], "degree": 1}], **keys)
    placed = fitted_of(update(job).model).features.states
    store(table(100, seed=1).assign(x=[1e8, 1e8, *data.x[:98]]), job.source, append_dim="row")
    with pytest.warns(BlrWarning, match="Check the units"):
        assert fitted_of(update(job).model).features.states == placed
    store(data[:100], job.source, append_dim="row")
    found = update(job)
    assert (found.rows_read, fitted_of(found.model).features.states) == (100, placed)
    store(data[:100].assign(x=lambda frame: frame.x + 50), job.source, append_dim="row")
    equals_full_fit(job, update(job).model)


def test_a_record_in_a_long_tail_is_no_reason_to_read_every_row_but_a_rising_counter_is(job, tmp_path):
    data = table(200).assign(x=np.arange(200.0))
    store(data, tmp_path / "rows.zarr")
    job = job(features=[{"kind": "spline", "columns": ["x"]}])
    update(job)
    store(data[:100].assign(x=[300, *data.x[:99]]), job.source, append_dim="row")
    assert update(job).rows_read == 100
    store(data[:1].assign(x=301.0), job.source, append_dim="row")
    assert update(job).rows_read == 301


def test_an_update_warns_once_of_rows_far_outside_the_earlier_ones(job, tmp_path):
    store(table(200), tmp_path / "rows.zarr")
    job = job(features=[{"kind": "linear", "columns": ["x"]}])
    update(job)
    store(table(50, seed=1).assign(x=lambda frame: frame.x * 100), job.source, append_dim="row")
    with pytest.warns(BlrWarning, match="'x' now spans .* Check the units"):
        update(job)
    store(table(50, seed=2), job.source, append_dim="row")
    assert update(job).model.summary()["warnings"] == []


def test_update_keeps_the_learned_noise_until_the_noise_changes(job, tmp_path):
    store(table(2000), tmp_path / "rows.zarr", 1000)
    job = job(features=TERMS, noise={"kind": "learned", "features": TERMS[2:]})

    def noise(found):
        predicted = found.model.predict(NEW)
        return (predicted.t_variance - predicted.t_model_variance).values

    first = noise(update(job))
    store(table(1000, seed=1), job.source, append_dim="row")
    updated = update(job)
    assert updated.rows_read == 1000
    close(noise(updated), first)
    store(table(1000, seed=2).assign(t=lambda frame: frame.t + 8 * frame.v), job.source, append_dim="row")
    renewed = update(job)
    assert (noise(renewed) > 3 * first).all()
    equals_full_fit(job, renewed.model)


def test_a_new_level_is_refused_under_a_prior_of_fixed_size(job, tmp_path):
    store(table(100), tmp_path / "rows.zarr")
    job = job(features=TERMS[2:], prior={"kind": "normal", "precision": [1, 2, 3]})
    version = update(job).model.version
    store(table(50).assign(g="d"), job.source, append_dim="row")
    with pytest.raises(BlrError, match="size 3, but the features have 4"):
        update(job)
    assert blr_dask.load(job.model).version == version


def test_a_switch_to_the_square_root_reads_everything_and_says_so(job, tmp_path, caplog):
    data = table(100).assign(t=lambda frame: frame.x + frame.v)
    store(data, tmp_path / "rows.zarr")
    job = job(features=[{"kind": "linear", "columns": ["x"]}], prior="flat")
    assert update(job).model.summary()["solver"] == "gram"
    store(pd.concat([data[:50].assign(x=data.x * 1e5, t=data.x * 1e5)]), job.source, append_dim="row")
    with caplog.at_level(logging.INFO, "blr_dask"), pytest.warns(BlrWarning, match="now spans"):
        found = update(job)
    assert (found.rows_read, found.model.summary()["solver"]) == (150, "qr")
    assert "Reading every row again" in caplog.text


def test_a_changed_job_or_matrix_file_reuses_nothing(job, tmp_path):
    store(table(100), tmp_path / "rows.zarr")
    for correlation, features in [(0.5, TERMS), (-0.5, TERMS), (-0.5, TERMS[1:])]:
        np.save(tmp_path / "block.npy", [[1, correlation], [correlation, 1]])
        changed = job(features=features, noise={"kind": "blocks", "covariance": "block.npy"})
        found = update(changed)
        assert (found.action, found.rows_read) == ("fit", 100)
        equals_full_fit(changed, found.model)


def test_another_source_is_another_job_but_a_longer_list_is_not(job, tmp_path):
    for name, level in (("a", "x"), ("b", "y")):
        table(50).assign(g=level).to_parquet(tmp_path / f"{name}.parquet")
    sources = ["a.parquet", "b.parquet", ["a.parquet"], ["a.parquet", "b.parquet"]]
    found = [update(job(source=source, features=TERMS)) for source in sources]
    assert [(each.action, each.rows_read) for each in found] == [("fit", 50)] * 3 + [("update", 50)]
    assert "g[x]" not in found[1].model.summary()["features"]


def test_a_damaged_saved_statistic_is_made_again(job, tmp_path):
    store(table(100), tmp_path / "rows.zarr")
    job = job(features=TERMS, chunk_rows=50)
    update(job)
    first, second = sorted((tmp_path / "model" / "saved").iterdir())
    first.write_bytes(first.read_bytes()[:500])
    second.write_bytes(b"")
    store(table(50, seed=1), job.source, append_dim="row")
    found = update(job)
    assert found.rows_read == 150
    equals_full_fit(job, found.model)


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ({"max_rmse": 0.1}, r"RMSE is [\d.]+, above the limit of 0.1"),
        ({"max_nlpd": -1}, "NLPD is"),
        ({"coverage_within": 0.0001}, "coverage is"),
        ({"segment_coverage_within": 0.05}, r"coverage where g = a is 0\.[67]"),
    ],
)
def test_a_failed_gate_keeps_the_earlier_version(job, tmp_path, gate, message):
    data = table(3000)
    store(data.assign(t=data.t + 3 * (data.g == "a") * data.v), tmp_path / "rows.zarr", 1000)
    keys = {"features": TERMS, "holdout": 0.3, "evaluate": {"by": ["g"]}}
    version = update(job(gate={"max_rmse": 5, "coverage_within": 0.1}, **keys)).model.version
    with pytest.raises(GateError, match=message):
        steps.train(job(gate=gate, **keys), refit=True)
    assert ModelStore(str(tmp_path / "model")).history() == [version]
    assert update(job(**keys)).rows_read == 0


def test_old_versions_are_bounded_and_can_be_made_current(tmp_path):
    models = ModelStore(str(tmp_path))
    for level in range(KEPT_VERSIONS + 2):
        blr_dask.fit(pd.DataFrame({"t": [level - 1, level + 1]}), target="t").save(tmp_path)
    assert len(list((tmp_path / "versions").iterdir())) == KEPT_VERSIONS

    def mean():
        return blr_dask.load(tmp_path).summary()["targets"]["t"]["mean"][0]

    models.rollback()
    assert mean() == pytest.approx(10)
    models.rollback("3")
    assert mean() == pytest.approx(2)
    with pytest.raises(BlrError, match="no version before"):
        models.rollback()


def test_a_glance_at_the_head_of_a_chunk_equals_the_whole_of_it(tmp_path):
    data = table(20_000)
    store(data, tmp_path / "rows.zarr", 20_000)
    terms = [{"kind": "polynomial", "columns": ["x", "z"], "degree": 2}]
    stored, plain = (
        blr_dask.fit(each, target="t", features=terms) for each in (tmp_path / "rows.zarr", data)
    )
    assert stored.summary() == plain.summary()
