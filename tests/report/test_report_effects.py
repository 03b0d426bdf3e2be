import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import blr_dask
from blr_dask import BlrError
from tests.report.test_report_page import LINE, Page, key_plots, table

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def ticks(axis):
    """The label and the position of each tick in view."""
    low, high = sorted(axis.get_view_interval())
    return {
        each.get_text(): at
        for each, at in zip(axis.get_ticklabels(), axis.get_ticklocs(), strict=True)
        if low <= at <= high
    }


@pytest.fixture(scope="module")
def mixed():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"main": rng.normal(size=4000), "skewed": rng.lognormal(0, 1.5, 4000)})
    data["t"] = 3 * data.main + 0.05 * data.skewed + rng.normal(size=4000)
    known = np.column_stack([np.ones(4000), data])
    junk = rng.normal(size=4000)
    data["junk"] = junk - known @ np.linalg.lstsq(known, junk)[0]
    features = [
        {"kind": "linear", "columns": ["junk", "skewed", "main"]},
        {"kind": "spline", "columns": ["main"], "size": 5},
    ]
    return data, blr_dask.fit(data, target="t", features=features)


def test_terms_go_by_importance_with_one_plot_each_and_none_for_no_effect(mixed, tmp_path):
    data, model = mixed
    assert np.ptp(0.05 * data.skewed) > 0.5 * np.ptp(3 * data.main)
    model.report(tmp_path / "r.html")
    found = Page((tmp_path / "r.html").read_text())
    assert f"p-value main {3 * data.main.std():.1f}" in found.text
    assert "junk no effect" in found.text
    assert "No effect, and so not drawn: junk." in found.text
    assert "The intervals were not checked" in found.text
    assert [each for each in found.drawn if each in data] == ["main", "skewed"]


def test_a_plot_shows_where_the_rows_lie_and_cuts_off_a_thin_tail(mixed):
    data, model = mixed
    main, skewed = model.plot().axes
    (strip,) = (each.get_paths()[0] for each in main.collections if each.get_gid() == "rows")
    heights = np.linspace(0, 0.1, 200)[1:]
    tall = {x: strip.contains_points([(x, y) for y in heights]).sum() for x in (0.0, -1.2, 1.2)}
    assert [tall[-1.2] / tall[0], tall[1.2] / tall[0]] == pytest.approx(
        [norm.pdf(1.2) / norm.pdf(0)] * 2, abs=0.15
    )
    assert data.skewed.quantile(0.9) < skewed.get_xlim()[1] < data.skewed.quantile(0.99)
    assert model.plot("skewed").axes[0].get_xlim()[1] > data.skewed.max()
    with pytest.raises(BlrError, match="Did you mean 'skewed'"):
        model.plot("skewd")


def test_a_cycle_is_drawn_on_its_own_clock_and_a_log_model_as_factors():
    at = pd.date_range("2024-01-01", periods=1500, freq="37min", tz="Asia/Tokyo")
    wave = np.cos(2 * np.pi * (at.hour + at.minute / 60 - 18) / 24)
    data = pd.DataFrame({"at": at, "t": 2**wave * np.random.default_rng(0).lognormal(0, 0.01, 1500)})
    cycle = {"kind": "fourier", "columns": ["at"], "period": "24h", "order": 1, "timezone": "Asia/Tokyo"}
    figure = blr_dask.fit(data, target="t", features=[cycle], transform="log").plot()
    (axes,) = figure.axes
    points, values = axes.lines[0].get_data()
    assert points[values.argmax()] == pytest.approx(ticks(axes.xaxis)["18:00"], abs=0.01)
    assert values.max() == pytest.approx(ticks(axes.yaxis)["×2"], abs=0.02)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_large_ticks_are_short_and_leave_room_for_the_titles():
    data = table().assign(x=lambda each: 5e6 * each.x, t=lambda each: 1e9 * each.t)
    figure = blr_dask.fit(data, target="t", features=[LINE]).plot()
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert (ticks(axes.xaxis)["2M"], ticks(axes.yaxis)["−1B"]) == (2e6, -1e9)
    assert axes.yaxis.label.get_window_extent().x0 >= 0


def test_a_notebook_shows_the_fit_and_the_terms_as_text():
    data = table().rename(columns={"x": "<img src=x>", "t": "<script>"})
    model = blr_dask.fit(data, target="<script>", features=[{**LINE, "columns": ["<img src=x>"]}])
    found = Page(model._repr_html_())
    assert not {"script", "img"} & set(found.tags)
    assert "Model of <script>" in found.text
    assert f"<img src=x> {model.terms().importance.iloc[0]:#.3g}" in found.text
    assert f"{model.summary()['targets']['<script>']['log_evidence']:.3f}" in found.text


def test_a_model_for_each_group_shows_its_groups_in_place_of_effects(tmp_path):
    data = table()
    model = blr_dask.fit(data, target="t", features=[LINE], per=["g"])
    model.report(tmp_path / "r.html", data)
    text = Page((tmp_path / "r.html").read_text()).text
    for words in ("Of 3 groups, 3 had", "Clearly above 0 in 3", "median over the groups", "Coverage by g"):
        assert words in text
    assert "median over the groups" in model._repr_html_()
    assert model.plot("x").axes[0].get_title("left") == "Weight of x"
    assert key_plots(model, None)[0][0] == "x"


def test_whole_numbers_get_a_bar_each_of_the_right_height():
    random = np.random.default_rng(0)
    data = table(4000).assign(x=random.binomial(12, 0.4, 4000))
    spline = {"kind": "spline", "columns": ["x"], "size": 5}
    model = blr_dask.fit(data.assign(t=data.t + data.x), target="t", features=[spline])
    (axes,) = model.plot("spline(x)").axes
    (strip,) = (each.get_paths()[0] for each in axes.collections if each.get_gid() == "rows")
    counts = data.x.value_counts()
    heights = np.linspace(0, 0.1, 1000)[1:]
    tall = np.array([strip.contains_points([(x, y) for y in heights]).sum() for x in counts.index])
    assert tall / tall.max() == pytest.approx(counts.to_numpy() / counts.max(), abs=0.03)
    assert not strip.contains_points([(x + 0.5, 0.005) for x in counts.index]).any()
