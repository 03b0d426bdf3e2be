"""A job file as people type and save it."""

import pytest

from blr_dask import BlrError
from blr_dask.jobs import load_job, overridden

CLEAN = """\
source: rows.zarr
target: größe
features:
  - {kind: spline, columns: [x], size: 20}
prior: {kind: normal, precision: 0.001}
model: out/model
"""


def loaded(tmp_path, text, *settings, encoding="utf-8"):
    (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
    return load_job(tmp_path / "job.yaml", settings)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN, "utf-16"),
        (CLEAN.replace("\n", "  \r\n\r\n"), "utf-8"),
        (f"# A title\n---\n{CLEAN}holdout:\n", "utf-8"),
        (CLEAN.replace("0.001", "1e-3").replace("[x]", "x").replace("spline", "Spline"), "utf-8"),
    ],
)
def test_other_spellings_are_the_same_job(tmp_path, text, encoding):
    assert loaded(tmp_path, text, encoding=encoding).digests() == loaded(tmp_path, CLEAN).digests()


def test_names_that_yaml_would_convert_stay_as_typed(tmp_path):
    job = loaded(
        tmp_path, CLEAN.replace("[x]", "[no, on, 010, 2020, 1.10, 2020-01-01, 1_0]") + "intercept: no\n"
    )
    assert job.features[0].columns == ("no", "on", "010", "2020", "1.10", "2020-01-01", "1_0")
    assert job.intercept is False


def test_paths_start_at_the_file_and_settings_override(tmp_path):
    job = loaded(tmp_path, CLEAN, "features.0.size=8", "cluster.workers=3", "read.decimal=,", "prior=flat")
    assert (job.source, job.model) == (str(tmp_path / "rows.zarr"), str(tmp_path / "out" / "model"))
    assert (job.features[0].size, job.cluster.workers, job.read.decimal, job.prior.kind) == (
        8,
        3,
        ",",
        "flat",
    )


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("", (), "holds no job"),
        (CLEAN + "target: other\n", (), "line 7: the key 'target' appears twice"),
        (CLEAN.replace("  - ", "\t- "), (), "line 4.*indent with spaces"),
        (CLEAN + "predict: {outptu: p}\n", (), "predict: unknown key 'outptu'. Did you mean 'output'"),
        (CLEAN + "zzz: 1\n", (), "Choose from: target, features, .*, model, predict, .*, cluster[.]$"),
        (CLEAN + "gate: {max_rmse: 1}\n", (), "needs held-out rows"),
        (CLEAN + "cluster: {memory: 2}\n", (), "such as 2GB"),
        (CLEAN + "holdout: 0,1\n", (), "holdout.*'0,1'"),
        (CLEAN.replace("model: out/model\n", ""), (), "'model' is required"),
        (CLEAN, ("features.3.size=8",), "no features.3.size"),
        (CLEAN, ("holdout",), "key.path=value"),
    ],
)
def test_a_faulty_file_names_its_fault(tmp_path, text, settings, message):
    with pytest.raises(BlrError, match=message):
        loaded(tmp_path, text, *settings)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(BlrError, match="UTF-8"):
        loaded(tmp_path, CLEAN, encoding="cp1252")


def multiplying(form):
    levels = [f"&a{n} " + form.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 30)]
    return f"[&a0 {{k: v}}, {', '.join(levels)}]"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("[" * 2000 + "]" * 2000, "deeper than the limit of 50"),
        ("{a: " * 2000 + "}" * 2000, "deeper than the limit of 50"),
        ("[&a0 x, " + ", ".join(f"&a{n + 1} [*a{n}]" for n in range(2000)) + "]", "deeper than the limit"),
        ("&a [*a]", "inside what it stands for"),
        ("&a {kind: product, of: [*a, *a]}", "inside what it stands for"),
        (multiplying("[{}]"), "limit of 1,000,000 characters"),
        (multiplying("{{<<: [{}]}}"), "limit of 1,000,000 characters"),
        ("!!int many", "does not suit its `!!` tag"),
    ],
    ids=range(8),
)
def test_yaml_past_a_limit_is_refused_in_a_file_and_in_an_override(tmp_path, value, message):
    with pytest.raises(BlrError, match=message):
        loaded(tmp_path, f"{CLEAN}noise: {value}\n")
    with pytest.raises(BlrError, match=message):
        loaded(tmp_path, CLEAN, f"noise={value}")


def test_an_override_has_the_same_limit_on_its_path(tmp_path):
    with pytest.raises(BlrError, match="deeper than the limit"):
        loaded(tmp_path, CLEAN, "noise." * 2000 + "kind=ar1")


@pytest.mark.parametrize(
    ("keys", "setting", "expected"),
    [
        (
            {},
            "where=\"unit price\" > 0 and note = 'a: #1'",
            {"where": "\"unit price\" > 0 and note = 'a: #1'"},
        ),
        ({}, 'where="x > 0"', {"where": "x > 0"}),
        ({"where": "x"}, "where=null", {"where": None}),
        ({}, "derive.z=[x, y][1]", {"derive": {"z": "[x, y][1]"}}),
        ({}, "derive={z: x}", {"derive": {"z": "x"}}),
        ({"holdout": 0.1}, "holdout.after=2024-01-01", {"holdout": {"after": "2024-01-01"}}),
        ({"features": "auto"}, "features.0.max_order=2", {"features": [{"kind": "auto", "max_order": 2}]}),
        ({"features": ["auto"]}, "features[0].max_order=2", {"features": [{"kind": "auto", "max_order": 2}]}),
        ({"noise": "ar1"}, "noise.rho=0.5", {"noise": {"kind": "ar1", "rho": 0.5}}),
        ({"family": "tweedie"}, "family.power=1.5", {"family": {"kind": "tweedie", "power": 1.5}}),
    ],
)
def test_an_override_reaches_expressions_and_short_forms(keys, setting, expected):
    assert overridden(keys, [setting]) == expected
